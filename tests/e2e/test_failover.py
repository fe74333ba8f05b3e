"""Two replicas, one leader."""

import asyncio
import re
import signal

from lahar.kube.election import CONTROLLERS_LEASE, LEASES
from tests.builders import gang, job, manifest, nodes
from tests.chart import NAMESPACE, only, rendered
from tests.live import eventually
from tests.proxy import Proxy, refusal

SHORT = ("lease-duration=5s", "renew-deadline=4s", "retry-period=300ms")
LONG = ("lease-duration=10m", "renew-deadline=5m", "retry-period=300ms")


def replica(cluster, lease=SHORT, **options):
    return cluster.run_lahar(*(f"--leader-elect-{each}" for each in lease), elect=True, **options)


def leads(lahar):
    return lahar.metric("lahar_leader") == 1


def test_a_standby_writes_nothing_until_the_leader_dies(cluster):
    cluster.create(nodes(2, gpus=8))
    leader, proxy = replica(cluster), Proxy(cluster)
    eventually(lambda: leads(leader))
    standby = replica(cluster, kubeconfig=proxy.kubeconfig)
    cluster.create(gang("before", 1, gpus=8))
    cluster.wait_until_bound("before")
    assert proxy.writes == []

    leader.stop()
    cluster.create(gang("after", 1, gpus=8))

    cluster.wait_until_bound("after")
    assert set(cluster.placements().values()) == {"n1", "n2"}
    assert standby.metric("lahar_lists_total", resource="pods") == 1  # it was warm
    assert cluster.get(LEASES, "volcano", "volcano-system")["spec"]["leaseTransitions"] == 1


def test_the_controllers_wait_for_volcanos_and_then_keep_them_out(cluster):
    def holder(name):
        return (cluster.get(LEASES, name, NAMESPACE) or {}).get("spec", {}).get("holderIdentity")

    held = {"holderIdentity": "volcano-controllers", "leaseDurationSeconds": 600}
    lease = manifest(LEASES.api_version, "Lease", CONTROLLERS_LEASE, spec=held)
    lease["metadata"]["namespace"] = NAMESPACE
    cluster.create(lease, nodes(1), job("j", cpu=1))
    proxy = Proxy(cluster)
    lahar = replica(cluster, LONG, kubeconfig=proxy.kubeconfig)

    lahar.wait_for_log(f"volcano-controllers holds the Lease {CONTROLLERS_LEASE}")
    assert (proxy.writes, holder("volcano")) == ([], None)

    cluster.patch(LEASES, CONTROLLERS_LEASE, {"spec": {"holderIdentity": ""}}, NAMESPACE)
    cluster.wait_until_bound("j")
    assert holder("volcano") == holder(CONTROLLERS_LEASE) != ""

    cluster.patch(LEASES, CONTROLLERS_LEASE, {"spec": held}, NAMESPACE)
    lahar.wait_for_log("Lost the Lease")
    assert lahar.stop(grace=30) == 0
    assert (holder("volcano"), holder(CONTROLLERS_LEASE)) == ("", "volcano-controllers")


def test_with_a_right_to_only_its_own_lease_it_leads_and_warns(cluster):
    only_one = [{"verbs": ["create"]}, {"verbs": ["get", "update"], "resourceNames": ["volcano"]}]
    rules = [
        each | {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"]} for each in only_one
    ]
    objects = rendered("scheduler.geometriesConfigMap=", release="old")
    account = [each for each in objects if re.search("Role|Account", each["kind"])]
    others = [each for each in only("Role", account)["rules"] if each["resources"] != ["leases"]]
    only("Role", account)["rules"] = rules + others
    cluster.create(account)

    lahar = cluster.run_lahar(elect=True, kubeconfig=cluster.kubeconfig_for(NAMESPACE, "old-lahar"))

    eventually(lambda: leads(lahar))
    assert f"Not waiting for the Lease {CONTROLLERS_LEASE}" in lahar.output()


def test_a_paused_leader_writes_nothing_when_it_wakes_and_can_lead_again(cluster):
    cluster.create(nodes(2, gpus=8))
    proxy = Proxy(cluster)

    async def throttle_binds(request):
        return refusal(429) if request.path.endswith("/binding") else None

    proxy.intercept = throttle_binds
    paused = replica(cluster, kubeconfig=proxy.kubeconfig)
    cluster.create(gang("g", 1, gpus=8))
    eventually(lambda: any(path.endswith("/binding") for _, path in proxy.writes))
    paused.process.send_signal(signal.SIGSTOP)  # with a bind in hand
    successor = replica(cluster)
    cluster.wait_until_bound("g")
    proxy.intercept = None
    proxy.seen.clear()

    paused.process.send_signal(signal.SIGCONT)

    paused.wait_for_log("Standing by")
    assert proxy.writes == []
    successor.stop(grace=30)
    cluster.create(gang("later", 1, gpus=8))
    cluster.wait_until_bound("later")
    assert set(cluster.placements().values()) == {"n1", "n2"}


def test_a_leader_cut_off_from_its_lease_stops_writing(cluster):
    cluster.create(nodes(1))
    proxy = Proxy(cluster)
    cut_off = replica(cluster, kubeconfig=proxy.kubeconfig)
    eventually(lambda: leads(cut_off))

    async def swallow_renewals(request):
        if "/leases" in request.path:
            await asyncio.Future()

    proxy.intercept = swallow_renewals
    successor = replica(cluster)
    eventually(lambda: leads(successor))
    proxy.seen.clear()
    cluster.create(gang("g", 2, cpu=1))

    cluster.wait_until_bound("g", 2)
    assert proxy.writes == []
    assert not leads(cut_off)


def test_sigterm_finishes_the_gang_and_hands_the_lease_over(cluster):
    cluster.create(nodes(1))
    proxy, released = Proxy(cluster), asyncio.Event()

    async def delay_binds(request):
        if request.path.endswith("/binding"):
            await released.wait()

    async def release():
        released.set()

    proxy.intercept = delay_binds
    leader = replica(cluster, LONG, kubeconfig=proxy.kubeconfig)
    cluster.create(gang("g", 50, cpu=1))  # more than are ever in flight
    eventually(lambda: any(path.endswith("/binding") for _, path in proxy.writes))

    leader.process.terminate()
    leader.wait_for_log("Finishing")
    cluster.call(release())

    assert leader.process.wait(30) == 0
    assert len(cluster.placements("g")) == 50
    successor = replica(cluster, LONG)
    eventually(lambda: leads(successor))
