"""Validates Queues and their hierarchy, and that a queue can take new jobs."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from lahar.admission import fields
from lahar.admission.fields import deny, quoted
from lahar.admission.queue_rules import check_annotations
from lahar.api.errors import InputError
from lahar.api.meta import Manifest
from lahar.api.quantity import Resources, add, format_amount
from lahar.api.scheduling import DEFAULT_QUEUE, ROOT_QUEUE, Queue, Queues

_HIERARCHY = "volcano.sh/hierarchy"
_WEIGHTS = "volcano.sh/hierarchy-weights"


class Quota(NamedTuple):
    guarantee: Resources
    deserved: Resources
    capability: Resources


def default_queue(manifest: Manifest) -> Manifest:
    spec = {"reclaimable": True} | (manifest.get("spec") or {})
    metadata = manifest.get("metadata") or {}
    annotations = metadata.get("annotations") or {}
    path, weights = annotations.get(_HIERARCHY), annotations.get(_WEIGHTS)
    if path and weights and path.partition("/")[0] != ROOT_QUEUE:
        rooted = {_HIERARCHY: f"{ROOT_QUEUE}/{path}", _WEIGHTS: f"1/{weights}"}
        metadata = metadata | {"annotations": annotations | rooted}
    return manifest | {"metadata": metadata, "spec": spec | {"weight": spec.get("weight") or 1}}


def check_open(path: str, name: str, queues: Queues) -> None:
    queue = queues.get(name)
    if queue is None and name not in (DEFAULT_QUEUE, ROOT_QUEUE):
        deny(path, f"queue {quoted(name)} does not exist")
    # A queue made a moment ago has no state yet, and is about to be opened.
    if queue is not None and queue.status.state not in ("", "Open"):
        deny(path, f"queue {quoted(name)} is {queue.status.state}; only an Open queue takes work")


def check_leaf(path: str, name: str, queues: Queues) -> None:
    if name == ROOT_QUEUE:
        deny(path, "the root queue takes no jobs; name a queue without children")
    if children := _children(name, queues):
        deny(path, f"queue {quoted(name)} has children ({_names(children)}); only they take jobs")


def check_deletion(name: str, queues: Queues, *, only_idle: bool) -> None:
    if name in (DEFAULT_QUEUE, ROOT_QUEUE):
        raise InputError(f"queue {quoted(name)} cannot be deleted")
    if children := _children(name, queues):
        raise InputError(
            f"queue {quoted(name)} has children ({_names(children)}); delete them first"
        )
    if only_idle and name in queues and _is_busy(queues[name]):
        raise InputError(f"queue {quoted(name)} still has pods")


def check_queue(
    queue: Queue, old: Queue | None, queues: Queues, *, max_depth: int, protect_root: bool
) -> None:
    """Validate a new or updated queue.

    An update is checked only on what it changes, so a queue that predates a rule stays editable.
    """
    name, spec = queue.metadata.name, queue.spec
    fields.within("spec.weight", spec.weight, 1, 65535)
    fields.within("spec.priority", spec.priority)
    fields.one_of("spec.dequeueStrategy", spec.dequeue_strategy, ("traverse", "fifo"))
    fields.one_of("status.state", queue.status.state, ("", "Open", "Closing", "Closed", "Unknown"))
    if old is None or _hierarchy(old) != _hierarchy(queue):
        _check_hierarchy(queue, queues)
    check_annotations(queue, old)
    quota = _quota(queue)
    resized = old is None or _quota(old) != quota
    moved = old is None or _parent(old) != _parent(queue)
    if resized:
        if name == ROOT_QUEUE and old is not None and protect_root:
            deny("spec", "the root queue's capability, deserved and guarantee cannot be changed")
        _check_quota(quota)
    if name == ROOT_QUEUE:
        if spec.parent:
            deny("spec.parent", "the root queue has no parent")
    elif moved or resized:
        tree = _Tree({**queues, name: queue})
        if moved:
            _check_position(queue, tree, max_depth)
        _check_against_tree(queue, tree)


class _Tree:
    """The queues as they would be after the change. Walks end even if parents form a loop."""

    def __init__(self, queues: Queues) -> None:
        self.queues = queues
        self.children: dict[str, list[Queue]] = {}
        for queue in queues.values():
            self.children.setdefault(_parent(queue), []).append(queue)

    def ancestors(self, queue: Queue) -> Iterator[Queue]:
        """Yield the queue's ancestors, nearest first, without the root."""
        seen = {ROOT_QUEUE}
        while (name := _parent(queue)) in self.queues and name not in seen:
            seen.add(name)
            queue = self.queues[name]
            yield queue

    def descendant_levels(self, queue: Queue) -> Iterator[list[Queue]]:
        level = [queue]
        while level := [
            child
            for each in level
            for child in self.children.get(each.metadata.name, ())
            if child is not queue
        ]:
            yield level


