"""Lays manifests over an input, as one side of a comparison does."""

import dataclasses
from collections.abc import Iterator, Sequence

from lahar.api.errors import InputError
from lahar.api.meta import Manifest, Ref
from lahar.sim.apiserver.server import from_cluster
from lahar.sim.inputs.files import Input, Inputs, Setting


def overlaid(common: Inputs, side: Inputs) -> Inputs:
    """Return `common` with the objects of `side`. Neither is changed.

    From its own time on, an object takes the place of every version of the same kind and name.
    It is not applied as an update, because admission would then judge each state on the way: two
    queues could not trade a guarantee unless the giver came first.
    """
    removals = {each.ref: each for each in side.objects if each.delete_at == 0}
    added = [each for each in side.objects if each.ref not in removals]
    versions: dict[Ref, list[Input]] = {}
    for each in added:
        if each.ref.name:
            versions.setdefault(each.ref, []).append(each)
    since = {ref: min(each.submit_at for each in own) for ref, own in versions.items()}
    objects, warnings = [], common.warnings + side.warnings
    for each in common.objects:
        if each.ref in removals:
            # What runs on a snapshot's node, or belongs to its Job, must go with it.
            if from_cluster(each.manifest) and not each.submit_at:
                objects.append(dataclasses.replace(each, delete_at=0.0))
        elif each.ref not in since or each.submit_at < since[each.ref]:
            objects.append(each)
        elif replacements := versions.pop(each.ref, None):
            objects += replacements
            warnings += _omissions(each, replacements[0])
    objects += (each for each in added if not each.ref.name or each.ref in versions)
    known = {each.ref for each in common.objects}
    for ref, each in removals.items():
        if ref not in known:
            raise InputError(f"{each.place}: it is to be removed, but is not in the input")
    return Inputs(
        objects,
        _settings(common.scheduler_confs, side.scheduler_confs),
        _settings(common.controller_confs, side.controller_confs),
        _warnings=warnings,
    )


def _settings(common: Sequence[Setting], side: Sequence[Setting]) -> list[Setting]:
    return [*(each for each in common if all(each.at < own.at for own in side)), *side]


def _omissions(old: Input, new: Input) -> list[str]:
    """Someone who writes only the field to change may not expect to lose the others."""
    kept = set(_fields(new.manifest))
    lost = [path for path in _fields(old.manifest) if path not in kept]
    if not lost:
        return []
    return [f"{new.place}: replaces the whole object, which loses {', '.join(lost[:10])}"]


def _fields(manifest: Manifest) -> Iterator[str]:
    for path, fields in (
        ("spec", manifest.get("spec")),
        ("metadata.labels", manifest["metadata"].get("labels")),
        ("status.allocatable", manifest.get("status", {}).get("allocatable")),
    ):
        yield from (f"{path}.{name}" for name in fields or ())
