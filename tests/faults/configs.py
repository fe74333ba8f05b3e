"""Random scheduler configurations, and what the scheduler has learned."""

import json
from dataclasses import replace

from lahar.scheduler.framework.config import EVICTING_ACTIONS, Config, PluginConfig
from tests.faults.features import Feature


def random_config(rng, features):
    """It has the plugins that `features` need. Parsing YAML would take a fifth of a seed's time."""

    def maybe(chance, *items):
        return list(items) if rng.random() < chance else []

    actions = [
        *maybe(0.8, "enqueue"),
        "allocate",
        "backfill",
        *maybe(0.7, "preempt"),
        *maybe(0.5, "reclaim"),
    ]
    actions += rng.sample(EVICTING_ACTIONS, rng.choice([0, 1]))
    gang = PluginConfig("gang", {"Preemptable": rng.random() < 0.4})
    first = ["priority", gang, "conformance", "pdb", "cdp"]
    second = [
        *maybe(0.5, "overcommit"),
        *maybe(0.7, PluginConfig("drf", {"Preemptable": rng.random() < 0.3})),
        "predicates",
        _queue_plugin(rng, features),
        *rng.sample(["nodeorder", "binpack"], rng.randint(0, 2)),
    ]
    if Feature.CARDS in features or Feature.VGPU in features:
        switches = ["GPUSharing", "GPUNumber", "VGPU", *maybe(0.3, "NodeLock")]
        arguments = {f"deviceshare.{each}Enable": True for each in switches}
        second.append(PluginConfig("deviceshare", {}, arguments))
    if Feature.TOPOLOGY in features:
        second.append("network-topology-aware")
    if Feature.NODE_GROUPS in features:
        second.append(PluginConfig("nodegroup", {"Hierarchy": True}, {"strict": False}))
    if Feature.QUOTA in features:
        second += maybe(0.5, "resourcequota")
    tiers = [
        [PluginConfig(each) if isinstance(each, str) else each for each in tier]
        for tier in (first, second)
    ]
    return Config(list(dict.fromkeys(actions)), tiers, holds=rng.random() < 0.6)


def random_state(rng):
    """For half of the seeds, run times that have nothing to do with their work."""
    if rng.random() < 0.5:
        return {}
    runs = {
        f"{mark}namespace/default{name}": [rng.randint(1, most) for _ in range(rng.randint(4, 20))]
        for mark, most in (("", rng.choice([20, 300])), ("%", 100_000))
        for name in ("", "/name/j/w")
    }
    return {"run-times.json": json.dumps({"version": 1, "runs": runs})}


def with_hold_arguments(config, rng):
    return replace(
        config,
        holds_in_order=rng.random() < 0.3,
        hold_slack=rng.choice([0, 0, 60]),
        max_held=rng.choice([None, None, 0.3]),
    )


def _queue_plugin(rng, features):
    if Feature.TREE in features and rng.random() < 0.9:
        levels = {"ancestorReclaimLevel": rng.choice([0, 0, 1])}
        return PluginConfig("capacity", {"Hierarchy": True}, levels)
    return rng.choice(["proportion", "capacity"])
