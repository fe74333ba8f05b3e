"""Validates a Reservation, alone and against the others."""

import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from lahar.admission import fields
from lahar.admission.fields import deny, quoted
from lahar.api.core import Node
from lahar.api.errors import InputError
from lahar.api.meta import timestamp
from lahar.api.quantity import DEVICE_CLASS, Resources, parse_resources
from lahar.api.reservation import START_TOLERANCE, Reservation, Terms, take_nodes, terms_of
from lahar.api.scheduling import DEFAULT_QUEUE, ROOT_QUEUE, Queues
from lahar.api.selectors import matches


def check_spec(reservation: Reservation, queues: Queues) -> None:
    spec = reservation.spec
    terms_of(reservation)
    if spec.node_selector:
        fields.labels("spec.nodeSelector.matchLabels", spec.node_selector.match_labels)
    for name in spec.queues:
        if name not in queues and name not in (DEFAULT_QUEUE, ROOT_QUEUE):
            deny("spec.queues", f"queue {quoted(name)} does not exist")


def check_against_cluster(
    new: Reservation,
    old: Reservation | None,
    others: Iterable[Reservation],
    nodes: Collection[Node],
    now: float,
) -> None:
    """Deny a start in the past, and a reservation that cannot have its nodes."""
    if old is not None and old.spec == new.spec:
        return
    terms = terms_of(new)
    if (old is None or old.spec.start != new.spec.start) and terms.start < now - START_TOLERANCE:
        deny("spec.start", f"{timestamp(terms.start)} is in the past; it is {timestamp(int(now))}")
    rivals = {
        name: each
        for name, each in _valid(others)
        if name != new.key and each.overlaps(terms) and each.end > now
    }
    # Nodes do not list their devices, so only the scheduler can tell whether there are enough.
    named = (name for each in (terms, *rivals.values()) for name in each.resources)
    devices = {name: sys.maxsize for name in named if DEVICE_CLASS in name}
    sizes = {node.key: _size(node) | devices for node in nodes}
    selected = {
        name: [node.key for node in nodes if matches(each.selector, node.metadata.labels)]
        for name, each in (*rivals.items(), (new.key, terms))
    }
    own = set(selected[new.key])
    if own and (lacking := take_nodes(terms.resources, ((n, sizes[n]) for n in own))[1]):
        deny("spec.resources", f"the selected nodes lack {lacking} of it")
    for name, other in rivals.items():
        shared = own.intersection(selected[name])
        if not (terms.resources or other.resources) and (
            shared or other.selector == terms.selector
        ):
            on = f", on node {min(shared)}{' and others' * (len(shared) > 1)}" if shared else ""
            deny("spec", f"it overlaps reservation {quoted(name)}{on}, {_when(terms, other)}")
    short = _short(rivals | {new.key: terms}, selected, sizes) - _short(rivals, selected, sizes)
    if near := [name for name in rivals if short and own.intersection(selected[name])]:
        name = next((each for each in near if each in short), near[0])
        problem = f"it overlaps reservation {quoted(name)} {_when(terms, rivals[name])}"
        deny("spec", f"{problem}, and there are not enough nodes for both")


def _short(
    reservations: dict[str, Terms], selected: dict[str, list[str]], sizes: dict[str, Resources]
) -> set[str]:
    """Those that lack resources, if the ones with the least choice of nodes choose first."""
    taken: dict[str, list[str]] = {}
    short = set()
    for name in sorted(
        reservations, key=lambda n: (bool(reservations[n].resources), len(selected[n]))
    ):
        terms = reservations[name]
        gone = {n for other in taken if reservations[other].overlaps(terms) for n in taken[other]}
        taken[name] = [node for node in selected[name] if node not in gone]
        if terms.resources:
            taken[name], lacking = take_nodes(terms.resources, ((n, sizes[n]) for n in taken[name]))
            short |= {name} if lacking else set()
    return short


def _valid(reservations: Iterable[Reservation]) -> Iterator[tuple[str, Terms]]:
    for each in reservations:
        with suppress(InputError):
            yield each.key, terms_of(each)


def _size(node: Node) -> Resources:
    try:
        return parse_resources(node.status.allocatable or node.status.capacity)
    except InputError:
        return {}


def _when(one: Terms, other: Terms) -> str:
    return f"from {timestamp(max(one.start, other.start))} to {timestamp(min(one.end, other.end))}"
