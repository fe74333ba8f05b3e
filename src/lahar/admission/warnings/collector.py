"""Collects warnings about objects, and keeps those that apply to the cluster."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress

from lahar.admission import fields
from lahar.admission.warnings.field_warning import FieldWarning
from lahar.admission.warnings.metadata import metadata_warnings
from lahar.admission.warnings.parts import is_derived, parts_of
from lahar.admission.warnings.specs import spec_warnings
from lahar.admission.warnings.unsupported import unsupported_warnings
from lahar.api.core import SYSTEM_PRIORITIES, Node, PriorityClass
from lahar.api.errors import InputError
from lahar.api.features import Feature
from lahar.api.meta import Manifest, Object
from lahar.api.quantity import Resources, add, format_amount, parse_resources
from lahar.api.scheduling import ROOT_QUEUE, Queue

Features = Collection[Feature]


class WarningCollector:
    """Warnings about a set of objects. A `place` is an object's name as shown to the user."""

    def __init__(self) -> None:
        self.classes: set[str] = set()
        self.allocatable: dict[str, Resources] = {}
        """By node name."""
        self._queues: dict[str, Queue] = {}
        self._candidates: dict[FieldWarning, dict[str, None]] = defaultdict(dict)
        self._guaranteed: dict[str, str] = {}
        """The place of each queue that was checked and has a guarantee."""

    def check(self, kind: type[Object], manifest: Manifest, place: str = "") -> None:
        """Collect the possible warnings about an object. Raises InputError if it is malformed."""
        obj = fields.read("", manifest, kind)
        self.observe(obj)
        if isinstance(obj, Queue) and obj.spec.guarantee.resource:
            self._guaranteed[obj.key] = place
        for part in () if is_derived(obj) else parts_of(obj, manifest):
            for warning in (
                *unsupported_warnings(part, manifest),
                *metadata_warnings(part),
                *spec_warnings(part),
            ):
                self._candidates[warning][place] = None

    def observe(self, obj: Object) -> None:
        """Note that `obj` exists in the cluster, without checking it."""
        if isinstance(obj, PriorityClass):
            self.classes.add(obj.key)
        elif isinstance(obj, Queue):
            self._queues[obj.key] = obj
        elif isinstance(obj, Node):
            with suppress(InputError):
                self.allocatable[obj.key] = parse_resources(
                    obj.status.allocatable or obj.status.capacity
                )

    @property
    def unseen_classes(self) -> list[str]:
        """The PriorityClasses that the checked objects name, and that were not observed."""
        named = {warning.unless_class for warning in self._candidates}
        return sorted(named - self.classes - {"", *SYSTEM_PRIORITIES})

    @property
    def has_guarantees(self) -> bool:
        return bool(self._guaranteed)

    def warnings(self, features: Features | None, *, all_classes: bool) -> dict[str, list[str]]:
        """Return each warning that applies, with the places that it applies to.

        Those that depend on something unknown are left out: on the configuration if `features` is
        None, on nodes if none was observed, and on PriorityClasses unless `all_classes` were
        observed.
        """
        missing = self.unseen_classes if all_classes else ()
        found: dict[str, list[str]] = {}
        for warning, places in self._candidates.items():
            if (
                warning.unless_class in missing
                if warning.unless_class
                else _applies(warning, features)
            ):
                found.setdefault(warning.message, []).extend(places)
        nested = features is None or Feature.QUEUE_TREE in features
        for message, place in self._excess_guarantees(nested=nested):
            found.setdefault(message, []).append(place)
        return found

    def _excess_guarantees(self, *, nested: bool) -> Iterator[tuple[str, str]]:
        if not (self.allocatable and self._guaranteed):
            return
        size: Resources = {}
        for each in self.allocatable.values():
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


def _applies(warning: FieldWarning, features: Features | None) -> bool:
    if not warning.unless:
        return True
    if features is None or (warning.only_with and warning.only_with not in features):
        return False
    return not any(feature in features for feature in warning.unless)


def _guarantee(queue: Queue) -> Resources:
    try:
        return parse_resources(queue.spec.guarantee.resource)
    except InputError:
        return {}
