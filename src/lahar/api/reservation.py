"""Reservation, which keeps nodes for some queues, or for maintenance, during a window of time."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from lahar.api.duration import parse_duration
from lahar.api.errors import InputError, at
from lahar.api.meta import LATEST, Model, Object, Resource
from lahar.api.quantity import Quantity, Resources, format_amount, parse_resources
from lahar.api.selectors import LabelSelector, Selector

DEFAULT_NOTICE = "24h"
START_TOLERANCE = 60.0
"""How far in the past a new reservation may start, so that "now" survives the way here."""


class ReservationSpec(Model, frozen=True):
    start: datetime | None = None
    duration: str = ""
    node_selector: LabelSelector | None = None
    resources: dict[str, Quantity] = {}
    queues: tuple[str, ...] = ()
    notice: str = DEFAULT_NOTICE
    evict: bool = False


class ReservationStatus(Model, frozen=True):
    phase: str = ""
    """Pending, Active, Expired or Invalid."""
    message: str = ""
    node_count: int = 0
    nodes: tuple[str, ...] = ()
    late_job_count: int = 0
    late_jobs: tuple[str, ...] = ()
    """The jobs on those nodes that will not end by the start, as `namespace/name`."""


class Reservation(Object, frozen=True):
    resource = Resource("lahar.dev/v1alpha1", "Reservation", "reservations", namespaced=False)
    spec: ReservationSpec = ReservationSpec()
    status: ReservationStatus = ReservationStatus()


@dataclass(frozen=True, slots=True)
class Terms:
    """A Reservation's spec, parsed. Times are Unix seconds."""

    notice: float
    """When the notice begins."""
    start: float
    end: float
    selector: Selector
    resources: Resources
    """Empty if it takes all the selected nodes."""
    queues: frozenset[str]
    evict: bool

    def overlaps(self, other: "Terms") -> bool:
        return self.start < other.end and other.start < self.end


def terms_of(reservation: Reservation) -> Terms:
    """Raises InputError."""
    spec = reservation.spec
    if spec.start is None or spec.start.tzinfo is None:
        raise InputError("spec.start: expected a time with a zone, such as 2027-01-07T09:00:00Z")
    start = spec.start.timestamp()
    with at("spec.duration"):
        if not (duration := parse_duration(spec.duration)):
            raise InputError("must be longer than 0")
    with at("spec.notice"):
        notice = parse_duration(spec.notice or DEFAULT_NOTICE)
    with at("spec.nodeSelector"):
        selector = spec.node_selector.compile() if spec.node_selector else ()
    with at("spec.resources"):
        resources = parse_resources(spec.resources)
        if nothing := [name for name, amount in resources.items() if not amount]:
            raise InputError(f"{nothing[0]} is 0; to take all selected nodes, give no resources")
    end = min(start + duration, LATEST)
    return Terms(
        start - notice, start, end, selector, resources, frozenset(spec.queues), spec.evict
    )


def take_nodes(wanted: Resources, sizes: Iterable[tuple[str, Resources]]) -> tuple[list[str], str]:
    """The first nodes of `sizes` that give `wanted`, and in words what they still lack."""
    lacking, taken = dict(wanted), []
    for node, size in sizes:
        if not lacking:
            break
        if any(map(size.get, lacking)):
            taken.append(node)
            left = ((name, amount - size.get(name, 0)) for name, amount in lacking.items())
            lacking = {name: amount for name, amount in left if amount > 0}
    return taken, ", ".join(f"{format_amount(name, n)} {name}" for name, n in lacking.items())
