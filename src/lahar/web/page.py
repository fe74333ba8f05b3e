"""Serves one read-only page, at a cost that does not grow with its viewers."""

import asyncio
import ipaddress
import time
from collections.abc import Awaitable, Callable

from aiohttp import web

from lahar.web.server import Address

_FRESH_SECONDS = 2.0
_REST_FACTOR = 50
"""A page stands for this many times what it took to make, so making pages takes 2% of the time."""
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
}

Make = Callable[[], Awaitable[tuple[str, float]]]
"""Gives the HTML, and the seconds of work that went into it."""


def page_application(make: Make, address: Address) -> web.Application:
    lock = asyncio.Lock()
    body, stale_at = b"", 0.0

    async def serve(request: web.Request) -> web.Response:
        nonlocal body, stale_at
        # Or any web site could read the page, by pointing a name of its own at the loopback.
        if _is_loopback(address.host) and not _is_loopback(_host_of(request)):
            raise web.HTTPMisdirectedRequest(text="This page answers only to localhost.")
        async with lock:
            if time.monotonic() >= stale_at:
                html, cost = await make()
                body = html.encode(errors="replace")
                stale_at = time.monotonic() + max(_FRESH_SECONDS, cost * _REST_FACTOR)
        headers = _HEADERS if "paused" in request.query else _HEADERS | {"Refresh": "5"}
        return web.Response(body=body, content_type="text/html", charset="utf-8", headers=headers)

    app = web.Application(client_max_size=1024)
    app.router.add_get("/", serve)
    return app


def _host_of(request: web.Request) -> str:
    try:
        return request.url.host or ""
    except ValueError:
        return ""


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
