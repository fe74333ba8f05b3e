"""Measured load, revocable zones and the queue allocation gate, with the action shuffle."""

from dataclasses import replace

from lahar.api import keys
from lahar.api.core import Node
from lahar.api.node_usage import LOAD
from lahar.api.queue_gate import QUEUE_GATE
from lahar.scheduler.framework.config import PluginConfig
from lahar.scheduler.framework.metrics_source import MetricsSource


def with_plugins(config, rng):
    first, second = config.tiers
    windows = {
        "tdm.revocable-zone.night": rng.choice(["23:00-00:01", "00:01-00:02", "00:00-12:00"])
    }
    thresholds = {"thresholds": {"cpu": 30}, "targetThresholds": {"cpu": 70}}
    strategies = [{"name": "lowNodeUtilization", "params": thresholds}]
    plugins = [
        PluginConfig("tdm", {}, windows | {"tdm.evict.period": "20s"}),
        PluginConfig("usage", {"Predicate": rng.random() < 0.7}),
        PluginConfig("rescheduling", {}, {"interval": "15s", "strategies": strategies}),
    ]
    tiers = [first, second + [each for each in plugins if rng.random() < 0.8]]
    return replace(
        config, actions=[*config.actions, "shuffle"], tiers=tiers, metrics=MetricsSource()
    )


def with_marks(manifests, rng):
    """Let some pods into revocable zones, and give some the gate."""
    revocable, gated = rng.random() < 0.6, rng.random() < 0.3
    for pod in (each for manifest in manifests for each in _pods(manifest)):
        marks = {keys.REVOCABLE_ZONE: "*"} if revocable else {}
        if gated and not pod["spec"].get("nodeName") and "schedulingGates" not in pod["spec"]:
            if pod["spec"].get("schedulerName", "volcano") == "volcano":
                marks[QUEUE_GATE] = "true"
                pod["spec"]["schedulingGates"] = [{"name": QUEUE_GATE}]
        metadata = pod.setdefault("metadata", {})
        metadata["annotations"] = metadata.get("annotations", {}) | marks


def set_load(user):
    for entry in user.all(Node):
        load = user.rng.choice([None, "cpu=5,memory=5", "cpu=5,memory=5", "cpu=75", "cpu=95"])
        user.edit(entry, {"metadata": {"annotations": {LOAD: load}}})


def set_zone(user):
    if entry := user.pick(Node):
        zone = user.rng.choice(["night", "night", "unknown", None])
        user.edit(entry, {"metadata": {"labels": {keys.REVOCABLE_ZONE: zone}}})


CHANGES = [set_load, set_load, set_zone]


def _pods(manifest):
    spec = manifest.get("spec", {})
    if manifest["kind"] == "Pod":
        return [manifest]
    return [each["template"] for each in (spec, *spec.get("tasks", ())) if "template" in each]
