"""The recorder's memory follows the cluster, not its history."""

from collections.abc import Sized

from lahar.history.database import Database
from lahar.history.simulated import SimulationRecorder
from tests.builders import cluster, job, node, pod, pod_group, workload
from tests.devices import claim_template, device_class, resource_slice, uses


def remembered(database, rounds):
    """The size of each of the tracker's collections, a while after the last work has gone."""
    sim = cluster(device_class(), node("last", at=rounds * 200 + 100))
    for index in range(rounds):
        times, name = {"at": index * 200, "delete_at": index * 200 + 90}, f"x{index}"
        sim.submit(
            *(node(name, **times), resource_slice(name, **times), claim_template(name, **times)),
            *(job(name, run_for=9, **uses(name), **times), workload("Job", name, **times)),
            *(pod_group(name, **times), pod(f"{name}-0", group=name, **times), pod(name, **times)),
        )
    with Database(database) as opened:
        recorder = SimulationRecorder(opened, sim.simulation, [])
        recorder.store(sim.run().now)
    tracker = recorder._tracker
    parts = vars(tracker) | vars(tracker._gpus)
    return {name: len(each) for name, each in parts.items() if isinstance(each, Sized)}


def test_nothing_is_remembered_of_what_has_gone(database):
    assert remembered(database, 4) == remembered(database, 1)
