"""Why a job waits, as data and as a message that begins with the plain cause."""

from dataclasses import dataclass, field, replace
from enum import Enum, auto

from lahar.api.disruptions import Disruption
from lahar.api.duration import format_duration
from lahar.api.meta import timestamp
from lahar.api.quantity import format_amount
from lahar.api.queue_gate import QUEUE_GATE, is_gated
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import State
from lahar.scheduler.actions.preemption import Preemption
from lahar.scheduler.cycle.loop import Cycle
from lahar.scheduler.framework.hooks import Shortfall, Vote
from lahar.scheduler.framework.wait import STOPPED, Cause, Reason
from lahar.scheduler.holds.hold import Hold
from lahar.scheduler.queueing.equivalence import EquivalenceClass
from lahar.scheduler.rules.reserved_nodes import closed_by
from lahar.scheduler.search.demand import Demand
from lahar.scheduler.status.groups import WaitStatus
from lahar.scheduler.views.estimate import Estimate, basis
from lahar.scheduler.views.fair_share import fair_share_place
from lahar.scheduler.views.forecast import Forecast
from lahar.scheduler.views.no_eviction import pods, remove_victims, why_not_evict
from lahar.scheduler.views.node_counts import NodeCounts, count_nodes, place_until_stuck
from lahar.scheduler.views.reservations import reservations_against

MOST_VICTIMS_EXAMINED = 20_000
"""For all waiting jobs together. Beyond it, a message does not say why each pod cannot go."""


class Detail(Enum):
    BRIEF = auto()
    """Only what stops the job, with no word on eviction or backfill."""
    USUAL = auto()
    THOROUGH = auto()
    """Also what costs too much to find for every job, or is too long for an Event."""


@dataclass(slots=True)
class Diagnosis:
    cause: Cause
    stage: str
    """`enqueue` or `allocate`."""
    limits: list[str] = field(default_factory=list)
    """What stops it, with numbers, the main cause first."""
    nodes: NodeCounts | None = None
    room: int | None = None
    """How many of the pods that it needs would fit on nodes now, if not all."""
    preemption: list[str] = field(default_factory=list)
    """Why evicting will not help."""
    ahead: list[str] = field(default_factory=list)
    """Jobs of its queue that go first, and want the same nodes."""
    holders: list[str] = field(default_factory=list)
    """Jobs that hold room or quota against it."""
    backfill_until: list[float] = field(default_factory=list)
    """The times by which a job must end to use the room of holds and reservations."""
    estimate: Estimate | None = None
    short_of_nodes: bool = False
    """Whether more nodes would help."""

    @property
    def reason(self) -> str:
        """The message without the estimated start."""
        parts = [*self.limits, *([str(self.nodes)] if self.nodes else [])]
        if self.preemption:
            parts.append(f"eviction will not help: {'; '.join(self.preemption)}")
        return " ".join(f"{part[0].upper()}{part[1:]}." for part in parts)

    @property
    def brief(self) -> str:
        """The main cause alone."""
        return self.limits[0] if self.limits else self.cause.value

    @property
    def message(self) -> str:
        return self.reason + _sentence(self.estimate)


