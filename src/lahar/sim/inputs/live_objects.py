"""Turns the objects that a watch has shown into the input of a simulation."""

from collections.abc import Collection, Iterable
from typing import Any

import msgspec

from lahar.api import core
from lahar.api.kinds import find_kind
from lahar.api.meta import Manifest, Object, seconds
from lahar.api.pod import Pod
from lahar.scheduler.views.inspection import STUCK_AFTER
from lahar.sim.apiserver.defaults import DEFAULT_SCHEDULER
from lahar.sim.apiserver.patches import merged
from lahar.sim.inputs import script
from lahar.sim.inputs.fields import BatchJobStatus, WorkloadSpec
from lahar.sim.inputs.files import Input, Inputs


class _Workload(Object, frozen=True):
    """A workload with its pod template, from which an evicted pod is replaced."""

    spec: WorkloadSpec = WorkloadSpec()


class _ReplicaSet(_Workload, frozen=True):
    resource = core.ReplicaSet.resource


class _StatefulSet(_Workload, frozen=True):
    resource = core.StatefulSet.resource


class _BatchJob(_Workload, frozen=True):
    resource = core.BatchJob.resource
    status: BatchJobStatus = BatchJobStatus()


KINDS_WITH_TEMPLATES: dict[type[Object], type[Object]] = {
    core.ReplicaSet: _ReplicaSet,
    core.StatefulSet: _StatefulSet,
    core.BatchJob: _BatchJob,
}
"""The types to watch in place of the usual ones."""

_SCRIPT = frozenset(
    {"command", "args", script.RUN_FOR, script.EXIT_CODE, script.EXIT_CODE_ON_TERM}
    | {script.EVICT_AFTER, script.KUBELET, script.PROVISION_TIME}
)


def inputs_from(objects: Iterable[Object], scheduler_names: Collection[str], now: float) -> Inputs:
    """Return `objects` as inputs. No pod exits by itself, as nothing says when a real one will."""
    inputs = Inputs()
    for obj in objects:
        if isinstance(obj, _Workload):
            if obj.spec.template.get("spec", {}).get("schedulerName") not in scheduler_names:
                continue
        api_version, name = obj.resource[:2]
        kind = find_kind(api_version, name)
        assert kind is not None
        manifest = {"apiVersion": api_version, "kind": name} | msgspec.to_builtins(obj)
        if kind in (Pod, core.Node):  # they are many, and their types declare no command
            manifest["metadata"] = _without_script(manifest["metadata"])
        else:
            manifest = _without_script(manifest)
        if kind is Pod and seconds(obj.metadata.deletion_timestamp, now) + STUCK_AFTER < now:
            manifest = _as_foreign_pod(manifest)
        inputs.objects.append(Input(kind, manifest, "the cluster"))
    return inputs


def _without_script(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _without_script(value) for key, value in data.items() if key not in _SCRIPT}
    return [_without_script(each) for each in data] if isinstance(data, list | tuple) else data


def _as_foreign_pod(pod: Manifest) -> Manifest:
    """Make a pod that is stuck terminating another scheduler's, so that it keeps its room."""
    meta = {"deletionTimestamp": None, "ownerReferences": None}
    return merged(pod, {"metadata": meta, "spec": {"schedulerName": DEFAULT_SCHEDULER}})
