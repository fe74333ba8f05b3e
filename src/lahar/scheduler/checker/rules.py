"""Checks placements and evictions against reservations, and against the rules on queues."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

from lahar.api import batch, keys
from lahar.api.core import Node
from lahar.api.duration import parse_duration
from lahar.api.errors import InputError
from lahar.api.label_limits import amounts_for
from lahar.api.meta import key_of, seconds
from lahar.api.quantity import PODS, parse_resources
from lahar.api.queue_rules import JOBS, NO_RULES, QueueRules, inherit, stated_rules
from lahar.api.scheduling import ROOT_QUEUE, PodGroup, Queue
from lahar.scheduler.checker.node_usage import grounds_to_shuffle
from lahar.scheduler.checker.record import Entry, Record, total


def objections(record: Record, entry: Entry, node: Node, others: Sequence[Entry]) -> Iterator[str]:
    """Which reservation or rule `entry` would break on `node`, with `others` where they are."""
    if entry.group not in record.all(PodGroup):
        return
    group, mates = record.all(PodGroup)[entry.group], [e for e in others if e.group == entry.group]
    if keys.ENDED in group.metadata.annotations:
        yield "its job was ended at its time limit"
    if _source(record, entry).metadata.annotations.get(keys.ON_HOLD) == "true" and not mates:
        yield "its job is on hold"
    for name, terms, nodes in record.reservations():
        if node.key in nodes and record.now < terms.end and not record.is_for(terms, entry):
            limit = time_limit(record, entry)
            if record.now + limit > terms.start if limit < math.inf else record.now >= terms.notice:
                yield f"the node is in reservation {name}"
    if (rules := rules_of(record, entry)) is not NO_RULES:
        if rules.namespaces.isdisjoint(("*", group.metadata.namespace)) and not mates:
            yield "its queue does not take its namespace"
        if rules.max_time_limit < (_asked(record, entry) or 0) < math.inf and not mates:
            yield "its time limit is above its queue's maximum"
        same_queue = [e for e in others if _queue(record, e) == _queue(record, entry)]
        yield from _over_cap(record, entry, rules, same_queue)
        if not record.in_own_reservation(entry, node.key):
            yield from _borrows_protected(record, entry, rules, others)
    yield from _against_label_guarantees(record, entry, node, others)


def protections(record: Record, victim: Entry, now: float) -> Iterator[str]:
    least = rules_of(record, victim).min_run_time
    if least and now < seconds(victim.pod.status.start_time, -math.inf) + least:
        yield "it has not run for its queue's min-run-time"


def grounds_to_evict(record: Record, victim: Entry, action: str) -> bool:
    """Whether a reservation, a time limit or shuffle has the victim's job evicted."""
    if action == "shuffle":
        return "shuffle" in record.config.actions and grounds_to_shuffle(record, victim)
    if action == "limit":
        ended = keys.ENDED in record.all(PodGroup)[victim.group].metadata.annotations
        return ended and rules_of(record, victim).enforce_time_limit
    return any(
        terms.evict and terms.start <= record.now < terms.end and not record.is_for(terms, victim)
        for _, terms, nodes in record.reservations()
        if any(each.node in nodes for each in record.members[victim.group])
    )


def clashes(record: Record) -> Iterator[str]:
    """The nodes that are in two reservations at one time."""
    live = [each for each in record.reservations() if record.now < each[1].end]
    for index, (name, terms, nodes) in enumerate(live):
        for other, their_terms, their_nodes in live[:index]:
            if terms.overlaps(their_terms) and (both := set(nodes) & set(their_nodes)):
                yield f"node {min(both)} is in both reservation {other} and {name}"


def rules_of(record: Record, entry: Entry) -> QueueRules:
    lineage = record.lineage(_queue(record, entry))
    return inherit(stated_rules(queue.metadata.annotations)[0] for queue in lineage)


def time_limit(record: Record, entry: Entry) -> float:
    rules = rules_of(record, entry)
    limit = _asked(record, entry) or rules.default_time_limit
    return min(limit, rules.max_time_limit, entry.pod.spec.active_deadline_seconds or math.inf)


def _asked(record: Record, entry: Entry) -> float | None:
    limit = _declared(record, entry)
    if limit < math.inf or keys.TIME_LIMIT in entry.pod.metadata.annotations:
        return limit
    return entry.pod.spec.active_deadline_seconds


def _declared(record: Record, entry: Entry) -> float:
    source = _source(record, entry)
    for text in (
        entry.pod.metadata.annotations.get(keys.TIME_LIMIT),
        record.all(PodGroup)[entry.group].metadata.annotations.get(keys.TIME_LIMIT),
        source.spec.running_estimate if isinstance(source, batch.Job) else None,
    ):
        with suppress(InputError):
            if text:
                return parse_duration(text) or math.inf
    return math.inf


