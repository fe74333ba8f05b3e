"""Changes that a user could make to a waiting job or its queue, applied to manifests."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec

from lahar.api import batch
from lahar.api.meta import Manifest, Object
from lahar.api.pod import Pod
from lahar.cluster.model.job import Job
from lahar.sim.inputs.files import Input

Path = tuple[str | int, ...]


class Edit(msgspec.Struct, frozen=True):
    """Set one field of one object; the value None removes it."""

    kind: str
    name: str
    path: Path
    value: Any

    @staticmethod
    def of(obj: Object, path: Path, value: object) -> "Edit":
        return Edit(obj.resource.kind, obj.key, path, value)


def edited(objects: Sequence[Input], edits: Sequence[Edit]) -> list[Input]:
    by_object: dict[tuple[str, str], list[Edit]] = {}
    for edit in edits:
        by_object.setdefault((edit.kind, edit.name), []).append(edit)
    result = []
    for each in objects:
        kind = each.kind.resource.kind
        # A batch/v1 Job may have the same kind and name as the Volcano Job that is edited.
        is_native_job = kind == "Job" and each.kind is not batch.Job
        for edit in () if is_native_job else by_object.get((kind, each.ref.key), ()):
            each = replace(each, manifest=_with(each.manifest, edit.path, edit.value))
        result.append(each)
    return result


def resubmitted(objects: Sequence[Input], job: Job) -> list[Input]:
    """As after deleting the job and submitting it again, which makes it the youngest."""
    assert job.group is not None
    parts = [job.group, *(task.pod for task in job.tasks.values())]
    gone = {each.ref[:3] for each in (*parts, job.owner or job.group)}
    again = {job.owner.ref[:3]} if job.owner else gone
    return [
        *(each for each in objects if each.ref[:3] not in gone),
        *(_as_new(each) for each in objects if each.ref[:3] in again),
    ]


def _as_new(each: Input) -> Input:
    manifest = _with(each.manifest, ("metadata", "creationTimestamp"), None)
    manifest = _with(manifest, ("status",), None)
    if each.kind is Pod and manifest["spec"].get("priorityClassName"):
        # The API server fills these in from the class.
        for field in ("priority", "preemptionPolicy"):
            manifest = _with(manifest, ("spec", field), None)
    return replace(each, manifest=manifest)


def _with(data: Any, path: Path, value: object) -> Manifest:
    """A copy with the field set. Only the maps and lists on its path are copied."""
    step, rest = path[0], path[1:]
    copy = data.copy()
    if rest:
        inner = data[step] if isinstance(step, int) else data.get(step) or {}
        copy[step] = _with(inner, rest, value)
    elif value is None:
        copy.pop(step, None)
    else:
        copy[step] = value
    return copy  # type: ignore[no-any-return]
