"""The arguments of `predicates` for proportions, volumes and devices."""

import pytest

from tests.builders import GPU, cluster, config, job, node, nodes, plugin, pod
from tests.storage import HOST, capacity, capacity_driver, ephemeral, storage_class, volume

RISING = [{"utilization": 0, "score": 0}, {"utilization": 100, "score": 10}]


def predicates(arguments):
    return config("allocate", ["gang", plugin("predicates", arguments)])


def test_what_was_kept_for_a_gpu_is_free_once_that_is_taken():
    arguments = {"predicate.ProportionalEnable": True, "predicate.resources": GPU}
    work = [job("crunch", cpu=2), job("train", gpus=1, at=50)]
    sim = cluster(node("n1", cpu=2, gpus=1), work, config=predicates(arguments)).run(40)
    assert f"cpu is kept for idle {GPU}" in sim.reason("crunch")
    assert sim.run(100).started("crunch") == 50


def test_the_bind_timeout_bounds_the_wait_for_a_volume():
    work = [storage_class("slow", takes="1h"), pod("p", cpu=1, volumes=ephemeral("slow"))]
    settings = predicates({"volumebinding.bindTimeoutSeconds": 90})
    sim = cluster(node("n1"), work, config=settings)
    assert not [each for each in sim.run(89).events() if "gave up" in each.message]
    assert [each for each in sim.run(91).events() if "gave up after waiting 1m30s" in each.message]


SIZES = {"n1": "50Gi", "n2": "12Gi", "n3": "100Gi"}
POOLS = [capacity(name, "lvm", size, {HOST: name}) for name, size in SIZES.items()]
DISKS = [volume(name, "lvm", size, near=(HOST, name)) for name, size in SIZES.items()]


@pytest.mark.parametrize(
    "storage",
    [
        [storage_class("lvm"), capacity_driver(), POOLS],
        [storage_class("lvm", provisioner=None), DISKS],
    ],
)
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [({}, "n1"), ({"volumebinding.weight": 2}, "n3"), ({"volumebinding.shape": RISING}, "n2")],
)
def test_the_shape_scores_how_much_of_a_nodes_storage_a_pod_takes(storage, arguments, expected):
    work = job("a", cpu=1, volumes=ephemeral("lvm"))
    assert (
        cluster(nodes(3), storage, work, config=predicates(arguments)).run(60).node("a") == expected
    )
