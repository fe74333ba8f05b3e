"""Why evicting would not start a job, by the switch or protection that is responsible."""

from collections import Counter
from collections.abc import Sequence

from lahar.cluster.model.task import Task
from lahar.scheduler.search.demand import Demand
from lahar.scheduler.search.session import Session
from lahar.scheduler.search.victim_rules import VictimRules
from lahar.scheduler.search.victims import Victims

_REASONS_NAMED = 4


def why_not_evict(
    session: Session, actions: Sequence[VictimRules], demand: Demand, now: float, *, by_pod: bool
) -> list[str]:
    """A line for each evicting action. With `by_pod`, it counts why running pods must stay."""
    if not actions:
        return ["neither preempt nor reclaim is among the actions"]
    lines = []
    for rules in actions:
        reason = rules.bars_claimant(demand) or rules.beyond_share(demand)
        if not reason and by_pod:
            reason = _why_pods_stay(session, rules, demand, now)
        lines.append(f"{rules.action}: {reason or 'the pods that may go would not make room'}")
    return lines


def remove_victims(
    session: Session, rules: VictimRules, demand: Demand, now: float
) -> tuple[int, Counter[str]]:
    """In a dry run, remove every pod that may go. Returns how many, and why the others stay."""
    victims = Victims(session.cluster, rules, demand, now)
    victims.breaking = rules.may_break
    spared = victims.spared
    taken: dict[Task, None] = {}
    for task in sorted(victims, key=victims.price):
        if task in taken:
            continue
        unit, reason = victims.unit_and_refusal(task, taken)
        if reason:
            spared[reason] += 1
            continue
        for each in unit:
            taken[each] = None
            session.txn.remove(each)
    session.meter.work += len(session.cluster.tasks)
    return len(taken), spared


def _why_pods_stay(session: Session, rules: VictimRules, demand: Demand, now: float) -> str:
    with session.txn.dry_run():
        taken, spared = remove_victims(session, rules, demand, now)
        shortfall = session.policy.shortfall(demand.queue, demand.amounts)
        enough = not (shortfall and not shortfall.soft) and session.placer.place(demand)
    parts = [
        f"{pods(count)} {'stays' if count == 1 else 'stay'} because {why}"
        for why, count in (+spared).most_common(_REASONS_NAMED)
    ]
    if taken and enough:
        parts.insert(0, "evicting would make room, but that room would go to other jobs")
    elif taken:
        parts.insert(0, f"evicting the {pods(taken)} that may go would not be enough")
    nobody = "other queues run no pods" if rules.reclaim else "its queue runs no other pods"
    return "; ".join(parts) or nobody


def pods(count: int) -> str:
    return "1 pod" if count == 1 else f"{count} pods"
