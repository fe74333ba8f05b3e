"""The snapshot format: a cluster as plain manifests, with only the fields that Lahar reads.

Fields are kept by an allowlist, which is the types of `lahar.api`. So a field that may hold a
secret is left out without anyone having to think of it.
"""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from msgspec import inspect

from lahar.api import keys
from lahar.api.batch import JobSpec, JobVolume
from lahar.api.documents import format_yaml, parse_config_file
from lahar.api.errors import InputError
from lahar.api.meta import Manifest, Object, ObjectMeta, timestamp
from lahar.api.pod import Container, Pod, PodTemplate
from lahar.api.storage import ClaimSpec
from lahar.scheduler.saved_state import STATE_KEYS
from lahar.sim.apiserver.defaults import DEFAULT_SCHEDULER
from lahar.sim.inputs.fields import RETYPED
from lahar.sim.inputs.script import DELETE_AT, RUN_FOR, SUBMIT_AT, script_of

FORMAT = "lahar.dev/snapshot-format"
VERSION = 1

_KEPT_ANNOTATIONS = re.compile(
    r"([a-z0-9.-]+\.)?(volcano\.sh|lahar\.dev)/.*"
    r"|(volume|pv|storageclass|storage)\.((alpha|beta)\.)?kubernetes\.io/.*"
    r"|hami\.io/(node-register-.*|.*-devices-allocated|mutex\.lock)"
    r"|hami-vnpu-core|huawei\.com/vnpu-mode"
    r"|batch\.kubernetes\.io/job-completion-index"
    rf"|nvidia\.com/(no)?use-gputype|sla-waiting-time|{re.escape(keys.GROUP_NAME)}"
)


_UNTYPED: dict[type, dict[str, Any]] = RETYPED | {
    Container: {},  # the simulator reads its command, which a snapshot must not have
    JobVolume: {"volumeClaim": ClaimSpec},
}
"""The types of the fields that `lahar.api` leaves as plain data. Other such fields are emptied."""


def header(now: float, scheduler_conf: str, state: dict[str, str] | None = None) -> Manifest:
    """A snapshot's first object: its format and time, and the scheduler's configuration and saved
    state."""
    metadata = {
        "name": "lahar-snapshot",
        "namespace": "default",
        "creationTimestamp": timestamp(int(now)),
        "annotations": {FORMAT: str(VERSION)},
    }
    data = {"volcano-scheduler.conf": _without_credentials(scheduler_conf)}
    data |= {key: state[key] for key in STATE_KEYS if state and key in state}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def check_format(manifest: Manifest) -> None:
    """Refuse the header of a snapshot that a later Lahar wrote."""
    metadata = manifest.get("metadata")
    annotations = metadata.get("annotations") if isinstance(metadata, dict) else None
    if isinstance(annotations, dict) and FORMAT in annotations:
        if (version := str(annotations[FORMAT])[:20]) not in map(str, range(1, VERSION + 1)):
            raise InputError(
                f"this snapshot has format {version}, and this Lahar reads formats up to "
                f"{VERSION}; upgrade Lahar to read it"
            )


def redact(kind: type[Object], manifest: Manifest) -> Manifest:
    """Return the manifest with only the fields that a snapshot keeps."""
    head = {"apiVersion": kind.resource.api_version, "kind": kind.resource.kind}
    return head | _struct(kind, manifest)


def batch_workloads(pods: Iterable[Manifest], workloads: Iterable[Manifest]) -> list[Manifest]:
    """Return the workloads that own a pod of any scheduler but the default one."""
    owners = {
        owner["uid"]
        for pod in pods
        if pod.get("spec", {}).get("schedulerName", DEFAULT_SCHEDULER) != DEFAULT_SCHEDULER
        for owner in pod["metadata"].get("ownerReferences", ())
    }
    return [each for each in workloads if each["metadata"]["uid"] in owners]


def _struct(model: type, data: Manifest) -> Manifest:
    kept = {
        name: _value(shape, data[name])
        for name, shape in _fields(model).items()
        if data.get(name) is not None
    }
    if model is ObjectMeta and "annotations" in kept:
        kept["annotations"] = {
            key: value
            for key, value in kept["annotations"].items()
            if _KEPT_ANNOTATIONS.fullmatch(key) and key not in (SUBMIT_AT, DELETE_AT)
        }
    elif model in (Pod, PodTemplate):
        _keep_run_time(data, kept)
    return kept


def _value(shape: inspect.Type, data: Any) -> Any:
    match shape, data:
        case inspect.UnionType(types), _:
            return _value(types[0], data)
        case inspect.StructType(model), dict():
            return _struct(model, data)
        case inspect.VarTupleType(item) | inspect.ListType(item), list():
            return [_value(item, each) for each in data]
        case inspect.DictType(_, inspect.AnyType()), _:
            return {}
        case inspect.DictType(_, value), dict():
            return {key: _value(value, each) for key, each in data.items()}
    return None if isinstance(data, dict | list) else data


@cache
def _fields(model: type) -> dict[str, inspect.Type]:
    info = inspect.type_info(model)
    assert isinstance(info, inspect.StructType)
    fields = {each.encode_name: each.type for each in info.fields}
    fields |= {name: inspect.type_info(held) for name, held in _UNTYPED.get(model, {}).items()}
    # Messages may quote anything. A Job's plugins take ssh keys, and play no part in scheduling.
    for name in ("message", *(["plugins"] if model is JobSpec else [])):
        fields.pop(name, None)
    return fields


def _keep_run_time(pod: Manifest, kept: Manifest) -> None:
    """Replace a command such as `sleep 60`, which is dropped, with a run-for annotation."""
    with suppress(InputError, TypeError, AttributeError):
        if (seconds := script_of(pod).seconds) < math.inf:
            annotations = kept.setdefault("metadata", {}).setdefault("annotations", {})
            annotations.setdefault(RUN_FOR, f"{seconds:.3f}s")


def _without_credentials(text: str) -> str:
    """Drop the `metrics` section and the extender's arguments, which may hold passwords."""
    try:
        document = parse_config_file(text)
    except InputError:
        raise InputError("the scheduler's configuration is not valid YAML") from None
    if isinstance(document, dict):
        document.pop("metrics", None)
        for plugin in _plugins(document):
            if plugin.get("name") == "extender":
                plugin.pop("arguments", None)
    return format_yaml(document)


def _plugins(document: Manifest) -> Iterator[Manifest]:
    with suppress(TypeError, AttributeError):  # reading the snapshot names what is malformed
        for tier in document.get("tiers") or ():
            yield from (each for each in tier.get("plugins") or () if isinstance(each, dict))
