"""Lahar keeps its promises when it, or the API server, fails."""

import asyncio
import time

from lahar.api.pod import Pod
from tests.builders import gang, nodes, pod, priority_class
from tests.chart import NAMESPACE
from tests.live import eventually
from tests.proxy import Proxy, refusal

IMPATIENT = "from lahar.scheduler.cycle import partly_bound; partly_bound.GANG_COMPLETION_TIME = 1"


def is_bind(request, name=""):
    return request.path.endswith(f"{name}/binding")


def test_a_gang_half_bound_at_a_crash_is_completed_before_any_rival(cluster):
    cluster.create(nodes(4, gpus=8), priority_class("high", 9))
    proxy = Proxy(cluster)

    async def lose_two_binds(request):
        if is_bind(request, "g-2") or is_bind(request, "g-3"):
            await asyncio.Future()

    proxy.intercept = lose_two_binds
    doomed = cluster.run_lahar(kubeconfig=proxy.kubeconfig)
    cluster.create(gang("g", 4, gpus=8))
    cluster.wait_until_bound("g", 2)
    doomed.stop()
    cluster.create(gang("rival", 2, gpus=8, priority="high"))

    cluster.run_lahar()

    assert len(set(cluster.wait_until_bound("g", 4).values())) == 4
    assert cluster.placements("rival") == {}


def test_a_refused_bind_is_retried_and_its_room_is_kept(cluster):
    cluster.create(nodes(2, gpus=8))
    proxy, refused = Proxy(cluster), []

    async def refuse_twice(request):
        if is_bind(request, "g-1") and len(refused) < 2:
            refused.append(request)
            return refusal(403, "denied by policy")
        return None

    proxy.intercept = refuse_twice
    lahar = cluster.run_lahar(kubeconfig=proxy.kubeconfig)
    cluster.create(gang("g", 2, gpus=8), gang("rival", 1, gpus=8))

    cluster.wait_until_bound("g", 2)
    assert cluster.placements("rival") == {}
    assert lahar.metric("lahar_writes_total", verb="bind", outcome="denied") == 2
    assert "denied by policy" in lahar.output()


def test_a_gang_that_cannot_be_completed_is_released(cluster):
    cluster.create(nodes(2, gpus=8))
    # What a crash leaves, once the room of the unbound member has gone to a stranger.
    group, first, second = gang("g", 2, gpus=8)
    first["spec"] |= {"nodeName": "n1", "terminationGracePeriodSeconds": 0}
    group["status"] = {"phase": "Inqueue"}
    cluster.create(group, first, second, pod("stranger", node="n2", gpus=8, schedulerName="other"))

    cluster.run_lahar(prelude=IMPATIENT)

    eventually(lambda: cluster.get(Pod, "g-0") is None)
    eventually(lambda: "could not be bound within 1 second" in str(cluster.events("g-0")))
    assert cluster.placements() == {"stranger": "n2"}


def test_a_gang_with_a_member_that_is_always_refused_is_released(cluster):
    cluster.create(nodes(2, gpus=8), gang("g", 2, gpus=8, terminationGracePeriodSeconds=0))
    proxy = Proxy(cluster)

    async def refuse(request):
        return refusal(403, "denied by policy") if is_bind(request, "g-1") else None

    proxy.intercept = refuse
    cluster.run_lahar(kubeconfig=proxy.kubeconfig, prelude=IMPATIENT)

    eventually(lambda: cluster.get(Pod, "g-0") is None)
    eventually(lambda: "denied by policy" in str(cluster.events("g-1")))
    assert cluster.placements() == {}


def test_a_bind_that_is_applied_but_not_answered_counts_as_accepted(cluster):
    cluster.create(nodes(1, gpus=8))
    proxy = Proxy(cluster)

    async def lose_the_answer(request):
        if is_bind(request):
            proxy.intercept = None
            await proxy.forward(request)
            return refusal(504)
        return None

    proxy.intercept = lose_the_answer
    lahar = cluster.run_lahar(kubeconfig=proxy.kubeconfig)
    cluster.create(gang("g", 1, gpus=8), gang("rival", 1, gpus=8))

    eventually(lambda: lahar.metric("lahar_writes_total", verb="bind"))
    assert lahar.metric("lahar_writes_total", verb="bind", outcome="accepted") == 1
    assert cluster.placements() == {"g-0": "n1"}


def test_throttling_is_waited_out_for_as_long_as_the_server_says(cluster):
    cluster.create(nodes(1))
    proxy, attempts = Proxy(cluster), []

    async def throttle_once(request):
        if is_bind(request):
            attempts.append(time.monotonic())
            if len(attempts) == 1:
                return refusal(429, **{"Retry-After": "2"})
        return None

    proxy.intercept = throttle_once
    cluster.run_lahar(kubeconfig=proxy.kubeconfig)
    cluster.create(gang("g", 1, cpu=1))

    cluster.wait_until_bound("g")
    first, second = attempts
    assert second - first >= 2


def test_a_stalled_watch_hides_nothing_for_long(cluster):
    cluster.create(nodes(1))
    proxy = Proxy(cluster)
    cluster.run_lahar("--watch-timeout=2s", kubeconfig=proxy.kubeconfig)
    eventually(lambda: proxy.watching("pods"))

    proxy.stall_watches("pods")
    cluster.create(gang("g", 1, cpu=1))

    cluster.wait_until_bound("g")


def test_an_outage_with_lost_history_and_a_new_token_is_survived(cluster, tmp_path):
    plane, token = cluster.plane, tmp_path / "token"
    token.write_text(plane.token)
    cluster.create(nodes(1, gpus=8), pod("tenant", node="n1", gpus=8), gang("g", 2, gpus=4))
    proxy = Proxy(cluster)
    kubeconfig = plane.write_kubeconfig(
        tmp_path / "config", {"tokenFile": str(token)}, proxy.server, NAMESPACE
    )
    lease = ("lease-duration=3s", "renew-deadline=2s", "retry-period=500ms")
    flags = [f"--leader-elect-{each}" for each in lease]
    lahar = cluster.run_lahar(*flags, kubeconfig=kubeconfig, elect=True)
    eventually(lambda: lahar.metric("lahar_leader"))
    eventually(lambda: proxy.watching("pods"))

    # A restarted server has no history, so only a new list can tell of this deletion.
    proxy.stall_watches("pods")
    cluster.delete(Pod, "tenant", gracePeriodSeconds=0)
    old, plane.token = plane.token, f"{plane.token}-rotated"
    plane.write_kubeconfig(plane.kubeconfig)
    plane.start_api_server()
    token.write_text(plane.token)
    proxy.cut_watches("pods")

    cluster.wait_until_bound("g", 2, 60)
    assert lahar.metric("lahar_lists_total", resource="pods") == 2
    assert "Lost the Lease" not in lahar.output()
    assert old not in lahar.output() + lahar.fetch("/metrics")
