"""Serves a read-only page and its JSON routes."""

import ipaddress
from collections.abc import Mapping

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from lahar.web.server import Address

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class RefusedError(Exception):
    """A route has no answer. The client gets the status, and the message as JSON."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def page_application(routes: Mapping[str, Handler], address: Address) -> web.Application:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        # Without this check, any web site could read the page by DNS rebinding.
        if is_loopback(address.host) and not is_loopback(_host_of(request)):
            raise web.HTTPMisdirectedRequest(text="This page answers only to localhost.")
        try:
            response = await handler(request)
        except (RefusedError, web.HTTPNotFound) as error:
            response = json_response(msgspec.json.encode({"error": str(error)}), error.status)
        response.headers.update(_HEADERS)
        return response

    app = web.Application(client_max_size=1024, middlewares=[guard])
    app.add_routes(web.get(path, handler) for path, handler in routes.items())
    return app


def json_response(body: bytes, status: int = 200) -> web.Response:
    return web.Response(body=body, status=status, content_type="application/json")


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _host_of(request: web.Request) -> str:
    try:
        return request.url.host or ""
    except ValueError:
        return ""
