"""Puts a pod's claims and one node's devices into the solver's terms, and reads its answer."""

from collections.abc import Hashable, Sequence

from lahar.api.device_selectors import selects
from lahar.api.devices import MOST_DEVICES, DeviceConstraint, ExactRequest, qualified
from lahar.api.errors import InputError
from lahar.api.taints import tolerates
from lahar.scheduler.allocators.devices.allocation import Allocation, Result, nodes_reaching
from lahar.scheduler.allocators.devices.catalog import NodeDevices
from lahar.scheduler.allocators.devices.pools import (
    CounterId,
    Device,
    DeviceId,
    PoolId,
    consumption,
    nanos,
)
from lahar.scheduler.allocators.devices.requests import ClaimSpec
from lahar.scheduler.allocators.devices.solver import (
    Alternative,
    Choice,
    Constraint,
    Draws,
    Problem,
    State,
)
from lahar.scheduler.allocators.devices.usage import FREE, Usage


class NodeProblem:
    __slots__ = ("_amounts", "_node", "_specs", "devices", "hindrance", "problem")

    def __init__(self, specs: Sequence[ClaimSpec], charged: int, node: NodeDevices) -> None:
        """A queue is charged for the first `charged` claims."""
        self.hindrance = ""
        """What may keep the node from serving the claims, although it has devices of the class."""
        self._specs = specs
        self._node = node
        self._amounts: dict[tuple[PoolId, CounterId] | tuple[DeviceId, str], int] = {}
        """The counters and the capacities of shared devices, each with its index."""
        indexes: dict[DeviceId, tuple[int, Device]] = {}
        constraints: list[DeviceConstraint] = []
        requests = []
        for claim, spec in enumerate(specs):
            own = list(enumerate(spec.devices.constraints, len(constraints)))
            constraints += spec.devices.constraints
            for request in spec.devices.requests:
                alternatives = []
                for name, each in request.alternatives.items():
                    names = {name, request.name}
                    rules = (n for n, c in own if not c.requests or names.intersection(c.requests))
                    count, found = self._candidates(each)
                    candidates = tuple(
                        (indexes.setdefault(device.id, (len(indexes), device))[0], share)
                        for device, share in found
                    )
                    charge = tuple(spec.charges[name].items()) if claim < charged else ()
                    alternatives.append(
                        Alternative(count, candidates, tuple(rules), each.admin_access, charge)
                    )
                requests.append((claim, tuple(alternatives)))
        self.devices = [device for _, device in indexes.values()]
        counters = tuple(
            tuple((self._index((device.id[:2], name)), n) for name, n in device.counters)
            for device in self.devices
        )
        self.problem = Problem(tuple(requests), tuple(map(self._constraint, constraints)), counters)

    def state(self, *usages: Usage) -> State:
        """The node with what any of `usages` counts in use."""
        devices = (FREE,) * len(self.devices)
        used = [0] * len(self._amounts)
        for usage in usages:
            states = [usage.state(device.id) for device in self.devices]
            devices = tuple(map(max, devices, states) if len(usages) > 1 else states)
            if used:
                used = list(map(max, used, self._used(usage)))
        return State(
            devices, tuple([size - n for size, n in zip(self._sizes(), used, strict=True)])
        )

    def allocations(self, choices: Sequence[Choice], node: str) -> list[Allocation]:
        """One for each claim."""
        capacities = [name for _, name in self._amounts]
        remaining, allocations = iter(choices), []
        for spec in self._specs:
            results, devices = [], []
            for request, choice in zip(spec.devices.requests, remaining, strict=False):
                name, exact = list(request.alternatives.items())[choice.alternative]
                for index, draws in choice.candidates:
                    device = self.devices[index]
                    consumed = sorted((str(capacities[i]), n) for i, n in draws or ())
                    share = None if draws is None else tuple(consumed)
                    results.append(Result(name, device.id, exact.admin_access, share))
                    devices.append(device)
            allocations.append(Allocation(tuple(results), nodes_reaching(devices, node)))
        return allocations

    def _candidates(self, request: ExactRequest) -> tuple[int, list[tuple[Device, Draws | None]]]:
        """How many devices the request needs here, and those that could serve it."""
        node, name = self._node, request.device_class_name
        error, matching = node.errors.get(name, ""), 0
        found: list[tuple[Device, Draws | None]] = []
        for device in node.by_class.get(name, ()):
            try:
                if not selects(request.selectors, device.id[0], device.spec):
                    continue
            except InputError as failure:
                error = str(failure)
                continue
            if (share := _share(request, device)) is None:
                continue
            matching += 1
            if taints := [t.key for t in device.taints if not tolerates(request.tolerations, t)]:
                self.hindrance = self.hindrance or f"untolerated device taint {taints[0]}"
            elif device.spec.allow_multiple_allocations:
                found.append((device, tuple((self._index((device.id, c)), n) for c, n in share)))
            else:
                found.append((device, None))
        self.hindrance = error or self.hindrance
        if request.allocation_mode != "All":
            return request.count, found
        if matching > MOST_DEVICES:
            self.hindrance = f"All would give one claim more than {MOST_DEVICES} devices"
        if partial := [pool for pool, each in node.pools.items() if not each.complete]:
            self.hindrance = self.hindrance or f"a pool of {partial[0][0]} is not fully published"
        return 0 if error or partial else matching, found

    def _constraint(self, constraint: DeviceConstraint) -> Constraint:
        wanted = constraint.match_attribute or constraint.distinct_attribute
        codes: dict[Hashable, int] = {None: 0}
        values = []
        for device in self.devices:
            attributes = device.spec.attributes.items()
            value = next((v for k, v in attributes if qualified(k, device.id[0]) == wanted), None)
            values.append(codes.setdefault(value, len(codes)))
        return Constraint(not constraint.match_attribute, tuple(values))

    def _index(self, key: tuple[PoolId, CounterId] | tuple[DeviceId, str]) -> int:
        return self._amounts.setdefault(key, len(self._amounts))

    def _sizes(self) -> list[int]:
        sizes = []
        for owner, name in self._amounts:
            pool = self._node.pools[owner[0], owner[1]]
            if isinstance(name, str):
                sizes.append(nanos(pool.devices[owner[-1]].spec.capacity[name].value))
            else:
                sizes.append(pool.counters.get(name, 0))
        return sizes

    def _used(self, usage: Usage) -> list[int]:
        drawn = {key: usage.drawn(pool) for key, pool in self._node.pools.items()}
        return [
            usage.consumed[(owner[0], owner[1], owner[-1]), name]
            if isinstance(name, str)
            else drawn[owner[0], owner[1]][name]
            for owner, name in self._amounts
        ]


def _share(request: ExactRequest, device: Device) -> list[tuple[str, int]] | None:
    """What the request would consume of each capacity; None if the device is too small for it."""
    if not (request.capacity.requests or device.spec.allow_multiple_allocations):
        return []
    driver = device.id[0]
    asked = {qualified(name, driver): n for name, n in request.capacity.requests.items()}
    share = []
    for name, capacity in device.spec.capacity.items():
        amount = consumption(capacity, asked.pop(qualified(name, driver), None))
        if amount is None or amount > nanos(capacity.value):
            return None
        share.append((name, 0 if request.admin_access else amount))
    return None if asked else share
