"""What a long command shows on a terminal, and how Ctrl-C cuts it short."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, redirect_stdout
from typing import Any, NamedTuple, TextIO, cast

SHOWN_AFTER = 2.0
INTERRUPTED = 128 + signal.SIGINT
"""The exit status after Ctrl-C."""


class Bar(NamedTuple):
    label: str
    done: float | None = None
    """From 0 to 1, if that is known."""


@contextmanager
def progress(bars: str | Callable[[], Sequence[Bar]]) -> Iterator[None]:
    """Show a label or bars on the terminal if the block proves long, until it ends or prints."""
    if not sys.stderr.isatty():
        yield
        return
    display = _Display((lambda: [Bar(bars)]) if isinstance(bars, str) else bars)
    display.start()
    with closing(display), redirect_stdout(cast("TextIO", _Output(sys.stdout, display))):
        yield


@contextmanager
def on_interrupt(stop: Callable[[], object]) -> Iterator[None]:
    """In this block the first Ctrl-C only calls `stop`. A second ends the command as usual."""

    def handle(_signal: int, _frame: object) -> None:
        signal.signal(signal.SIGINT, before)
        stop()

    before = signal.signal(signal.SIGINT, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


class _Display(threading.Thread):
    """Reads the bars four times a second, so that the work itself pays nothing for them."""

    def __init__(self, bars: Callable[[], Sequence[Bar]]) -> None:
        super().__init__(daemon=True)
        self._bars = bars
        self._closed = threading.Event()

    def close(self) -> None:
        self._closed.set()
        self.join()

    def run(self) -> None:
        if self._closed.wait(SHOWN_AFTER):
            return
        from rich.console import Console
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        console = Console(stderr=True)
        with Live(
            console=console, auto_refresh=False, transient=True, redirect_stdout=False
        ) as live:
            console.show_cursor()  # or it would stay hidden if the command were killed
            while not self._closed.is_set():
                table = Table.grid(padding=(0, 1))
                for label, done in self._bars():
                    bar = ProgressBar(1, done or 0, width=30, pulse=done is None)
                    table.add_row(Text(label), bar)
                live.update(table, refresh=True)
                self._closed.wait(0.25)


class _Output:
    """Standard output, which takes the bars off the terminal before it is used."""

    def __init__(self, stream: TextIO, display: _Display) -> None:
        self._stream = stream
        self._display = display

    def __getattr__(self, name: str) -> Any:
        self._display.close()
        return getattr(self._stream, name)