def _over_cap(
    record: Record, entry: Entry, rules: QueueRules, others: list[Entry]
) -> Iterator[str]:
    known = (each for each in others if each.group in record.all(PodGroup))
    theirs = [each for each in known if _user(record, each) == _user(record, entry)]
    groups = {each.group for each in theirs}
    used = total(theirs) + Counter({JOBS: len(groups)})
    wanted = entry.footprint | {JOBS: int(entry.group not in groups)}
    for name, most in rules.per_user.items():
        if wanted.get(name) and used[name] + wanted[name] > most:
            yield f"user {_user(record, entry)} exceeds the cap of {name}"


def _borrows_protected(
    record: Record, entry: Entry, rules: QueueRules, others: Sequence[Entry]
) -> Iterator[str]:
    def is_protected(each: Entry) -> bool:
        marked = (each.pod, record.all(PodGroup).get(each.group) or each.pod)
        if record.config.plugin("cdp") and each.pod.metadata.setting(keys.COOLDOWN_TIME):
            return True
        return any(source.metadata.setting(keys.PREEMPTABLE) == "false" for source in marked)

    if not rules.protected_may_borrow and is_protected(entry):
        depth = 1 if record.config.plugin("proportion") else None
        lineage = record.lineage(_queue(record, entry))[:depth]
        stating = (each for each in lineage if each.spec.deserved or each.spec.guarantee.resource)
        level = next(stating, lineage[0])
        used = total(
            each
            for each in filter(is_protected, others)
            if level in record.lineage(_queue(record, each))[:depth]
            and not record.in_own_reservation(each, each.node)
        )
        for name, wanted in entry.footprint.items():
            if name != PODS and used[name] + wanted > _share(record, level.key, name):
                yield f"it is protected, and borrows {name}"


def _share(record: Record, queue: str, resource: str) -> float:
    spec = record.all(Queue)[queue].spec
    deserved, floors = parse_resources(spec.deserved), parse_resources(spec.guarantee.resource)
    stated = max(deserved.get(resource, 0), floors.get(resource, 0))
    if record.config.plugin("proportion") and not deserved:
        weights = sum(q.spec.weight for q in record.all(Queue).values() if q.key != ROOT_QUEUE)
        size = sum(each.get(resource, 0) for each in record.sizes.values())
        return max(size * spec.weight / weights, stated)
    if not (record.config.plugin("proportion") or record.config.plugin("capacity")):
        return math.inf
    return stated if resource in deserved | floors or not (deserved or floors) else math.inf


def _against_label_guarantees(
    record: Record, entry: Entry, node: Node, others: Sequence[Entry]
) -> Iterator[str]:
    """A pod of a queue that has none leaves each unrelated queue's unused guarantee free."""
    own, nodes = record.lineage(_queue(record, entry)), record.all(Node)
    guaranteed = {
        queue.key: inherit([stated_rules(queue.metadata.annotations)[0]]).guarantee_by_node_label
        for queue in record.all(Queue).values()
        if keys.GUARANTEE_BY_LABEL in queue.metadata.annotations
    }
    if not record.is_open(node) or any(queue.key in guaranteed for queue in own):
        return
    for name, by_label in guaranteed.items():
        for label in by_label.keys() & node.metadata.labels.keys():
            value = node.metadata.labels[label]
            pool = {n for n in record.sizes if nodes[n].metadata.labels.get(label) == value}
            there = [e for e in (*others, *record.nominated) if e.node in pool]
            there = [e for e in there if not record.in_own_reservation(e, e.node)]
            used = total(
                e for e in there if name in (q.key for q in record.lineage(_queue(record, e)))
            )
            pool = {each for each in pool if record.is_open(nodes[each])}
            staying = total(e for e in others if e.node in pool and not e.leaving)
            for resource, floor in amounts_for(by_label[label], value).items():
                free = sum(record.sizes[n].get(resource, 0) for n in pool) - staying[resource]
                wanted, unused = entry.footprint.get(resource), floor - used[resource]
                if wanted and unused > 0 and free - wanted < unused:
                    yield f"it takes {resource} on {label}={value} that is guaranteed to {name}"


def _queue(record: Record, entry: Entry) -> str:
    return next(iter(record.queues_of(entry.group)), "")


def _source(record: Record, entry: Entry) -> batch.Job | PodGroup:
    """Its Volcano Job, or else its PodGroup."""
    group = record.all(PodGroup)[entry.group]
    owner = group.metadata.controller
    job = owner and record.all(batch.Job).get(key_of(group.metadata.namespace, owner.name))
    return job if job and owner and job.metadata.uid == owner.uid else group


def _user(record: Record, entry: Entry) -> str:
    metadata = _source(record, entry).metadata
    return metadata.annotations.get(keys.USER) or metadata.namespace
