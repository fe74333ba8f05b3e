"""A loopback proxy in front of the real API server, through which tests inject faults."""

import asyncio
import json
import ssl
from contextlib import suppress

import aiohttp
from aiohttp import web

from lahar.sandbox.process import LOOPBACK, free_port
from tests.chart import NAMESPACE


def refusal(code, message="refused by the test", **headers):
    status = {"kind": "Status", "apiVersion": "v1", "code": code, "message": message}
    return web.json_response(status, status=code, headers=headers)


class Proxy:
    """`intercept(request)` is awaited first. Unless it gives None, that is the answer.

    `seen` lists the (method, path) of every request that came in.
    """

    def __init__(self, cluster, admin=False):
        self.intercept = None
        self.seen = []
        self._cluster = cluster
        self._watches = {}
        self._stalled = set()
        self._port = free_port()
        plane = cluster.plane
        self.server = f"http://{LOOPBACK}:{self._port}"
        self.kubeconfig = plane.write_kubeconfig(
            plane.directory / f"proxy-{self._port}.kubeconfig",
            None if admin else cluster.lahar_user,
            self.server,
            NAMESPACE,
        )
        self._upstream = ssl.create_default_context(cafile=plane.certificate)
        listening = asyncio.Event()
        cluster.spawn(self._serve(listening))
        cluster.call(listening.wait())

    @property
    def writes(self):
        """Those to anything but the Lease."""
        harmless = ("/leases", "/selfsubjectaccessreviews")
        return [
            (method, path)
            for method, path in self.seen
            if method != "GET" and not any(each in path for each in harmless)
        ]

    def stall_watches(self, plural):
        """The open watches of a kind deliver nothing more, and never end."""
        self._stalled |= {key for key, each in self._watches.items() if each.path.endswith(plural)}

    def watching(self, plural):
        return any(each.path.endswith(plural) for each in list(self._watches.values()))

    def cut_watches(self, plural):
        async def cut():
            for request in self._watches.values():
                if request.path.endswith(plural) and request.transport:
                    request.transport.abort()

        self._cluster.call(cut())

    async def forward(self, request):
        """The server's answer to anything but a watch."""
        async with await self._send(request) as answer:
            body = await answer.read()
            return web.Response(body=body, status=answer.status, content_type=answer.content_type)

    async def _serve(self, listening):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._handle)
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await runner.setup()
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as self._session:
            try:
                await web.TCPSite(runner, LOOPBACK, self._port).start()
                listening.set()
                await asyncio.Future()
            finally:
                await runner.cleanup()

    async def _handle(self, request):
        self.seen.append((request.method, request.path))
        if self.intercept and (answer := await self.intercept(request)) is not None:
            return answer
        try:
            return await (self._stream if "watch" in request.query else self.forward)(request)
        except aiohttp.ClientError:
            return refusal(502, "the API server is down")

    async def _stream(self, request):
        key = object()
        async with await self._send(request) as answer:
            response = web.StreamResponse(status=answer.status)
            await response.prepare(request)
            self._watches[key] = request
            try:
                with suppress(ConnectionError, aiohttp.ClientError):
                    async for chunk in answer.content.iter_any():
                        if key not in self._stalled:
                            await response.write(chunk)
                if key in self._stalled:
                    await asyncio.Future()
            finally:
                del self._watches[key]
        return response

    async def _send(self, request):
        return await self._session.request(
            request.method,
            self._cluster.plane.server + request.path_qs,
            data=await request.read(),
            headers={
                key: request.headers[key]
                for key in ("Authorization", "Content-Type")
                if key in request.headers
            },
            ssl=self._upstream,
        )


def expired_watch():
    """How the server says that it no longer has the history that a watch asks for."""
    status = {"kind": "Status", "code": 410, "reason": "Expired", "message": "too old"}
    return web.Response(text=json.dumps({"type": "ERROR", "object": status}) + "\n")
