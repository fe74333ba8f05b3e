"""Chooses devices for a pod's claims on one node, by backtracking.

Devices, counters and attribute values are plain numbers here, so that nodes with the same hardware
pose the same problem, which is then solved once.
"""

from collections import Counter
from typing import NamedTuple

from lahar.api.devices import MOST_DEVICES
from lahar.scheduler.allocators.devices.usage import FREE, SHARED, TAKEN

MOST_PER_POD = 256
"""Of requests, and of devices."""
Draws = tuple[tuple[int, int], ...]
"""Amounts, each with the index of the counter or capacity that it is drawn from."""
Charge = tuple[tuple[str, int], ...]


class Alternative(NamedTuple):
    """One way to meet a request."""

    devices: int
    """How many it needs; 0 if the node can never meet it."""
    candidates: tuple[tuple[int, Draws | None], ...]
    """Each device, with what a share of it consumes, or None if it cannot be shared."""
    constraints: tuple[int, ...]
    admin_access: bool
    charge: Charge
    """What each device counts for in the queue."""


class Constraint(NamedTuple):
    distinct: bool
    values: tuple[int, ...]
    """Each device's value of the attribute; 0 if it has none."""


class Problem(NamedTuple):
    requests: tuple[tuple[int, tuple[Alternative, ...]], ...]
    """Each with the index of its claim."""
    constraints: tuple[Constraint, ...]
    counters: tuple[Draws, ...]
    """What each device draws while it is in use."""


class State(NamedTuple):
    devices: tuple[int, ...]
    """FREE, SHARED or TAKEN."""
    left: tuple[int, ...]
    """Of each counter and capacity."""
    quota: Charge = ()
    """What the queue may still be charged, where it has a limit."""


class Choice(NamedTuple):
    alternative: int
    candidates: tuple[tuple[int, Draws | None], ...]


class TooHardError(Exception):
    """The search took more steps than it was given."""


def solve(problem: Problem, state: State, steps: int) -> list[Choice] | None:
    """The first choice for each request, in order, with which all the others can be met too."""
    search = _Search(problem, state, steps)
    return search.choices if search.meet(0) else None


class _Search:
    def __init__(self, problem: Problem, state: State, steps: int) -> None:
        self.choices: list[Choice] = []
        self._problem = problem
        self._steps = steps
        self._devices, self._left = list(state.devices), list(state.left)
        self._quota = dict(state.quota)
        self._values: list[list[int]] = [[] for _ in problem.constraints]
        self._whole: dict[int, list[int]] = {}
        """By claim, the devices that it has to itself so far."""
        self._counts: Counter[int] = Counter()
        self._kinds = _kinds(problem)

    def meet(self, index: int) -> bool:
        """Meet the requests from `index` on."""
        if index == len(self._problem.requests):
            return True
        claim, alternatives = self._problem.requests[index]
        for number, each in enumerate(alternatives):
            too_many = (
                self._counts[claim] + each.devices > MOST_DEVICES
                or self._counts.total() + each.devices > MOST_PER_POD
            )
            if each.devices and not too_many:
                self._count(claim, each, 1)
                if all(self._quota.get(name, 0) >= 0 for name, _ in each.charge):
                    if self._pick(index, number, 0, ()):
                        return True
                self._count(claim, each, -1)
        return False

    def _pick(
        self, index: int, number: int, start: int, picked: tuple[tuple[int, Draws | None], ...]
    ) -> bool:
        """Add candidates from `start` on to those `picked` for one alternative of a request."""
        claim, alternatives = self._problem.requests[index]
        wanted = alternatives[number]
        if len(picked) == wanted.devices:
            self.choices.append(Choice(number, picked))
            if self.meet(index + 1):
                return True
            self.choices.pop()
            return False
        self._steps -= 1
        if self._steps < 0:
            raise TooHardError
        usable = [
            position
            for position in range(start, len(wanted.candidates))
            if self._may_take(claim, wanted, *wanted.candidates[position])
        ]
        tried = set()
        for position in usable[: max(len(usable) - (wanted.devices - len(picked)) + 1, 0)]:
            device, share = candidate = wanted.candidates[position]
            before = self._devices[device]
            if (kind := (self._kinds[device], before)) in tried:
                continue
            tried.add(kind)
            self._take(claim, wanted, candidate, before, 1)
            self._devices[device] = max(before, TAKEN if share is None else SHARED)
            if self._pick(index, number, position + 1, (*picked, candidate)):
                return True
            self._devices[device] = before
            self._take(claim, wanted, candidate, before, -1)
        return False

    def _may_take(self, claim: int, wanted: Alternative, device: int, share: Draws | None) -> bool:
        state = self._devices[device]
        if wanted.admin_access:
            if device in self._whole.get(claim, ()):
                return False
        elif state == TAKEN or (state == SHARED and share is None):
            return False
        if any(self._left[each] < amount for each, amount in self._draws(device, share, state)):
            return False
        for each in wanted.constraints:
            distinct, values = self._problem.constraints[each]
            value, others = values[device], self._values[each]
            if not value or (value in others if distinct else others and value != others[0]):
                return False
        return True

    def _draws(self, device: int, share: Draws | None, state: int) -> Draws:
        return (self._problem.counters[device] if state == FREE else ()) + (share or ())

    def _take(
        self,
        claim: int,
        wanted: Alternative,
        candidate: tuple[int, Draws | None],
        state: int,
        sign: int,
    ) -> None:
        device, share = candidate
        for each, amount in self._draws(device, share, state):
            self._left[each] -= sign * amount
        stacks = [
            (self._values[each], self._problem.constraints[each].values[device])
            for each in wanted.constraints
        ]
        if share is None:
            stacks.append((self._whole.setdefault(claim, []), device))
        for stack, value in stacks:
            if sign > 0:
                stack.append(value)
            else:
                stack.pop()

    def _count(self, claim: int, wanted: Alternative, sign: int) -> None:
        self._counts[claim] += sign * wanted.devices
        for name, amount in wanted.charge:
            if name in self._quota:
                self._quota[name] -= sign * amount * wanted.devices


def _kinds(problem: Problem) -> list[object]:
    """Equal for devices that can stand in for each other, so that only one need be tried."""
    alternatives = [each for _, some in problem.requests for each in some]
    kinds: list[list[object]] = [
        [draws, *(each.values[device] for each in problem.constraints)]
        for device, draws in enumerate(problem.counters)
    ]
    for index, alternative in enumerate(alternatives):
        for device, share in alternative.candidates:
            # With admin access, it matters which claim has a device that is taken.
            kinds[device].append((index, share, device if alternative.admin_access else None))
    return list(map(tuple, kinds))
