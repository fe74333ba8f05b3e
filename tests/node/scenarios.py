"""What happens to Jobs, written once for the real nodes and for the simulator.

Each scenario is a function of a world from `tests.node.worlds`. A pod's command tells a real
kubelet what its annotations tell the simulated one.
"""

from typing import NamedTuple

from tests.builders import job, priority_class
from tests.node.workloads import shell


class JobOutcome(NamedTuple):
    phase: str
    retries: int = 0
    runs: int = 1
    """How many of its pods were ever bound to a node."""


def on(event, action):
    return [{"event": event, "action": action}]


def exits(code):
    return shell(f"sleep 1; exit {code}", run_for=1, exit_code=code)


def stops_with(code, *, before="", annotations=None, **options):
    """A pod that runs until it is told to stop. For 137, it waits to be killed."""
    handler = "" if code == 137 else f"sleep 2; exit {code}"
    return shell(
        f'trap "{handler}" TERM; {before} sleep inf & wait',
        pod_annotations={"lahar.dev/exit-code-on-term": str(code)} | (annotations or {}),
        terminationGracePeriodSeconds=10 if code == 137 else 60,
        **options,
    )


def tolerating_outages(**seconds):
    keys = ("node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready")
    return [{"key": key, "operator": "Exists", "effect": "NoExecute", **seconds} for key in keys]


def pods_end_by_themselves(world):
    world.submit(
        job("done", pods=2, **exits(0)),
        job("broken", **exits(1)),
        job("coded", policies=[{"exitCode": 3, "action": "TerminateJob"}], **exits(3)),
        job("retried", policies=on("PodFailed", "RestartJob"), spec={"maxRetry": 2}, **exits(1)),
    )
    world.expect(
        done=JobOutcome("Completed", runs=2),
        broken=JobOutcome("Failed"),
        coded=JobOutcome("Terminated"),
        retried=JobOutcome("Failed", retries=2, runs=2),
    )


def preemption(world):
    by_code = [{"exitCode": 137, "action": "TerminateJob"}]
    world.start(
        job("saves", gpus=1, **stops_with(0)),
        job("aborts", gpus=1, policies=on("PodFailed", "AbortJob"), **stops_with(143)),
        job("killed", gpus=1, policies=by_code, **stops_with(137)),
        job("restarts", gpus=1, policies=on("PodEvicted", "RestartJob"), **stops_with(0)),
    )
    world.submit(
        priority_class("high", 100), job("urgent", pods=2, gpus=2, priority="high", **exits(0))
    )
    world.expect(
        urgent=JobOutcome("Completed", runs=2),
        saves=JobOutcome("Running", runs=2),
        aborts=JobOutcome("Aborted"),
        killed=JobOutcome("Terminated"),
        restarts=JobOutcome("Running", runs=2),
    )


def drain(world):
    world.start(
        job("saves", **stops_with(0)),
        job("gang", pods=2, policies=on("PodEvicted", "RestartJob"), **stops_with(143)),
        job("aborts", policies=on("PodFailed", "AbortJob"), **stops_with(143)),
        node="two",
    )
    world.drain("two")
    world.expect(
        saves=JobOutcome("Running", runs=2),
        gang=JobOutcome("Running", runs=4),
        aborts=JobOutcome("Aborted"),
    )
    assert world.nodes_in_use() == {"one"}


def a_user_deletes_a_pod_that_then_exits_cleanly(world):
    world.start(job("gang", pods=2, **stops_with(0)))
    world.delete_pod("gang-w-0")
    world.expect(gang=JobOutcome("Running", runs=3))


def the_kubelet_rejects_a_pod(world):
    # With this on the first node, the scheduler takes the second for the emptier.
    world.start(job("resident", cpu="100m", **stops_with(143)), node="one")
    world.fill_unseen("two")
    fragile = {"policies": on("PodFailed", "RestartJob"), "spec": {"maxRetry": 1}}
    world.submit(job("gang", pods=2, cpu="400m", **fragile, **stops_with(143)))
    world.expect(resident=JobOutcome("Running"), gang=JobOutcome("Running", runs=4))
    assert world.nodes_in_use() == {"one"}
    world.expect_disruption("gang", "rejected by the kubelet of node two (OutOfcpu)")


def the_kubelet_evicts_a_pod(world):
    greedy = stops_with(
        0,
        before="dd if=/dev/zero of=/scratch/data bs=1M count=2;",
        annotations={"lahar.dev/evict-after": "20s"},
        volumes=[{"name": "scratch", "emptyDir": {"sizeLimit": "1Mi"}}],
    )
    greedy["container"]["volumeMounts"] = [{"name": "scratch", "mountPath": "/scratch"}]
    world.submit(job("greedy", policies=on("PodFailed", "AbortJob"), **greedy))
    world.expect(greedy=JobOutcome("Aborted"))
    world.expect_disruption("greedy", "evicted by the kubelet")


def _gang_on_both_nodes(**request):
    impatient = stops_with(143, tolerations=tolerating_outages(tolerationSeconds=5))
    return job("gang", pods=2, policies=on("PodEvicted", "RestartJob"), **request, **impatient)


def a_node_dies_under_a_gang_and_comes_back(world):
    world.start(job("patient", **stops_with(143, tolerations=tolerating_outages())), node="two")
    world.start(_gang_on_both_nodes(gpus=2))
    world.kill("two")
    world.expect_disruption("gang", "lost with node two")
    # Nothing can tell yet that its pods have stopped, so none is replaced.
    world.expect(patient=JobOutcome("Running"), gang=JobOutcome("Running", runs=2))
    world.power_on("two")
    world.expect(patient=JobOutcome("Running", runs=2), gang=JobOutcome("Running", runs=4))
    world.expect_disruption("patient", "reboot of node two")


def a_node_dies_under_a_gang_for_good(world):
    world.start(_gang_on_both_nodes(cpu="400m"))
    assert world.nodes_in_use() == {"one", "two"}
    world.kill("two")
    world.expect_disruption("gang", "lost with node two")
    world.expect(gang=JobOutcome("Running", runs=2))
    world.taint("two", {"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"})
    world.expect(gang=JobOutcome("Running", runs=4))
    assert world.nodes_in_use() == {"one"}


SCENARIOS = [
    pods_end_by_themselves,
    preemption,
    drain,
    a_user_deletes_a_pod_that_then_exits_cleanly,
    the_kubelet_rejects_a_pod,
    the_kubelet_evicts_a_pod,
    a_node_dies_under_a_gang_and_comes_back,
    a_node_dies_under_a_gang_for_good,
]
