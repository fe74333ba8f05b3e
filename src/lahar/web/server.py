"""Health probes and metrics over HTTP."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from ssl import SSLContext
from typing import NamedTuple

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from lahar.api.errors import InputError

Check = Callable[[], str | None]
"""A probe. It returns what is wrong, or None."""


class Address(NamedTuple):
    host: str
    """Empty for every interface."""
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        host, colon, port = text.rpartition(":")
        if not (
            colon and port.isascii() and port.isdecimal() and len(port) < 6 and int(port) < 65536
        ):
            raise InputError(f"{text!r} is not HOST:PORT, or :PORT for every interface")
        return cls(host.strip("[]"), int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def application(
    health: Check, readiness: Check, metrics: Callable[[], Awaitable[bytes]] | None = None
) -> web.Application:
    app = web.Application(client_max_size=1024)
    app.router.add_get("/healthz", partial(_probe, health))
    app.router.add_get("/readyz", partial(_probe, readiness))
    if metrics:
        app.router.add_get("/metrics", partial(_scrape, metrics))
    return app


@asynccontextmanager
async def serving(
    app: web.Application, address: Address, tls: SSLContext | None = None
) -> AsyncIterator[Address]:
    """Gives the address that it listens on, which for port 0 has a free port."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=2)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address.host or None, address.port, ssl_context=tls).start()
        except OSError as error:
            raise InputError(f"cannot listen on {address}: {error.strerror}") from None
        yield Address(address.host, runner.addresses[0][1])
    finally:
        await runner.cleanup()


async def _probe(check: Check, request: web.Request) -> web.Response:
    problem = check()
    return web.Response(status=503 if problem else 200, text=problem or "ok")


async def _scrape(metrics: Callable[[], Awaitable[bytes]], request: web.Request) -> web.Response:
    return web.Response(body=await metrics(), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})
