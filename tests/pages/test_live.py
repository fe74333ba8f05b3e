"""The live page of a real `lahar run`, in each browser and at each width."""

import json
import re
import signal
import time

import pytest
from selenium.webdriver import Keys

from lahar.api.batch import Job
from lahar.api.meta import timestamp
from lahar.api.pod import Pod
from lahar.api.scheduling import PodGroup, Queue
from lahar.sandbox.process import free_port
from tests.builders import (
    GPU,
    amounts,
    config,
    gang,
    job,
    node,
    nodes,
    plugin,
    pod,
    pod_group,
    priority_class,
    queue,
    reservation,
)
from tests.cli.terminal import Terminal
from tests.live import eventually
from tests.pages.asking import get
from tests.pages.browser import BROWSERS, SCREENS

MARKUP = "<img src=x>{{1+1}}&amp;"
PREEMPTING = config("enqueue, allocate, preempt", "priority", "predicates")
CONFIG = config(
    "enqueue, allocate",
    "priority gang",
    [plugin("fairshare", {"fairshare.by": "user"}), "predicates", "capacity"],
)


@pytest.fixture
def browsers(browser_named):
    every = [browser_named(name) for name in BROWSERS]
    yield every
    for browser in every:
        browser.driver.get("about:blank")


@pytest.fixture
def address():
    return f"127.0.0.1:{free_port()}"


def views(browsers):
    """Each browser at each width, with its page left open."""
    for screen in SCREENS.values():
        for browser in browsers:
            yield browser.use(screen)


def shows(browser, selector, pattern):
    eventually(lambda: re.search(pattern, " ".join(browser.texts(selector))), 30)


def fill(cluster):
    """Something of everything that the page shows."""
    cluster.configure(CONFIG)
    cluster.create(
        priority_class("low", -1),
        nodes(3, gpus=8, labels={"rack": "r1"}),
        node("cordoned", gpus=8, unschedulable=True),
        node("tainted", gpus=8, taints=["broken=gpu:NoSchedule"]),
        node("ip-10-0-3-17.us-west-2.compute.internal", gpus=8, labels={"pool": "a"}),
        reservation("repair", start=timestamp(time.time()), duration="9h", selector={"pool": "a"}),
        queue("etl", capability=amounts(cpu=20, resources={"amd.com/gpu": 16})),
    )

    cluster.start_kubelet()
    cluster.create(
        pod_group("low", 2, annotations={"lahar.dev/user": MARKUP}),
        [pod(f"low-{n}", group="low", node=f"n{n}", gpus=8, limit="5h") for n in (1, 2)],
        gang("etl", 1, cpu=16, queue="etl", node="n1"),
        gang("etl2", 1, cpu=16, queue="etl"),
        gang("large", 3, gpus=8, limit="1h"),
        gang("small", 1, gpus=1, priority="low"),
        gang("wide", 1, gpus=9),
        pod("orphan", group=MARKUP),
    )


def test_it_shows_what_the_command_line_and_kubectl_show(cluster, browsers, address):
    fill(cluster)
    cluster.run_lahar(f"--page-address={address}")
    eventually(lambda: get(address, "jobs/default/large")[1].get("job", {}).get("startsAt"))
    eventually(lambda: cluster.get(Queue, "etl").get("status", {}).get("allocated"))
    lahar = Terminal(cluster.kubeconfig)
    jobs, fleet = lahar.jobs(), json.loads(lahar("node list -o json"))
    explained = json.loads(lahar("explain large -o json"))["jobs"]["default/large"]
    allocated = cluster.kubectl("get", "queue", "etl", "-o=jsonpath={.status.allocated.cpu}").stdout
    pods = json.loads(cluster.kubectl("get", "pods", "-o=json").stdout)["items"]
    asked = [
        each["spec"]["containers"][0]["resources"] for each in pods if "nodeName" in each["spec"]
    ]
    in_use = sum(int(each["limits"].get(GPU, 0)) for each in asked)
    assert (
        get(address, "jobs/default/large")[1]["explanation"]["estimatedStart"]
        == explained["estimatedStart"]
    )
    assert [get(address, route)[0] for route in ("jobs/default/absent", "search?text=")] == [
        404,
        400,
    ]

    for browser in views(browsers):
        browser.open(f"http://{address}/").element("#waiting td")
        shown = [*browser.rows("#waiting"), *browser.rows("#running")]
        same = ("Queue", "User", "GPUs")
        assert [(row["Job"].split()[0], *map(row.get, same)) for row in shown] == [
            (f"default/{row['Name']}", *map(row.get, same)) for row in jobs
        ]
        counts = ("Pods", "Used", "Held", "Reserved", "Unavailable", "Idle")
        rows = {row["Node"]: row for row in browser.rows("#nodes")}
        assert {name: [row["State"], *map(row.get, counts)] for name, row in rows.items()} == {
            each["name"]: [each["state"], *(str(each[title.lower()]) for title in counts)]
            for each in fleet
        }
        assert {row["State"] for row in rows.values()} >= {"held", "reserved", "cordoned"}
        assert "Tainted broken=gpu:NoSchedule" in rows["tainted"]["Remarks"]
        assert browser.texts(".tiles dd")[0] == f"{in_use} of 48"
        quotas = browser.element("#queues tbody tr", "etl").text.split()
        assert f"amd.com/gpu 0 capability 16 cpu {allocated} capability 20" in " ".join(quotas)
        assert MARKUP in browser.column("#shares", "Account")
        assert browser.column("#reservations", "Phase") == ["Active"]
        assert not browser.find("img")
        browser.assert_sound()

        browser.tap("#waiting a", "default/large")
        shows(browser, "dialog", "Estimated start In 4h5.m")
        assert browser.texts("dialog li")[1].lower() == explained["limits"][1].lower()
        assert not re.search(r"\d{4}-\d\d-\d\d", browser.texts("body")[0])
        browser.assert_sound()
        browser.press(Keys.ESCAPE)
        browser.element("#bar input").send_keys("ETL2")
        eventually(lambda b=browser: b.column("#waiting", "Job") == ["default/etl2 PodGroup"])
        browser.element("#waiting a").send_keys(Keys.ENTER)
        shows(browser, "dialog", "over quota Queue etl would exceed its quota of cpu")
        browser.tap("dialog button", "Close")
        browser.tap("#bar button", "Pause")
        shows(browser, "#bar .freshness", "^paused data is")


