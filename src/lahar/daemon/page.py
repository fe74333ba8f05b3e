"""The routes of the live page."""

import asyncio
import time
from collections.abc import Callable
from http import HTTPStatus

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from lahar.daemon.pacing import Pacer
from lahar.daemon.page_status import Contact, Probe, status
from lahar.daemon.term import LeaderTerm
from lahar.kube.cache import Cache
from lahar.kube.client import Client
from lahar.kube.election import Election
from lahar.pages.live import answers
from lahar.pages.live.page import live_page
from lahar.scheduler.engine import Scheduler
from lahar.web.page import RefusedError, json_response
from lahar.web.shared_answers import SharedAnswers

LONGEST_SEARCH = 300


class LivePage:
    """It does nothing until it is asked."""

    def __init__(self, client: Client, election: Election | None) -> None:
        self.term: LeaderTerm | None = None
        self.cache: Cache | None = None
        self._election = election
        self._probe = Probe(client)
        self._contact = SharedAnswers[Contact]()
        self._answers = SharedAnswers[bytes | None]()
        self._pacer = Pacer()

    def routes(self) -> dict[str, Handler]:
        return {
            "/": self._page,
            "/api/v1/status": self._status,
            "/api/v1/evictions": self._evictions,
            "/api/v1/overview": self._overview,
            "/api/v1/search": self._search,
            "/api/v1/jobs/{namespace}/{name}": self._job,
        }

    async def _page(self, request: web.Request) -> web.Response:
        return web.Response(text=await asyncio.to_thread(live_page), content_type="text/html")

    async def _status(self, request: web.Request) -> web.Response:
        contact = await self._contact.get("contact", lambda: self._probe.contact(self.cache))
        return json_response(msgspec.json.encode(status(self.term, self._election, contact)))

    async def _evictions(self, request: web.Request) -> web.Response:
        _, scheduler = self._leader()
        answer = {"asOf": time.time(), "evictions": scheduler.recent_evictions()}
        return json_response(msgspec.json.encode(answer))

    async def _overview(self, request: web.Request) -> web.Response:
        return await self._answer(answers.overview)

    async def _search(self, request: web.Request) -> web.Response:
        text = request.query.get("text", "")
        if not 0 < len(text) <= LONGEST_SEARCH:
            message = f"give ?text= with 1 to {LONGEST_SEARCH} characters"
            raise RefusedError(HTTPStatus.BAD_REQUEST, message)
        return await self._answer(answers.search, text)

    async def _job(self, request: web.Request) -> web.Response:
        key = f"{request.match_info['namespace']}/{request.match_info['name']}"
        return await self._answer(answers.one_job, key)

    async def _answer(
        self, question: Callable[..., answers.Slices[object]], *arguments: str
    ) -> web.Response:
        term, scheduler = self._leader()

        def slices() -> answers.Slices[bytes | None]:
            now = time.time()
            answer = yield from question(lambda: scheduler.inspect(now), *arguments)
            yield
            return None if answer is None else msgspec.json.encode(answer)

        body = await self._answers.get(
            (id(term), question, arguments), lambda: self._pacer.run(term.runner, slices())
        )
        if body is None:
            raise RefusedError(HTTPStatus.NOT_FOUND, "Lahar knows no such job")
        return json_response(body)

    def _leader(self) -> tuple[LeaderTerm, Scheduler]:
        if self.term and self.term.leading and self.term.deciders.scheduler:
            return self.term, self.term.deciders.scheduler
        message = "this replica does not lead; /api/v1/status says why"
        raise RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, message)
