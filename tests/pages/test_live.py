"""The live page, as it is served and in a browser."""

import asyncio
from pathlib import Path

import aiohttp
import pytest

from lahar.pages.live import live_page, standby_page
from lahar.sandbox.process import free_port
from lahar.web.page import page_application
from lahar.web.server import Address, serving
from tests.builders import config, gang, node, nodes, pod, priority_class, queue, simulate
from tests.chart import rendered
from tests.live import eventually

PREEMPTING = config("enqueue, allocate, preempt", "priority", "predicates proportion")


def visit(*requests):
    """The answers to requests that are all made at once, and how many pages were made for them."""
    made = []

    async def make():
        made.append(await asyncio.sleep(0))
        return standby_page(), 1.0

    async def ask(session, method, path, headers):
        async with session.request(method, path, headers=headers) as answer:
            return answer

    async def main():
        address = Address("127.0.0.1", free_port())
        async with (
            serving(page_application(make, address), address),
            aiohttp.ClientSession(f"http://{address}") as session,
        ):
            return await asyncio.gather(*(ask(session, *request) for request in requests))

    return asyncio.run(main()), len(made)


def test_many_viewers_cost_one_page():
    answers, made = visit(*(("GET", f"/?viewer={n}", {}) for n in range(30)))

    assert ({answer.status for answer in answers}, made) == ({200}, 1)


def test_the_page_reloads_itself_unless_paused():
    answers, _ = visit(("GET", "/", {}), ("GET", "/?paused", {}))

    assert ["Refresh" in answer.headers for answer in answers] == [True, False]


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
    (answer,), _ = visit((method, "/", {"Host": host}))

    assert answer.status == status


@pytest.mark.slow
def test_the_chart_does_not_expose_the_page():
    assert "8090" not in str(manifests := rendered())
    assert "--page-address" not in str(manifests)


@pytest.mark.slow
def test_markup_stays_text(browser, files):
    name = "\"><b>x&amp;<img>'"
    labels = {"rack": name}
    sim = simulate(
        node(f"node{name}", gpus=8, labels=labels),
        node("tainted", gpus=8, labels=labels, taints=[f"</td>{name}:NoSchedule"]),
        queue(f"queue{name}"),
        pod(f"low{name}", gpus=8, queue=f"queue{name}"),
        pod(f"urgent{name}", gpus=8, queue=f"queue{name}", priority=9, at=1),
        pod(f"waiting{name}" + "-long" * 40, gpus=8, queue=f"queue{name}", at=2),
        config=PREEMPTING,
    )
    files("live.html", live_page(sim.scheduler.overview(sim.unix_now)))

    browser.open(Path("live.html").resolve().as_uri())

    assert browser.rows("#queues")[1][0] == f"queue{name}"
    assert f"waiting{name}" in browser.rows("#waiting")[0][0]
    assert f"</td>{name}" in browser.rows("#waiting")[0][-1]
    assert browser.texts("#racks h3")[0].endswith(name)
    assert browser.find(".cells i")[0].get_attribute("title") == f"node{name}: 8 of 8"
    assert f"urgent{name}" in browser.rows("#evictions")[0][-1]
    assert not browser.find("img, td > b, h3 b")
    browser.assert_sound()


def test_lahar_run_serves_what_the_cluster_is_doing(cluster, browser):
    cluster.configure(PREEMPTING)
    cluster.create(priority_class("high", 9), nodes(2, gpus=8, labels={"rack": "r1"}))
    cluster.create(gang("low", 2, gpus=8))
    address = f"127.0.0.1:{free_port()}"
    cluster.run_lahar(f"--page-address={address}")
    cluster.wait_until_bound("low", 2)
    cluster.create(gang("urgent", 2, gpus=8, priority="high"), gang("wide", 1, gpus=9))

    def evictions_and_waits():
        browser.open(f"http://{address}/?paused")
        return len(browser.rows("#waiting")) == 2 and browser.rows("#evictions")

    (eviction,) = eventually(evictions_and_waits)

    assert eviction[0] == "default/low"
    assert "room for default/urgent" in eviction[-1]
    assert [(row[0], row[-2]) for row in browser.rows("#waiting")] == [
        ("default/urgent", "evicting"),
        ("default/wide", "cannot fit"),
    ]
    assert browser.texts("#racks h3") == ["16 / 16r1"]
    browser.assert_sound()