def test_an_eviction_shows_at_the_top_and_the_readers_place_is_kept(cluster, browsers, address):
    cluster.configure(PREEMPTING)
    cluster.create(priority_class("high", 9), nodes(1, gpus=8), gang("low", 1, gpus=8))
    cluster.run_lahar(f"--page-address={address}")
    cluster.wait_until_bound("low")
    cluster.create([gang(f"train-{number:02}", 1, gpus=8) for number in range(48)])
    for browser in browsers:
        browser.open(f"http://{address}/#evictions")
    watched, gone = "default/train-30", iter(range(30))
    place = (
        "[Math.round(arguments[0].getBoundingClientRect().top), String(getSelection()),"
        " text(document.activeElement)]"
    )

    for screen in SCREENS.values():
        links = [each.use(screen).element("#waiting a", watched) for each in browsers]
        for browser, link in zip(browsers, links, strict=True):
            browser.point_at("#waiting a", watched)
            browser.evaluate(
                "arguments[0].focus(), getSelection().selectAllChildren(arguments[0])", link
            )
        before = [each.evaluate(place, link) for each, link in zip(browsers, links, strict=True)]
        for name in (f"train-{next(gone):02}" for _ in range(6)):
            cluster.delete(Pod, f"{name}-0")
            cluster.delete(PodGroup, name)
        if not screen.touch:
            cluster.create(gang("urgent", 1, gpus=8, priority="high"))

        for browser, link, (top, *rest) in zip(browsers, links, before, strict=True):
            shows(browser, "#evictions td", "default/low .* room for default/urgent")
            shows(browser, "#waiting", f"^(?!.*{name})")
            assert browser.evaluate(place, link) == [pytest.approx(top, abs=2), watched, watched]
            assert rest == [watched, watched]
            assert browser.evaluate("document.getElementById('evictions').offsetTop") < 450
            browser.assert_sound()


def test_a_jobs_view_follows_its_name(cluster, browsers, address):
    cluster.create(nodes(1, gpus=8), job("wide", gpus=9))
    cluster.run_lahar(f"--page-address={address}")
    browser = browsers[0].use(SCREENS["phone"]).open(f"http://{address}/")
    browser.tap("#waiting a", "default/wide")
    shows(browser, "dialog", "cannot fit")

    cluster.delete(Job, "wide")
    cluster.kubectl("delete", "podgroups", "--all")
    shows(browser, "dialog", "This job has ended, or does not exist.$")
    cluster.create(job("wide", gpus=10))
    shows(browser, "dialog", "GPUs 10")
    Terminal(cluster.kubeconfig)("job suspend -N wide")
    shows(browser, "dialog", "It is suspended")
    shows(browser, "#suspended", "default/wide")
    browser.assert_sound()


def test_it_says_what_is_wrong_and_recovers_by_itself(cluster, browsers, address):
    cluster.create(nodes(1, gpus=8), gang("wide", 1, gpus=9))
    flags = (f"--page-address={address}",)
    lahar = cluster.run_lahar(*flags, elect=True)
    for browser in browsers:
        browser.open(f"http://{address}/").evaluate("window.isTheSamePage = true")

    def all_say(trouble, freshness):
        for browser in views(browsers):
            shows(browser, "#trouble", trouble)
            shows(browser, "#bar .freshness", rf"^{freshness} data is \d+s old")
            shows(browser, "#waiting", "default/wide")
            assert browser.evaluate("isTheSamePage")
            browser.assert_sound()

    all_say("^$", "live")
    other = cluster.run_lahar("--enable-page=false", elect=True)
    lahar.stop(grace=10)
    all_say("Lahar is unreachable", "not live")

    other.wait_for_log("Leading")
    cluster.run_lahar(*flags, elect=True)
    all_say("standby", "not live")
    assert get(address, "overview")[0] == 503

    other.stop(grace=10)
    cluster.create(gang("new", 1, gpus=9))
    all_say("^$", "live")
    for browser in browsers:
        shows(browser, "#waiting", "default/new")

    server = cluster.plane.children["kube-apiserver"].process
    server.send_signal(signal.SIGSTOP)
    try:
        all_say("API server is unreachable", "not live")
    finally:
        server.send_signal(signal.SIGCONT)
    all_say("^$", "live")
