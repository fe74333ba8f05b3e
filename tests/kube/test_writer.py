"""What reaches the server, in what order, and what the decider is told."""

import asyncio

import pytest

from lahar.api.core import ConfigMap
from lahar.api.meta import Ref
from lahar.api.pod import Pod
from lahar.api.scheduling import PodGroup, Queue
from lahar.api.writes import Bind, Create, Delete, Event, Evict, Failure, Patch
from lahar.kube import events, writer
from lahar.kube.client import connect
from lahar.kube.sender import Sender
from lahar.kube.writer import Source, Writer
from tests.builders import pod, pod_group, queue
from tests.proxy import Proxy


def write(cluster, *batches):
    """Submit each batch from a source of its own. Returns (write, failure) in settling order."""

    async def run():
        settled = []
        under_test = Writer(Sender(cluster.client), "volcano")
        for batch in batches:
            source = Source(lambda each, refusal: settled.append((each, refusal and refusal[0])))
            under_test.submit(source, batch)
        while under_test.urgent or under_test.trailing:
            await asyncio.sleep(0.01)
        assert not under_test.failure.done()
        return settled

    return cluster.call(run())


def made(cluster, kind, manifest):
    metadata = cluster.call(cluster.client.create(manifest))["metadata"]
    return Ref(kind, metadata.get("namespace", ""), metadata["name"], metadata["uid"])


def create(name):
    return Create(Ref(ConfigMap, "default", name), {"metadata": {"name": name}})


def label(target, trailing=False, **labels):
    return Patch(target, {"metadata": {"labels": labels}}, trailing=trailing)


def test_writes_to_one_object_keep_their_order_whatever_their_urgency(cluster):
    first = create("a")
    writes = [first, label(first.target, True, x="1", y="1"), label(first.target, x="2")]

    assert write(cluster, writes) == [(each, None) for each in writes]
    assert cluster.get(ConfigMap, "a")["metadata"]["labels"] == {"x": "2", "y": "1"}


def test_a_superseded_patch_is_settled_but_not_sent(cluster):
    first = create("a")
    invalid = label(first.target, True, x="not a label!")
    writes = [first, invalid, label(first.target, True, x="2"), label(first.target, True, y="3")]

    assert write(cluster, writes) == [(each, None) for each in writes]
    assert cluster.get(ConfigMap, "a")["metadata"]["labels"] == {"x": "2", "y": "3"}


def test_a_binding_does_not_wait_for_the_news_that_its_pod_waits(cluster):
    target = made(cluster, Pod, pod("p"))
    version = cluster.get(Pod, "p")["metadata"]["resourceVersion"]
    news = Patch(target, {"metadata": {"resourceVersion": version}}, status=True, trailing=True)
    bind = Bind(target, "n1")

    assert write(cluster, [news, bind]) == [(news, Failure.CONFLICT), (bind, None)]


def test_a_nodes_bindings_of_cards_go_one_by_one_and_hold_up_no_others(cluster):
    cards = [Bind(made(cluster, Pod, pod(f"card-{n}")), "n1", cards=(n,)) for n in range(4)]
    cards.insert(2, Bind(Ref(Pod, "default", "card-gone"), "n1", cards=(7,)))
    elsewhere = Bind(made(cluster, Pod, pod("elsewhere")), "n2", cards=(0,))
    others = [elsewhere, Bind(made(cluster, Pod, pod("plain")), "n1")]
    proxy, settled, log = Proxy(cluster), [], []

    async def hold_the_first(request):
        if "card-" not in request.path or not request.path.endswith("/binding"):
            return None
        log.append(name := request.path.split("/")[-2])
        while not all(each in settled for each in others):
            await asyncio.sleep(0.01)
        answer = await proxy.forward(request)
        log.append(name)
        return answer

    async def run():
        async with connect(proxy.kubeconfig) as client:
            under_test = Writer(Sender(client), "volcano")
            source = Source(lambda each, refusal: settled.append(each))
            under_test.submit(source, [label(cards[0].target, x="1"), *cards[:3]])
            under_test.submit(source, [*cards[3:], *others])
            while under_test.urgent:
                await asyncio.sleep(0.01)

    proxy.intercept = hold_the_first
    cluster.call(run())

    assert log == [each.target.name for each in cards for _ in ("sent", "answered")]
    assert len(cluster.placements()) == 6


def test_trailing_writes_wait_for_urgent_ones_and_sources_take_turns(cluster, monkeypatch):
    monkeypatch.setattr(writer, "URGENT_SLOTS", 1)
    target = made(cluster, Pod, pod("p"))
    flood = [create(f"c{index}") for index in range(12)]
    trailing, other = label(target, True, x="1"), create("other")

    order = [each for each, _ in write(cluster, [trailing, *flood], [other])]

    assert order.index(other) <= 2
    assert order.index(trailing) >= 12


