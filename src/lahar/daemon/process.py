"""The process around a long-running command: its event loop, signals and log."""

import asyncio
import gc
import logging
import signal
import time
from collections.abc import Awaitable, Callable

import uvloop
from aiohttp.http import HttpProcessingError

from lahar.api.errors import InputError
from lahar.kube.transport import ApiError

_YOUNG_OBJECTS = 50_000  # Python's default of 700 would collect many times in each step
_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class _Formatter(logging.Formatter):
    converter = staticmethod(time.gmtime)

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802 (an override)
        """Escape control characters, so that quoted objects cannot break the line."""
        line = super().formatMessage(record)
        return "".join(each if each.isprintable() else repr(each)[1:-1] for each in line)


def start_logging(level: int = logging.INFO) -> None:
    handler = logging.StreamHandler()
    layout = "%(asctime)s.%(msecs)03dZ %(levelname)s %(message)s"
    handler.setFormatter(_Formatter(layout, "%Y-%m-%dT%H:%M:%S"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("lahar").setLevel(level)
    # It logs a traceback for each malformed request, so a port scan could fill the log.
    logging.getLogger("aiohttp.server").addFilter(_is_not_a_bad_request)
    logging.getLogger("asyncio").addFilter(_is_not_an_abandoned_connection)


def _is_not_a_bad_request(record: logging.LogRecord) -> bool:
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


def _is_not_an_abandoned_connection(record: logging.LogRecord) -> bool:
    """uvloop logs a traceback for a TLS connection that we give up as its handshake ends."""
    closed = record.exc_info and str(record.exc_info[1]).endswith("the handler is closed")
    return not (closed and record.getMessage().startswith("Fatal error on SSL protocol"))


def run_until_signalled(main: Callable[[asyncio.Event], Awaitable[None]]) -> None:
    """Run `main` with an event that SIGTERM or Ctrl-C sets. A second signal ends us at once."""

    async def signalled() -> None:
        loop, stop = asyncio.get_running_loop(), asyncio.Event()

        def received() -> None:
            stop.set()
            for number in _SIGNALS:
                loop.remove_signal_handler(number)
                signal.signal(number, signal.SIG_DFL)

        for number in _SIGNALS:
            loop.add_signal_handler(number, received)
        await main(stop)

    gc.set_threshold(_YOUNG_OBJECTS)
    try:
        uvloop.run(signalled())
    except BaseExceptionGroup as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        if isinstance(error, InputError | ApiError):
            raise InputError(str(error)) from None
        raise
