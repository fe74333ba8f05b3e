"""Caches and batches change no decision."""

from random import Random

import msgspec
import pytest

from lahar.api.core import Node
from lahar.api.pod import Pod
from tests.builders import cluster, config, gang, node
from tests.scheduler.properties.watching import fresh_decisions, objects_in
from tests.scheduler.properties.worlds import SHARING, ZONE, random_needs, random_nodes

replace = msgspec.structs.replace


def one_by_one(configuration, objects, pods, now):
    """Where each pod goes if a new scheduler is started for it alone."""
    placed = {}
    for pod in pods:
        binds = fresh_decisions(configuration, [*objects, pod], now)
        if not binds:
            return None
        (bind,) = binds
        placed[pod.key] = bind.node, bind.cards
        marks = pod.metadata.annotations | bind.annotations
        bound = replace(
            pod,
            spec=replace(pod.spec, node_name=bind.node),
            metadata=replace(pod.metadata, annotations=marks),
        )
        objects = [*objects, bound]
    return placed


def disturb(rng, sim, number):
    """Something that must outdate what the scheduler remembers."""
    name = rng.choice(sim.names(Node))
    match rng.randrange(6):
        case 0:
            sim.patch(Node, name, {"metadata": {"labels": {ZONE: rng.choice("xy")}}})
        case 1:
            sim.patch(Node, name, {"status": {"allocatable": {"cpu": rng.choice(["6", "16"])}}})
        case 2:
            sim.submit(node(f"added{number}", cpu=12, gpus=4, labels={ZONE: "x"}))
        case _:
            pods = [pod.key for pod in sim.all(Pod) if pod.spec.node_name]
            for each in rng.sample(pods, len(pods) // 2):
                sim.delete(Pod, each)


@pytest.mark.parametrize("seed", range(6))
def test_a_gang_goes_where_new_schedulers_would_put_its_pods_one_by_one(seed):
    rng = Random(seed)
    plugins = ["predicates", SHARING, *rng.sample(["nodeorder", "binpack"], rng.randint(1, 2))]
    sim = cluster(
        random_nodes(rng, rng.randint(5, 9)), config=config("allocate", ["gang", *plugins])
    )
    kinds = [
        random_needs(rng, rules) | {"terminationGracePeriodSeconds": 0} for rules in (0, 0, 0.6)
    ]
    compared = 0
    for number in range(7):
        name, gate = f"g{number}", [{"name": "example.com/later"}]
        sim.start(gang(name, rng.randint(1, 6), schedulingGates=gate, **rng.choice(kinds)))
        disturb(rng, sim, number)
        sim.run_for(1)
        keys = [pod.key for pod in sim.all(Pod) if pod.spec.scheduling_gates]
        others = [each for each in objects_in(sim) if each.key not in keys]
        for key in keys:
            sim.patch(Pod, key, {"spec": {"schedulingGates": None}})
        pods = [sim.get(Pod, key) for key in keys]
        expected = one_by_one(config("allocate", plugins), others, pods, sim.unix_now)

        sim.run_for(1)

        if expected:
            compared += 1
            assert {run.pod: (run.node, run.gpus) for run in sim.runs(name)} == expected
        else:
            for key in keys:
                sim.delete(Pod, key)
    assert compared