class Diagnoses:
    """Works out why jobs wait at one moment, once for each equivalence class. Changes nothing."""

    def __init__(self, cycle: Cycle, forecast: Forecast, now: float) -> None:
        self._cycle = cycle
        self._forecast = forecast
        self._session = cycle.session
        self._now = now
        self._by_class: dict[tuple[EquivalenceClass, Detail], Diagnosis] = {}
        self._victims_left = MOST_VICTIMS_EXAMINED
        self._victim_rules = [a.rules for a in cycle.attempts.actions if isinstance(a, Preemption)]

    def status_of(self, job: Job) -> WaitStatus | None:
        """What to write on the job's PodGroup and pods; None if it does not wait, or not long."""
        if in_prebind := self._cycle.prebinder.reason(job, only_slow=True):
            message = Diagnosis(Cause.STARTING, "allocate", [in_prebind]).message
            return WaitStatus(Cause.STARTING, lambda: (message, False))
        equivalents = self._cycle.pending.class_of(job)
        reason = equivalents.reason if equivalents else None
        if equivalents is None or reason is None or _is_brief(job, reason):
            return None

        def describe() -> tuple[str, bool]:
            diagnosis = self._of_pending(job, equivalents, Detail.USUAL)
            return diagnosis.reason, diagnosis.short_of_nodes

        estimate = _sentence(self._forecast.estimate_of(job, self._now))
        return WaitStatus(reason.summary, describe, estimate)

    def of(self, job: Job, detail: Detail = Detail.USUAL) -> Diagnosis | None:
        """None if the job does not wait."""
        if job.group is None:
            limits = [f"its PodGroup {job.key} does not exist"]
            return Diagnosis(Cause.INVALID, "enqueue", limits) if job.pending else None
        if in_prebind := self._cycle.prebinder.reason(job):
            return Diagnosis(Cause.STARTING, "allocate", [in_prebind])
        equivalents = self._cycle.pending.class_of(job)
        if equivalents is None:
            gated = _gated_pod(job)
            return Diagnosis(Cause.PODS, "allocate", gated) if gated else None
        return self._of_pending(job, equivalents, detail)

    def _of_pending(self, job: Job, equivalents: EquivalenceClass, detail: Detail) -> Diagnosis:
        reason = equivalents.reason or Reason(Cause.NODES)
        # The jobs of a class get the same answer, except that a hold does not bind its own job.
        if (
            detail is Detail.THOROUGH
            or job in self._cycle.holds.plans
            or reason.cause is Cause.PODS
        ):
            diagnosis = self._diagnose(job, reason, detail)
        else:
            if (equivalents, detail) not in self._by_class:
                self._by_class[equivalents, detail] = self._diagnose(job, reason, detail)
            diagnosis = replace(self._by_class[equivalents, detail])
        if disruptions := job.recent_disruptions(self._now):
            diagnosis.limits = [*diagnosis.limits, _disrupted(disruptions[-1], self._now)]
        elif failed := self._session.cluster.node_failures.nodes_of(job, self._now):
            avoided = f"a pod of it failed on node {failed[-1]}, so other nodes are preferred"
            diagnosis.limits = [*diagnosis.limits, avoided]
        diagnosis.estimate = self._forecast.estimate_of(job, self._now)
        return diagnosis

    def _diagnose(self, job: Job, reason: Reason, detail: Detail) -> Diagnosis:
        diagnosis = Diagnosis(reason.cause, "allocate" if job.admitted else "enqueue")
        limits = diagnosis.limits
        if reason.cause in STOPPED:
            limits.append(reason.detail)
        elif reason.cause is Cause.STARTING:
            limits.append(f"it is about to start: room is kept for it while {reason.detail}")
        elif reason.cause is Cause.EVICTING:
            limits.append("pods are terminating, and their room is kept for it")
        elif demands := self._session.demands(job):
            demands = [each for each in demands if not self._is_over_capability(each)] or demands
            possible = filter(self._session.placer.could_ever_fit, demands)
            self._diagnose_demand(next(possible, demands[0]), reason, diagnosis, detail)
        elif reason.cause is Cause.PODS and reason.detail:
            limits.append(reason.detail.removesuffix("."))
        else:
            if vote := reason.refusal:
                full = vote.for_nodes and not vote.shortfall
                limits += ["the cluster is full"] * full + [_not_admitted(vote)]
            if job.admitted or job.tasks or not limits:
                limits += _gated_pod(job) or [self._missing_pods(job)]
        return diagnosis

    def _is_over_capability(self, demand: Demand) -> bool:
        excess = self._session.over_capability(demand)
        return excess is not None and not excess.of_cluster

    def _diagnose_demand(
        self, demand: Demand, reason: Reason, diagnosis: Diagnosis, detail: Detail
    ) -> None:
        session, vote, thorough = self._session, reason.refusal, detail is Detail.THOROUGH
        held, never = reason.cause is Cause.HELD, reason.cause is Cause.NEVER
        holds = self._cycle.holds.binding(demand, self._now) if held or thorough else []
        excess = session.over_capability(demand)
        exceeded = excess or session.over_label_quota(demand)
        shortfall = exceeded or session.policy.shortfall(demand.queue, demand.amounts)
        with session.txn.dry_run():
            fits = session.placer.place(demand) is not None

        # More nodes would not lift what is in `first`, so it is the cause whatever the nodes have.
        first: list[str] = []
        last: list[str] = []
        if vote:
            (last if vote.for_nodes else first).append(_not_admitted(vote))
        if (
            shortfall
            and not _same_limit(shortfall, vote)
            and (held or thorough or not shortfall.soft)
        ):
            (last if shortfall.soft or shortfall.of_cluster else first).append(str(shortfall))
        if excess:
            (first or last).append("it would not start even with its queue empty")
        room: list[str] = []
        if not fits:
            room = self._lack_of_room(demand, diagnosis)
            diagnosis.cause = Cause.NODES if held else reason.cause
        elif held:
            room = [self._held_room(demand, holds, reason)]
            room[0] += "" if detail is Detail.BRIEF else _backfill(holds, self._now)
        elif reason.cause is Cause.PREEMPTED:
            room = [f"job {reason.detail} also waits, and would evict it at once"]
        elif vote and vote.for_nodes and not vote.shortfall:
            room = ["the free room is promised to jobs that were admitted before it"]
        elif not (first or last):
            room = [f"other jobs go first; it needs {_needs(demand)}"]
        if first and diagnosis.cause in (Cause.NODES, Cause.HELD):
            refused = vote and not (vote.for_nodes or vote.shortfall)
            diagnosis.cause = Cause.ENQUEUE if refused else Cause.QUOTA
        reserved = [] if fits and not held else reservations_against(session, demand, self._now)
        diagnosis.limits += [
            *first,
            *reserved,
            *room,
            *last,
            *fair_share_place(self._cycle, demand),
        ]
        if detail is Detail.BRIEF:
            return

        too_small = vote is not None or (shortfall is not None and shortfall.of_cluster)
        diagnosis.short_of_nodes = (held or not fits or too_small) and not (
            (excess and not excess.of_cluster)
            or (vote and not vote.for_nodes)
            or self._waits_for_quota(demand, reason, holds if held else [])
        )
        if thorough and fits:
            diagnosis.nodes = count_nodes(session, demand.tasks[0])
        if not never:
            diagnosis.preemption = self._why_not_evict(demand, thorough)
        if thorough and not never:
            diagnosis.holders = [hold.job.title for hold in holds]
            ends = (hold.loan_terms[0] for hold in holds)
            closing = (r.terms.start for r in closed_by(session.cluster, demand.tasks, self._now))
            diagnosis.backfill_until = [end for end in (*ends, *closing) if end > self._now]
            diagnosis.ahead = self._ahead(demand)

    def _why_not_evict(self, demand: Demand, thorough: bool) -> list[str]:
        by_pod = self._may_examine_victims() or thorough
        lines = why_not_evict(self._session, self._victim_rules, demand, self._now, by_pod=by_pod)
        if "consolidate" in self._session.policy.config.actions:
            lines.append("consolidate: no pods that may be moved would make room")
        return lines

    def _may_examine_victims(self) -> bool:
        self._victims_left -= len(self._session.cluster.tasks) * len(self._victim_rules)
        return self._victims_left >= 0

    def _waits_for_quota(self, demand: Demand, reason: Reason, holds: list[Hold]) -> bool:
        """Whether a queue's limit would stop the demand on new nodes too."""
        # The quota was taken after its attempt. Nothing would tell its pods when that is over.
        if reason.cause in (Cause.NODES, Cause.NEVER) and not reason.detail:
            return False
        if not self._lacks_quota(demand, holds):
            return False
        if reason.cause is Cause.HELD or not self._may_examine_victims():
            return True
        for rules in self._victim_rules:
            if not (rules.bars_claimant(demand) or rules.beyond_share(demand)):
                with self._session.txn.dry_run():
                    remove_victims(self._session, rules, demand, self._now)
                    if not self._lacks_quota(demand, holds):
                        return False
        return True

    def _lacks_quota(self, demand: Demand, holds: list[Hold]) -> bool:
        with self._session.txn.holding(holds):
            if self._session.over_label_quota(demand):
                return True
            shortfall = self._session.policy.shortfall(demand.queue, demand.amounts)
        return shortfall is not None and not (shortfall.soft or shortfall.of_cluster)

    def _lack_of_room(self, demand: Demand, diagnosis: Diagnosis) -> list[str]:
        session = self._session
        placed, nodes = place_until_stuck(session, demand)
        diagnosis.nodes, diagnosis.room = nodes, placed if nodes else None
        too_large = not session.placer.could_ever_fit(demand)
        if too_large:
            cause = "it cannot fit even on an empty cluster"
        elif diagnosis.cause is Cause.NEVER and session.filtered_everywhere(demand):
            cause = "its volumes, devices or pod affinity rule out every node"
        elif nodes is None:
            cause = "no network domain within its topology limit has the room"
        elif session.placer.has_room(demand.pod_sets, session.cluster.nodes.free):
            cause = "no node can take it now" if not placed else "too few nodes can take it now"
        else:
            cause = "the nodes that it can use are full" if nodes.never else "the cluster is full"
        some = 0 < placed < len(demand.tasks)
        room = f", and there is room for {placed}{' now' * too_large}" if some else ""
        limits = [f"{cause}: it needs {_needs(demand)}{room}"]
        if too_large and nodes is None:
            limits.append("no network domain within its topology limit has the room")
        return limits

    def _held_room(self, demand: Demand, holds: list[Hold], reason: Reason) -> str:
        quota = holds and self._lacks_quota(demand, holds)
        what = f"the quota of queue {demand.queue.name}" if quota else "the room"
        holder = holds[0].job.title if holds else reason.detail
        others = f" and {len(holds) - 1} more" if len(holds) > 1 else ""
        return f"{what} is held for {holder}{others}; this job needs {_needs(demand)}"

    def _missing_pods(self, job: Job) -> str:
        pending = job.states[State.PENDING]
        if pending and not self._session.demand_builder.task_classes(job):
            return "its pods request nothing, and the action backfill is not configured"
        if pending + job.ready >= job.spec.min_member and pending:
            return "it lacks pods for a minTaskMember or a subgroup"
        size = max(job.spec.min_member, 1)
        if failed := job.states[State.FAILED]:
            first = next(task for task in job.tasks.values() if task.state is State.FAILED)
            others = f" and {failed - 1} more" * (failed > 1)
            return (
                f"pod {first.key}{others} failed, which leaves {pending + job.ready} of its {size}"
            )
        if size == 1 and not pending + job.ready:
            return "it has no pod to schedule"
        return f"only {pending + job.ready} of the {pods(size)} of its gang exist"

    def _ahead(self, demand: Demand) -> list[str]:
        pending, session = self._cycle.pending, self._session
        key, pool = pending.position(demand.job), session.pool(demand)
        ahead = [
            (other_key, other.title)
            for equivalents in pending.classes.values()
            if equivalents.queue is demand.queue
            and equivalents.feasible
            and pending.position(equivalents.jobs[0]) < key
            if any(session.pool(each) & pool for each in session.demands(equivalents.jobs[0])[:1])
            for other in equivalents.jobs
            if (other_key := pending.position(other)) < key
        ]
        return [name for _, name in sorted(ahead)]