def _check_quota(quota: Quota) -> None:
    for name, value in quota.guarantee.items():
        if value > quota.deserved.get(name, 0):
            deny("spec.deserved", f"must be at least the guarantee of {_show(name, value)}")
    for name, value in quota.deserved.items():
        if value > quota.capability.get(name, value):
            limit = format_amount(name, quota.capability[name])
            deny("spec.deserved", f"{_show(name, value)} is above the capability of {limit}")


def _check_position(queue: Queue, tree: _Tree, max_depth: int) -> None:
    parent = _parent(queue)
    if parent not in tree.queues and parent not in (ROOT_QUEUE, DEFAULT_QUEUE):
        deny("spec.parent", f"queue {quoted(parent)} does not exist")
    above = list(tree.ancestors(queue))
    if any(each is queue for each in above):
        deny("spec.parent", f"{quoted(parent)} would make the queue its own ancestor")
    depth = len(above) + 1 + sum(1 for _ in tree.descendant_levels(queue))
    if depth > max_depth:
        deny("spec.parent", f"the tree would be {depth} queues deep, and the limit is {max_depth}")
    if above and len(tree.children[parent]) == 1 and _is_busy(above[0]):
        deny("spec.parent", f"queue {quoted(parent)} has pods, so it cannot become a parent yet")


def _check_against_tree(queue: Queue, tree: _Tree) -> None:
    above = list(tree.ancestors(queue))
    family = [queue, *(each for level in tree.descendant_levels(queue) for each in level)]
    for ancestor in above:
        _check_capabilities(ancestor, family)
    _check_capabilities(queue, family[1:])
    for parent in (*above[:1], queue):
        _check_shares(parent, tree.children.get(parent.metadata.name, []))


def _check_capabilities(ancestor: Queue, descendants: list[Queue]) -> None:
    ceiling = _quota(ancestor).capability
    for descendant in descendants:
        for name, value in _quota(descendant).capability.items():
            if value > (ceiling.get(name) or value):
                deny(
                    "spec.capability",
                    f"{_show(name, value)} in queue {quoted(descendant.metadata.name)} is above "
                    f"{format_amount(name, ceiling[name])} in its ancestor "
                    f"{quoted(ancestor.metadata.name)}",
                )


def _check_shares(parent: Queue, children: list[Queue]) -> None:
    for field in ("guarantee", "deserved"):
        total: Resources = {}
        for child in children:
            add(total, getattr(_quota(child), field))
        own: Resources = getattr(_quota(parent), field)
        for name, value in total.items():
            if value > own.get(name, 0):
                deny(
                    f"spec.{field}",
                    f"the children of queue {quoted(parent.metadata.name)} would have "
                    f"{_show(name, value)} in all, above its own "
                    f"{format_amount(name, own.get(name, 0))}",
                )


def _check_hierarchy(queue: Queue, queues: Queues) -> None:
    path, weights = _hierarchy(queue)
    if not path and not weights:
        return
    place = f"metadata.annotations[{_WEIGHTS}]"
    if not (path and weights) or path.count("/") != weights.count("/"):
        deny(place, f"{quoted(weights)} needs one weight for each level of {quoted(path)}")
    for weight in weights.split("/"):
        if not _is_positive(weight):
            deny(place, f"{quoted(weight)} is not a number above 0")
    for name, other in queues.items():
        if name != queue.metadata.name and _hierarchy(other)[0].startswith(f"{path}/"):
            deny(
                f"metadata.annotations[{_HIERARCHY}]",
                f"{quoted(path)} lies above queue {quoted(name)}, and only leaves can be queues",
            )


def _is_positive(text: str) -> bool:
    try:
        return 0 < float(text) < math.inf
    except ValueError:
        return False


def _hierarchy(queue: Queue) -> tuple[str, str]:
    annotations = queue.metadata.annotations
    return annotations.get(_HIERARCHY, ""), annotations.get(_WEIGHTS, "")


def _quota(queue: Queue) -> Quota:
    spec = queue.spec
    return Quota(
        fields.resources("spec.guarantee.resource", spec.guarantee.resource),
        fields.resources("spec.deserved", spec.deserved),
        fields.resources("spec.capability", spec.capability),
    )


def _parent(queue: Queue) -> str:
    return "" if queue.metadata.name == ROOT_QUEUE else queue.spec.parent or ROOT_QUEUE


def _children(name: str, queues: Queues) -> list[str]:
    return [child for child, queue in queues.items() if queue.spec.parent == name]


def _is_busy(queue: Queue) -> bool:
    return any(fields.resources("status.allocated", queue.status.allocated).values())


def _names(names: list[str]) -> str:
    return ", ".join(sorted(names)[:5]) + (", ..." if len(names) > 5 else "")


def _show(resource: str, value: int) -> str:
    return f"{format_amount(resource, value)} {resource}"
