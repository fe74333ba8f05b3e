"""What `lahar run --dry-run` says that a takeover would do."""

from random import Random

import pytest

from lahar.api.kinds import decode_as
from lahar.api.meta import timestamp
from lahar.api.pod import Pod
from lahar.sim.explain.takeover import SHORTEST_HORIZON, planned_actions
from lahar.sim.inputs.files import Inputs, Setting
from lahar.sim.inputs.live_objects import KINDS_WITH_TEMPLATES, inputs_from
from lahar.sim.inputs.snapshot import header, redact
from tests.builders import (
    Cluster,
    config,
    gang,
    inputs_of,
    job,
    nodes,
    pod,
    simulate,
    task,
    workload,
)
from tests.explain.asking import GANG_BREAKING, PREEMPT
from tests.scheduler.properties.worlds import random_job, random_world

PEACEFUL = config("enqueue, allocate, backfill")


def stored(sim):
    return sorted(sim.simulation.store.entries(), key=lambda entry: entry.rank)


def arriving(sim, *objects):
    """Store objects that no controller has seen yet."""
    simulation = sim.simulation
    for each in inputs_of(*objects).objects:
        simulation.server.apply(each.kind, each.manifest, simulation.store.next_rank())
    return sim


def dry_run(sim, conf):
    """From the objects as a watch decodes them."""
    kinds = ((type(entry.obj), entry.manifest) for entry in stored(sim))
    objects = [
        decode_as(KINDS_WITH_TEMPLATES.get(kind, kind), manifest) for kind, manifest in kinds
    ]
    inputs = inputs_from(objects, ["volcano"], sim.unix_now)
    return planned_actions(inputs, Setting(conf, "config"), sim.unix_now)


def told(sim, conf, verb):
    return [each.text for each in dry_run(sim, conf) if each.text.startswith(verb)]


@pytest.mark.parametrize("seed", range(16))
def test_it_names_the_evictions_that_a_simulation_of_a_snapshot_makes(seed):
    rng, world = Random(seed), random_world(seed, endless=1, evicting=True)
    services = [
        workload(
            kind, kind.lower(), cpu=2, gpus=1, priorityClassName=f"priority-{rng.randint(1, 3)}"
        )
        for kind in rng.sample(["ReplicaSet", "StatefulSet", "Job"], 2)
    ]
    # By then the few pods that end by themselves have ended.
    sim = simulate(world.objects, services, config=PEACEFUL, until=200, validate=False)
    arriving(sim, random_job(rng, "fresh", endless=1, rules=0))
    arriving(sim, pod("lone", gpus=2, priority=3))

    snapshot = Inputs()
    snapshot.add(header(sim.unix_now, world.config), "snapshot")
    for entry in stored(sim):
        snapshot.add(redact(type(entry.obj), entry.manifest), "snapshot")
    expected = (
        Cluster(snapshot, validate=False, write_status=False).run(SHORTEST_HORIZON + 60).evicted()
    )

    named = {name for each in dry_run(sim, world.config) for name in each.victims}
    assert named == {name.rpartition("/")[2] for name in expected}


def full_cluster(*running):
    return simulate(nodes(2, gpus=8), running, config=PEACEFUL, until=10)


@pytest.mark.parametrize("seen_by_controllers", [True, False])
def test_a_job_with_no_pods_evicts(seen_by_controllers):
    sim = full_cluster(job("low", pods=2, gpus=8, priority=1))
    arriving(sim, job("urgent", pods=2, gpus=8, priority=9))
    if seen_by_controllers:
        sim.run(20)
    (line,) = told(sim, GANG_BREAKING, "evict")
    assert line.startswith("evict low-w-0, low-w-1 of default/low, because of gangpreempt")
    assert told(sim, PEACEFUL, "evict") == []


def test_a_victim_that_is_replaced_evicts_in_turn():
    middle = workload("ReplicaSet", "middle", gpus=8, priorityClassName="priority-5")
    sim = full_cluster(gang("low", 1, gpus=8, priority=1, node="n2"), middle)
    arriving(sim, job("urgent", gpus=8, priority=9, nodeSelector={"kubernetes.io/hostname": "n1"}))
    assert [line.split()[1][:6] for line in told(sim, PREEMPT, "evict")] == ["middle", "low-0"]


def test_a_task_that_depends_on_another_evicts_too():
    sim = full_cluster(job("low", gpus=8, priority=1))
    tasks = task("a", gpus=8), task("b", gpus=8, depends_on=["a"])
    arriving(sim, job("urgent", *tasks, priority=9))
    assert len(told(sim, PREEMPT, "evict low-w-0")) == 1


def test_the_pods_that_a_victims_policy_deletes_are_named():
    restart = [{"event": "PodEvicted", "action": "RestartJob"}]
    sim = full_cluster(job("low", pods=2, minimum=1, gpus=8, priority=1, policies=restart))
    arriving(sim, job("urgent", gpus=8, priority=9))
    assert len(told(sim, PREEMPT, "delete low-w-")) == 1


def test_a_pod_that_is_stuck_terminating_frees_nothing():
    sim = full_cluster(gang("stuck", 1, gpus=8, node="n1"), job("low", gpus=8, priority=1))
    sim.patch(Pod, "stuck-0", {"metadata": {"deletionTimestamp": timestamp(sim.unix_now - 999)}})
    arriving(sim, job("urgent", gpus=8, priority=9))
    assert len(told(sim, PREEMPT, "evict low-w-0")) == 1


def test_no_pod_is_taken_to_end_by_its_command_or_a_malformed_annotation():
    sim = full_cluster(pod("a", gpus=8, run_for=11), pod("b", gpus=8))
    sim.patch(Pod, "b", {"metadata": {"annotations": {"lahar.dev/run-for": "soon"}}})
    arriving(sim, pod("next", gpus=8))
    assert told(sim, PEACEFUL, "bind") == []
