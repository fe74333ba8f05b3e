"""Checks each eviction."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import dropwhile

from lahar.api import keys
from lahar.api.core import SYSTEM_PRIORITIES, PodDisruptionBudget
from lahar.api.duration import parse_duration
from lahar.api.errors import InputError
from lahar.api.meta import seconds
from lahar.api.scheduling import PodGroup, Queue
from lahar.api.selectors import matches
from lahar.api.writes import Evict
from lahar.cluster.state import Cluster
from lahar.scheduler.binding.nominations import Nominations
from lahar.scheduler.checker import rules
from lahar.scheduler.checker.devices import is_served_by_claims
from lahar.scheduler.checker.quotas import broken_guarantees
from lahar.scheduler.checker.record import Entry, Record, footprint, gang_lack, total
from lahar.scheduler.framework.violation import require

_SWITCHES = {"preempt": "Preemptable", "reclaim": "Reclaimable"}


def check_evictions(
    record: Record,
    cluster: Cluster,
    nominations: Nominations,
    evictions: Mapping[Entry, Evict],
    started: Iterable[str],
    now: float,
) -> None:
    """`evictions` are the victims of one step, already marked as evicted, with their writes.
    `started` are the groups that had pods placed in it."""
    jobs = (*nominations.by_job, *(cluster.jobs[key] for key in started))
    claimants = {job.key: job for job in jobs} if evictions else {}
    budgeted, served, reclaimed = [], {}, {}
    for victim, write in evictions.items():
        key, group = victim.pod.key, record.all(PodGroup).get(victim.group)
        bound = victim.pod.spec.node_name or victim.binding
        require(bound and group, f"{key} is evicted, but is no running pod of ours")
        assert group is not None
        if not write.claimant and write.action:
            grounds = rules.grounds_to_evict(record, victim, write.action)
            require(grounds, f"{key} is evicted by {write.action}, which does not apply to it")
            if write.action == "shuffle":
                _check_gang_not_broken(record, group, evictions, victim)
            if write.action in ("reservation", "shuffle"):
                found = next(protections(record, victim, group, write.action, now), None)
                require(found is None, f"{key} is evicted by {write.action}, but {found}")
                if record.switched_on("pdb", ""):
                    budgeted.append(victim)
            continue
        if not write.claimant:
            members = [
                each
                for each in record.members[victim.group]
                if each.pod.spec.node_name and (each.ready or each in evictions)
            ]
            require(gang_lack(group, members), f"{key} is evicted from a whole gang for nobody")
            continue
        action, name = write.action, write.claimant
        require(name in claimants, f"{key} is evicted for {name}, which has no room kept")
        if nomination := nominations.by_job.get(claimants[name]):
            served[name] = nomination
        claimant = record.all(PodGroup)[claimants[name].key]
        found = next(protections(record, victim, claimant, action, now), None)
        require(found is None, f"{key} is evicted by {action} for {name}, but {found}")
        if _keeps_gangs(record, action):
            _check_gang_not_broken(record, group, evictions, victim)
        if record.switched_on("pdb", _SWITCHES.get(action, "")):
            budgeted.append(victim)
        if action.endswith("reclaim"):
            reclaimed[victim] = (claimant.key, _SWITCHES.get(action, ""))
    _check_budgets(record, budgeted)
    if reclaimed:
        staying = [
            each
            for each in record.residents()
            if not each.leaving or (each in evictions and each not in reclaimed)
        ]
        _check_guarantees(record, reclaimed, [*staying, *_expected(nominations)])
    for name, nomination in served.items():
        wanted: dict[str, Counter[str]] = {}
        for room in nomination.kept:
            node = cluster.nodes.names[room.assignment.row]
            wanted.setdefault(node, Counter()).update(footprint(room.assignment.task.pod))
        for node, amounts in wanted.items():
            used = total(e for e in record.pods.values() if e.node == node and not e.leaving)
            size = record.sizes.get(node, {})
            short = [each for each, n in amounts.items() if used[each] + n > size.get(each, 0)]
            short = [each for each in short if not is_served_by_claims(record, each, node)]
            require(not short, f"pods are evicted for {name}, but {node} will still lack {short}")


def protections(
    record: Record, victim: Entry, claimant: PodGroup, action: str, now: float
) -> Iterator[str]:
    """Why `action` may not evict this pod, whichever others go."""
    pod, group = victim.pod, record.all(PodGroup)[victim.group]
    switch = _SWITCHES.get(action, "")
    if any(each.metadata.setting(keys.PREEMPTABLE) == "false" for each in (pod, group)):
        yield "it is marked as not preemptable"
    critical = pod.spec.priority_class_name in SYSTEM_PRIORITIES
    if critical or pod.metadata.namespace == "kube-system":
        if record.switched_on("conformance", switch):
            yield "it is a system pod"
    if record.switched_on("cdp", switch) and now < _cooldown_end(victim):
        yield "it is in its cooldown time"
    yield from rules.protections(record, victim, now)
    theirs, ours = (record.queues_of(each.key)[0] for each in (group, claimant))
    queue = record.all(Queue).get(theirs)
    if action in ("consolidate", "guarantee"):
        if theirs != ours and queue and not queue.spec.reclaimable:
            yield f"queue {theirs} is not reclaimable"
        higher = record.priority_of(group) > record.priority_of(claimant)
        if higher and (theirs == ours or action == "consolidate"):
            yield "its priority is higher"
        owner = pod.metadata.controller
        if action == "consolidate" and owner and owner.api_version == "batch/v1":
            yield "its Job may fail for it"
    elif action.endswith("reclaim"):
        if theirs == ours or (queue and not queue.spec.reclaimable):
            yield f"queue {theirs} is not one to reclaim from"
    elif action.endswith("preempt"):
        if theirs != ours:
            yield "it is in another queue"
        higher = record.priority_of(group) > record.priority_of(claimant)
        if higher and record.switched_on("priority", switch):
            yield "its priority is higher"


def _cooldown_end(victim: Entry) -> float:
    pod = victim.pod
    scheduled = pod.status.condition("PodScheduled")
    since = (scheduled and scheduled.last_transition_time) or pod.status.start_time
    if text := pod.metadata.setting(keys.COOLDOWN_TIME):
        with suppress(InputError):
            return seconds(since) + parse_duration(text)
    return 0.0


def _keeps_gangs(record: Record, action: str) -> bool:
    return action.startswith(("gang", "shuffle")) or record.switched_on(
        "gang", _SWITCHES.get(action, "")
    )


def _check_gang_not_broken(
    record: Record, group: PodGroup, evictions: Mapping[Entry, Evict], victim: Entry
) -> None:
    """A gang that was whole until `victim` went stays whole or goes whole, but for what a later
    action that is allowed to split gangs takes from it."""
    members = record.members[group.key]
    since = set(dropwhile(lambda each: each is not victim, evictions))
    split = {each for each in since if not _keeps_gangs(record, evictions[each].action)}
    left = [each for each in members if each.ready or each in split]
    was_whole = not gang_lack(group, [each for each in members if each.ready or each in since])
    if was_whole and any(each.node for each in left):
        lack = gang_lack(group, left)
        require(lack is None, f"evictions leave the gang {group.key} with {lack}")


def _expected(nominations: Nominations) -> Iterator[Entry]:
    """The pods that have room kept, which count as their queue's already."""
    for job, nomination in nominations.by_job.items():
        for room in nomination.kept:
            yield Entry(room.assignment.task.pod, job.key, footprint(room.assignment.task.pod))


def _check_guarantees(
    record: Record, reclaimed: Mapping[Entry, tuple[str, str]], staying: list[Entry]
) -> None:
    for victim, (claimant, switch) in reclaimed.items():
        found = next(broken_guarantees(record, victim, claimant, switch, staying), None)
        require(found is None, f"{victim.pod.key} is reclaimed for {claimant}, but {found}")


def _check_budgets(record: Record, victims: list[Entry]) -> None:
    for budget in record.all(PodDisruptionBudget).values() if victims else ():
        if budget.spec.selector is None:
            continue
        with suppress(InputError):
            going = sum(
                victim.pod.metadata.namespace == budget.metadata.namespace
                and matches(budget.spec.selector.compile(), victim.pod.metadata.labels)
                for victim in victims
            )
            require(
                going <= max(budget.status.disruptions_allowed, 0),
                f"{going} pods are evicted, more than PodDisruptionBudget {budget.key} allows",
            )
