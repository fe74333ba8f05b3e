"""Placement and the choice of victims by trying everything, with the checker's plain filters."""

import math
from dataclasses import replace
from itertools import chain, combinations, product

import msgspec

from lahar.api import keys
from lahar.api.core import Node
from lahar.api.scheduling import PodGroup
from lahar.scheduler.checker import Record, binds, cards
from lahar.scheduler.checker.evictions import protections
from lahar.scheduler.checker.record import gang_lack
from lahar.scheduler.framework.config import parse_config
from tests.scheduler.properties.worlds import CARD_MEMORY, CARDS


def record_of(config, objects):
    record = Record(parse_config(config), ("volcano",), "default", ())
    for each in objects:
        record.observe(each)
    return record


def can_place(record, pods, others, tried=None):
    """Whether `pods` can all join `others`, in any order, on any nodes and cards."""
    tried = set() if tried is None else tried
    for entry in {_likeness(each): each for each in pods}.values():
        rest = [each for each in pods if each is not entry]
        for placed in _places(record, entry, others):
            joined = [*others, placed]
            state = tuple(
                sorted(
                    (_likeness(e), e.node, *e.bind_annotations.values())
                    for e in joined
                    if e.planned
                )
            )
            if state not in tried:
                tried.add(state)
                if can_place(record, rest, joined, tried):
                    return True
    return not pods


def can_start(record, key, without=()):
    """Whether some choice of the group's waiting pods would make its gang whole."""
    group, members = record.all(PodGroup)[key], record.members[key]
    ready = [each for each in members if each.ready]
    others = [each for each in record.residents() if each not in without]
    waiting = [each for each in members if each.waiting]
    return any(
        not gang_lack(group, [*ready, *pods]) and can_place(record, pods, others)
        for pods in combinations(waiting, max(group.spec.min_member - len(ready), 1))
    )


def keeps_gangs(record, victims):
    """Whether each gang that is whole would stay whole or go whole."""
    for key in {victim.group for victim in victims}:
        group = record.all(PodGroup)[key]
        ready = [each for each in record.members[key] if each.ready]
        left = [each for each in ready if each not in victims]
        if any(e.node for e in left) and gang_lack(group, left) and not gang_lack(group, ready):
            return False
    return True


def gangs_broken(record, victims):
    broken = 0
    for key in {victim.group for victim in victims}:
        left = [each for each in record.members[key] if each.ready and each not in victims]
        broken += bool(gang_lack(record.all(PodGroup)[key], left))
    return broken


def cost(record, victims):
    """The top priority, the priority sum, the victims, and the gangs broken."""
    priorities = [record.priority_of(record.all(PodGroup)[each.group]) for each in victims]
    return max(priorities, default=0), sum(priorities), len(victims), gangs_broken(record, victims)


def candidates(record, key, action="preempt"):
    """The pods of lower priority that nothing protects from the group."""
    groups = record.all(PodGroup)
    return [
        entry
        for entry in record.residents()
        if record.priority_of(groups[entry.group]) < record.priority_of(groups[key])
        and not any(protections(record, entry, groups[key], action, 0))
    ]


def choices(record, key):
    """For each set of interchangeable candidates, the ways to take none, some or all of it."""
    alike = {}
    for each in candidates(record, key):
        gpu_index = each.annotations.get(keys.GPU_INDEX)
        alike.setdefault((each.group, each.node, gpu_index), []).append(each)
    return [[pods[:count] for count in range(len(pods) + 1)] for pods in alike.values()]


def victim_sets(record, key):
    return math.prod(map(len, choices(record, key)))


def cheapest_victims(record, key, allowed):
    """The cheapest `allowed` set of candidates that lets the group start; None if none does."""
    pool = candidates(record, key)
    # Only affinity to a victim can make a larger set worse than a smaller one.
    clings = any(
        e.pod.spec.topology_spread_constraints
        or (e.pod.spec.affinity and e.pod.spec.affinity.pod_affinity.required)
        for e in record.members[key]
    )
    if not clings and not can_start(record, key, pool):
        return None
    sets = [list(chain(*parts)) for parts in product(*choices(record, key))]
    sets.sort(key=lambda victims: cost(record, victims))
    return next((each for each in sets if allowed(each) and can_start(record, key, each)), None)


def _likeness(entry):
    return msgspec.json.encode((entry.pod.spec, entry.pod.metadata.labels))


def _places(record, entry, others):
    wanted = 1 if CARD_MEMORY in entry.footprint else entry.footprint.get(CARDS, 0)
    for name, size in record.sizes.items():
        if any(binds.objections(record, entry, name, others)):
            continue
        near = [each for each in others if each.node == name]
        for chosen in combinations(range(size.get(CARDS, 0)), wanted):
            marks = {keys.GPU_INDEX: ",".join(map(str, chosen))} if chosen else {}
            placed = replace(entry, planned=name, bind_annotations=marks)
            if not any(cards.objections(record, placed, record.all(Node)[name], near)):
                yield placed