def _sentence(estimate: Estimate | None) -> str:
    if estimate is None:
        return ""
    start, earliest, latest = estimate.times()
    return f" Estimated start: {start}, {basis(earliest, latest)}."


def _backfill(holds: list[Hold], now: float) -> str:
    if not holds or (until := holds[0].loan_terms[0]) <= now:
        return ""
    return (
        f", and could be backfilled with a time limit that ends by {timestamp(int(until))}"
        f", in {format_duration(int(until - now))}"
    )


def _is_brief(job: Job, reason: Reason) -> bool:
    """Whether the job is starting, or only waits for its pods to be created: not worth a write."""
    if reason.cause is not Cause.PODS:
        return reason.cause is Cause.STARTING
    pods_exist = any(job.states[each] for each in (State.PENDING, State.GATED, State.FAILED))
    return job.admitted and not reason.detail and not pods_exist


def _not_admitted(vote: Vote) -> str:
    return f"{vote.reason}, so it is not admitted"


def _same_limit(shortfall: Shortfall, vote: Vote | None) -> bool:
    other = vote.shortfall if vote else None
    return other is not None and (other.queue, other.resource) == shortfall[:2]


def _disrupted(disruption: Disruption, now: float) -> str:
    pause = f"; it tries again at {timestamp(int(disruption.until))}" * (now < disruption.until)
    return f"{disruption.describe()}, so other nodes are preferred{pause}"


def _needs(demand: Demand) -> str:
    count = len(demand.tasks)
    amounts = ", ".join(f"{format_amount(name, n)} {name}" for name, n in demand.amounts.items())
    more = "a further " if demand.job.ready else ""
    return f"{more}{pods(count)}{' together' * (count > 1)}{f' ({amounts})' * bool(amounts)}"


def _gated_pod(job: Job) -> list[str]:
    """What is wrong with the first of its pods that cannot be scheduled on any node, if one is."""
    gated = (task for task in job.tasks.values() if task.state is State.GATED)
    for task in (*(gated if job.states[State.GATED] else ()), *job.placeholders.values()):
        if task.shape.fault:
            return [f"pod {task.key} cannot be scheduled: {task.shape.fault}"]
        if is_gated(task.pod):
            gates = sorted(task.pod.spec.scheduling_gates, key=lambda gate: gate.name == QUEUE_GATE)
            return [f"pod {task.key} has the scheduling gate {gates[0].name}"]
    return []
