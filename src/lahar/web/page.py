"""Serves one read-only page, at a cost that does not grow with its viewers."""

import asyncio
import ipaddress
import time
from collections.abc import Awaitable, Callable

from aiohttp import web

from lahar.web.server import Address

_MIN_CACHE_SECONDS = 2.0
_CACHE_FACTOR = 50
"""A page is cached for this many times its rendering time, so rendering takes at most 2%."""
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
}

Render = Callable[[], Awaitable[tuple[str, float]]]
"""Gives the HTML, and the seconds of work that went into it."""


def page_application(render: Render, address: Address) -> web.Application:
    lock = asyncio.Lock()
    body, stale_at = b"", 0.0

    async def serve(request: web.Request) -> web.Response:
        nonlocal body, stale_at
        # Without this check, any web site could read the page by DNS rebinding.
        if _is_loopback(address.host) and not _is_loopback(_host_of(request)):
            raise web.HTTPMisdirectedRequest(text="This page answers only to localhost.")
        async with lock:
            if time.monotonic() >= stale_at:
                html, cost = await render()
                body = html.encode(errors="replace")
                stale_at = time.monotonic() + max(_MIN_CACHE_SECONDS, cost * _CACHE_FACTOR)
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
