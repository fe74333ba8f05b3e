"""Gathers the doubts about some objects, and settles them against what the cluster has."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress

from lahar.admission import fields
from lahar.admission.warnings.doubt import Doubt
from lahar.admission.warnings.marks import mark_doubts
from lahar.admission.warnings.parts import is_derived, parts_of
from lahar.admission.warnings.specs import spec_doubts
from lahar.admission.warnings.support import support_doubts
from lahar.api.core import SYSTEM_PRIORITIES, Node, PriorityClass
from lahar.api.errors import InputError
from lahar.api.features import Feature
from lahar.api.meta import Manifest, Object
from lahar.api.quantity import Resources, add, format_amount, parse_resources
from lahar.api.scheduling import ROOT_QUEUE, Queue

Features = Collection[Feature]


class Survey:
    """A `place` is how the caller names an object to the user."""

    def __init__(self) -> None:
        self.classes: set[str] = set()
        self.sizes: dict[str, Resources] = {}
        """By node."""
        self._queues: dict[str, Queue] = {}
        self._doubts: dict[Doubt, dict[str, None]] = defaultdict(dict)
        self._guaranteed: dict[str, str] = {}
        """The place of each queue that was judged and has a guarantee."""

    def judge(self, kind: type[Object], manifest: Manifest, place: str = "") -> None:
        """Raises InputError if the object is malformed."""
        obj = fields.read("", manifest, kind)
        self.notice(obj)
        if isinstance(obj, Queue) and obj.spec.guarantee.resource:
            self._guaranteed[obj.key] = place
        for part in () if is_derived(obj) else parts_of(obj, manifest):
            for doubt in (*support_doubts(part, manifest), *mark_doubts(part), *spec_doubts(part)):
                self._doubts[doubt][place] = None

    def notice(self, obj: Object) -> None:
        """Take `obj` as part of the cluster, without judging it."""
        if isinstance(obj, PriorityClass):
            self.classes.add(obj.key)
        elif isinstance(obj, Queue):
            self._queues[obj.key] = obj
        elif isinstance(obj, Node):
            with suppress(InputError):
                self.sizes[obj.key] = parse_resources(obj.status.allocatable or obj.status.capacity)

    @property
    def unseen_classes(self) -> list[str]:
        """The PriorityClasses that are named, and have not been noticed."""
        named = {doubt.unless_class for doubt in self._doubts}
        return sorted(named - self.classes - {"", *SYSTEM_PRIORITIES})

    @property
    def has_guarantees(self) -> bool:
        return bool(self._guaranteed)

    def warnings(self, features: Features | None, *, all_classes: bool) -> dict[str, list[str]]:
        """The places of each message. What is not known gives no warning: the `features`, the
        nodes if none was noticed, and which classes are missing unless `all_classes` were."""
        missing = self.unseen_classes if all_classes else ()
        found: dict[str, list[str]] = {}
        for doubt, places in self._doubts.items():
            if doubt.unless_class in missing if doubt.unless_class else _stands(doubt, features):
                found.setdefault(doubt.message, []).extend(places)
        nested = features is None or Feature.QUEUE_TREE in features
        for message, place in self._excess_guarantees(nested=nested):
            found.setdefault(message, []).append(place)
        return found

    def _excess_guarantees(self, *, nested: bool) -> Iterator[tuple[str, str]]:
        if not (self.sizes and self._guaranteed):
            return
        size: Resources = {}
        for each in self.sizes.values():
            add(size, each)
        guarantees = {name: _guarantee(queue) for name, queue in self._queues.items()}
        total: Resources = {}
        for name, queue in self._queues.items():
            # In a tree, a parent's guarantee includes its children's.
            below = nested and queue.spec.parent not in ("", ROOT_QUEUE)
            if name != ROOT_QUEUE and not (below and queue.spec.parent in guarantees):
                add(total, guarantees[name])
        for name, place in self._guaranteed.items():
            for resource, own in guarantees[name].items():
                wanted, there = max(own, total.get(resource, 0)), size.get(resource, 0)
                if own and wanted > there:
                    promised, present = (format_amount(resource, n) for n in (wanted, there))
                    message = (
                        f"spec.guarantee: the queues are guaranteed {promised} {resource} in all, "
                        f"and the nodes have {present}"
                    )
                    yield message, place


def _stands(doubt: Doubt, features: Features | None) -> bool:
    if not doubt.unless:
        return True
    if features is None or (doubt.only_with and doubt.only_with not in features):
        return False
    return not any(feature in features for feature in doubt.unless)


def _guarantee(queue: Queue) -> Resources:
    try:
        return parse_resources(queue.spec.guarantee.resource)
    except InputError:
        return {}