def test_events_arrive_even_while_urgent_writes_are_stuck(cluster, monkeypatch):
    monkeypatch.setattr(writer, "_MAX_TRAILING_DELAY", 0.2)
    proxy = Proxy(cluster)

    async def hang(request):
        if request.path.endswith("configmaps"):
            await asyncio.Future()

    async def run():
        async with connect(proxy.kubeconfig) as client:
            under_test = Writer(Sender(client), "volcano")
            event = Event(Ref(Queue, "", "q"), "Normal", "Why", "so")
            under_test.submit(Source(print), [event, *(create(f"c{n}") for n in range(40))])
            while under_test.trailing:
                await asyncio.sleep(0.01)
            under_test.stop()
            return under_test.urgent

    proxy.intercept = hang

    assert cluster.call(run()) == 40
    assert cluster.events("q")


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda target: Bind(target, "n1"), id="bind"),
        pytest.param(lambda target: Evict(target, "why"), id="evict"),
        pytest.param(Delete, id="delete"),
        pytest.param(lambda target: label(target, x="1"), id="patch"),
    ],
)
def test_a_write_meant_for_a_namesake_leaves_the_object_alone(cluster, make):
    target = made(cluster, Pod, pod("p"))
    before = cluster.get(Pod, "p")

    [(_, failure)] = write(cluster, [make(target._replace(uid="another"))])

    assert failure is Failure.CONFLICT
    assert cluster.get(Pod, "p") == before


def test_refusals_are_told_apart(cluster):
    target = made(cluster, Pod, pod("p", node="n1"))
    stale = Patch(target, {"metadata": {"resourceVersion": "1", "labels": {"a": "b"}}})
    expected = {
        create("a"): None,
        create("a"): Failure.ALREADY_EXISTS,
        create("Not A Name"): Failure.DENIED,
        Bind(target, "n2"): Failure.CONFLICT,
        stale: Failure.CONFLICT,
        Delete(Ref(Pod, "default", "absent")): Failure.NOT_FOUND,
        Delete(Ref(Pod, "default", "")): Failure.NOT_FOUND,
    }

    assert dict(write(cluster, list(expected))) == expected
    assert "deletionTimestamp" not in cluster.get(Pod, "p")["metadata"]


def test_a_refused_patch_does_not_bring_the_objects_secrets_back(cluster):
    manifest = pod("p")
    manifest["spec"]["containers"][0]["env"] = [{"name": "KEY", "value": "hunter2"}]
    target = made(cluster, Pod, manifest)

    refusal = cluster.call(Sender(cluster.client).send(label(target, a=1)))

    assert "cannot unmarshal number" in refusal.message
    assert "hunter2" not in refusal.message


def test_an_evicted_pod_is_marked_and_keeps_its_grace_period(cluster):
    target = made(cluster, Pod, pod("p", node="n1", terminationGracePeriodSeconds=77))

    write(cluster, [Evict(target, "to make room")])

    victim = cluster.get(Pod, "p")
    assert victim["metadata"]["deletionGracePeriodSeconds"] == 77
    [mark] = [each for each in victim["status"]["conditions"] if each["type"] == "DisruptionTarget"]
    assert (mark["reason"], mark["message"]) == ("PreemptionByScheduler", "to make room")


def test_a_status_arrives_with_or_without_a_subresource(cluster):
    group, own = made(cluster, PodGroup, pod_group("g")), made(cluster, Queue, queue("q"))

    write(
        cluster,
        [Patch(group, {"status": {"phase": "Inqueue"}}, status=True)],
        [Patch(own, {"status": {"state": "Open"}}, status=True)],
    )

    assert cluster.get(PodGroup, "g")["status"]["phase"] == "Inqueue"
    assert cluster.get(Queue, "q")["status"]["state"] == "Open"


def test_repeats_of_an_event_raise_its_count(cluster):
    async def run():
        under_test = Writer(Sender(cluster.client), "volcano")
        for times in (3, 2):
            under_test.submit(None, [Event(Ref(Queue, "", "q"), "Normal", "Why", "so")] * times)
            while under_test.trailing:
                await asyncio.sleep(0.01)

    cluster.call(run())

    assert [(each["message"], each["count"]) for each in cluster.events("q")] == [("so", 5)]


def test_past_their_limit_the_oldest_events_are_dropped(cluster, monkeypatch):
    monkeypatch.setattr(events, "MAX_WAITING", 2)
    target = Ref(Pod, "default", "p" * 253)

    write(cluster, [Event(target, "Normal", "Why", str(index)) for index in range(5)])

    assert sorted(each["message"] for each in cluster.events(target.name)) == ["3", "4"]
