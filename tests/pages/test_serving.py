"""Who is answered by the live page's server, and what viewers cost."""

import asyncio
import time

import aiohttp
import pytest

from lahar.daemon import pacing
from lahar.web import shared_answers
from lahar.web.page import json_response, page_application
from lahar.web.server import Address, serving
from lahar.web.shared_answers import MOST_AT_ONCE, SharedAnswers
from tests.chart import rendered


def visit(*requests):
    """The statuses for requests that are all made at once, and how many answers were worked out."""
    made, shared = [], SharedAnswers()

    async def work():
        made.append(await asyncio.sleep(0.3))
        return b"{}"

    async def handler(request):
        return json_response(await shared.get(request.query.get("text"), work))

    async def ask(session, method, path, headers):
        async with session.request(method, path, headers=headers) as answer:
            return answer.status

    async def main():
        wanted = Address("127.0.0.1", 0)
        async with (
            serving(page_application({"/": handler}, wanted), wanted) as address,
            aiohttp.ClientSession(f"http://{address}") as session,
        ):
            return await asyncio.gather(*(ask(session, *request) for request in requests))

    return asyncio.run(main()), len(made)


def test_many_viewers_cost_one_answer():
    assert visit(*(("GET", f"/?viewer={n}", {}) for n in range(30))) == ([200] * 30, 1)


def test_too_many_questions_at_once_are_refused():
    statuses, made = visit(*(("GET", f"/?text={n}", {}) for n in range(30)))

    assert set(statuses) == {200, 429}
    assert MOST_AT_ONCE <= made == statuses.count(200)


@pytest.mark.parametrize(
    ("method", "host", "status"),
    [
        pytest.param("GET", "localhost:9999", 200, id="a forwarded port is served"),
        pytest.param("GET", "[::1]:9999", 200, id="so is IPv6"),
        pytest.param("GET", "example.com", 421, id="another name for the loopback is not"),
        pytest.param("POST", "localhost", 405, id="nothing can be sent"),
    ],
)
def test_who_is_answered(method, host, status):
    assert visit((method, "/", {"Host": host}))[0] == [status]


def test_while_an_answer_takes_long_the_last_one_is_given(monkeypatch):
    monkeypatch.setattr(shared_answers, "_FRESH_SECONDS", 0)
    monkeypatch.setattr(shared_answers, "_PATIENCE_SECONDS", 0.01)

    async def main():
        shared = SharedAnswers()
        await shared.get("question", lambda: asyncio.sleep(0, "first"))
        return await shared.get("question", asyncio.Event().wait)

    assert asyncio.run(main()) == "first"


def test_long_work_is_done_in_slices_with_pauses_for_the_scheduler(monkeypatch):
    monkeypatch.setattr(pacing, "_BURST_SECONDS", 0)
    calls, pauses = [], []

    class Runner:
        async def call(self, function):
            calls.append(function())
            return calls[-1]

    def work():
        until = time.thread_time() + 0.05
        while time.thread_time() < until:
            yield
        return "done"

    async def sleep(seconds):
        pauses.append(seconds)

    monkeypatch.setattr(pacing.asyncio, "sleep", sleep)

    assert asyncio.run(pacing.Pacer().run(Runner(), work())) == "done"
    assert len(calls) > 3
    assert max(pauses) > 0.5 * 0.05 / pacing.SHARE


@pytest.mark.slow
def test_the_chart_does_not_expose_the_page():
    assert "8090" not in str(manifests := rendered())
    assert "--page-address" not in str(manifests)
