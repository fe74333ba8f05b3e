"""Asks `lahar explain` about manifests, in this process."""

import json

import msgspec

from lahar.sim.explain.explanation import explain
from lahar.sim.inputs.files import Setting
from tests.builders import config, inputs_of, plugin

PREEMPT = config(
    "enqueue, allocate, preempt",
    ["priority", plugin("gang", enablePreemptable=False), "conformance"],
    "predicates proportion nodeorder",
)
GANG_BREAKING = config(
    "enqueue, allocate, gangpreempt", "priority gang conformance", "predicates proportion nodeorder"
)


def explained(name, *objects, config=None, **options):
    """The JSON that the command prints."""
    setting = config and Setting(config, "config")
    result = explain(inputs_of(*objects), setting, name, **options)
    return json.loads(msgspec.json.encode(result))


def about(name, *objects, **options):
    (job,) = explained(name, *objects, **options)["jobs"].values()
    return job


def save(path, *objects):
    path.write_text(json.dumps(objects))
    return path
