"""Why a job waits, in facts and in plain words."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from lahar.api.disruptions import Disruption
from lahar.api.duration import format_duration
from lahar.api.meta import timestamp
from lahar.api.quantity import add, format_amount
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import FOREVER, State
from lahar.scheduler.actions.preemption import Preemption
from lahar.scheduler.cycle.loop import Cycle
from lahar.scheduler.framework.wait import Cause, Reason
from lahar.scheduler.holds.hold import Hold
from lahar.scheduler.queueing.equivalence import EquivalenceClass
from lahar.scheduler.search.demand import Demand
from lahar.scheduler.status.groups import Story
from lahar.scheduler.views.forecast import expected_starts, foreseeable, may_be_overtaken
from lahar.scheduler.views.no_eviction import pods, why_not_evict
from lahar.scheduler.views.node_counts import NodeCounts, count_nodes, strand

_CENSUS_BUDGET = 20_000
"""How many pods may be looked at as victims at one moment, for all waiting jobs together."""


@dataclass(slots=True)
class Diagnosis:
    cause: Cause
    stage: str
    """`enqueue` or `allocate`."""
    limits: list[str] = field(default_factory=list)
    """What binds, with numbers."""
    nodes: NodeCounts | None = None
    room: int | None = None
    """How many of the pods that it needs would fit on nodes now, if not all."""
    preemption: list[str] = field(default_factory=list)
    """Why evicting will not help."""
    ahead: list[str] = field(default_factory=list)
    """Jobs of its queue that go first, and want the same nodes."""
    holders: list[str] = field(default_factory=list)
    """Jobs that hold room or quota against it."""
    start: float | None = None
    """When it is expected to start."""
    may_be_overtaken: bool = False
    short_of_nodes: bool = False

    @property
    def message(self) -> str:
        parts = [*self.limits, *([str(self.nodes)] if self.nodes else [])]
        if self.start is not None:
            doubt = ", unless other waiting jobs overtake it" if self.may_be_overtaken else ""
            parts.append(f"expected to start by {timestamp(round(self.start))}{doubt}")
        if self.preemption:
            parts.append(f"eviction will not help: {'; '.join(self.preemption)}")
        return " ".join(f"{part[0].upper()}{part[1:]}." for part in parts)


class Diagnoses:
    """Judges waiting jobs at one moment, each equivalence class once, and changes nothing."""

    def __init__(self, cycle: Cycle, now: float, *, depth: int = 16) -> None:
        """`depth` is how many jobs at the head of the line get an estimated start."""
        self._depth = depth
        self._starts: dict[Job, float] = {}
        self._reached = 0
        self._cycle = cycle
        self._session = cycle.session
        self._now = now
        self._by_class: dict[EquivalenceClass, Diagnosis] = {}
        self._census_budget = _CENSUS_BUDGET

    def story(self, job: Job) -> Story | None:
        if in_prebind := self._cycle.prebinder.reason(job, only_slow=True):
            message = Diagnosis(Cause.STARTING, "allocate", [in_prebind]).message
            return Story(Cause.STARTING, lambda: (message, False))
        equivalents = (
            self._cycle.pending.places[job][0] if job in self._cycle.pending.places else None
        )
        if equivalents is None or equivalents.reason is None:
            return None
        # These pass in a moment, and are not worth a write for each job.
        arriving = (
            equivalents.reason.cause is Cause.PODS
            and job.admitted
            and not equivalents.reason.detail
        )
        arriving = arriving and not (job.states[State.GATED] or job.states[State.FAILED])
        if equivalents.reason.cause is Cause.STARTING or (
            arriving and not job.states[State.PENDING]
        ):
            return None

        def tell() -> tuple[str, bool]:
            diagnosis = self.of(job)
            assert diagnosis is not None
            return diagnosis.message, diagnosis.short_of_nodes

        return Story(equivalents.reason.summary, tell)

    def of(self, job: Job, *, thorough: bool = False) -> Diagnosis | None:
        """`thorough` adds what is too dear to find for every job, or too long for an Event."""
        if job.group is None:
            limits = [f"its PodGroup {job.key} does not exist"]
            return Diagnosis(Cause.INVALID, "enqueue", limits) if job.pending else None
        if in_prebind := self._cycle.prebinder.reason(job):
            return Diagnosis(Cause.STARTING, "allocate", [in_prebind])
        if job not in self._cycle.pending.places:
            held_back = _held_back(job)
            return Diagnosis(Cause.PODS, "allocate", held_back) if held_back else None
        equivalents = self._cycle.pending.places[job][0]
        wait = equivalents.reason or Reason(Cause.NODES)
        # A class's jobs fare alike, except that a hold does not bind its own job.
        if thorough or job in self._cycle.holds.plans or wait.cause is Cause.PODS:
            diagnosis = self._diagnose(job, wait, thorough)
        else:
            if equivalents not in self._by_class:
                self._by_class[equivalents] = self._diagnose(job, wait, thorough)
            diagnosis = replace(self._by_class[equivalents])
        if disruptions := job.recent_disruptions(self._now):
            diagnosis.limits = [*diagnosis.limits, _disrupted(disruptions[-1], self._now)]
        diagnosis.start = self._start_of(job)
        if diagnosis.start is not None:
            diagnosis.may_be_overtaken = may_be_overtaken(self._cycle, job, self._now)
        return diagnosis

    @cached_property
    def _foreseeable(self) -> list[Job]:
        return foreseeable(self._cycle, self._depth)

    def _start_of(self, job: Job) -> float | None:
        """Most steps ask about one job, so the first forecast goes no further than that job."""
        jobs = self._foreseeable
        if job not in jobs:
            return None
        if (reach := jobs.index(job) + 1) > self._reached:
            self._reached = len(jobs) if self._reached else reach
            self._starts = expected_starts(self._cycle, jobs[: self._reached], self._now)
        return self._starts.get(job)

    def _lacks_quota(self, demand: Demand, holds: list[Hold]) -> bool:
        with self._session.txn.holding(holds):
            if holds and self._session.over_label_quota(demand):
                return True
        amounts = dict(demand.amounts)
        for hold in holds:
            if hold.demand.queue is demand.queue:
                add(amounts, {name: n for name, n in hold.quota.items() if name in amounts})
        shortfall = self._session.policy.shortfall(demand.queue, amounts)
        return shortfall is not None and not (shortfall.soft or shortfall.of_cluster)

    def _diagnose(self, job: Job, wait: Reason, thorough: bool) -> Diagnosis:
        diagnosis = Diagnosis(wait.cause, "allocate" if job.admitted else "enqueue")
        if wait.refusal:
            diagnosis.limits.append(f"not admitted: {wait.refusal.reason}")
        if wait.cause is Cause.INVALID:
            diagnosis.limits.append(wait.detail)
        elif wait.cause is Cause.STARTING:
            diagnosis.limits.append(f"room is kept for it while {wait.detail}")
        elif wait.cause is Cause.EVICTING:
            diagnosis.limits.append("room is kept for it, and pods are leaving that room")
        elif demands := self._session.demands(job):
            possible = filter(self._session.placer.could_ever_fit, demands)
            self._judge(next(possible, demands[0]), wait, diagnosis, thorough)
        elif wait.cause is Cause.PODS and wait.detail:
            diagnosis.limits.append(wait.detail.removesuffix("."))
        elif job.admitted or job.tasks or not diagnosis.limits:
            diagnosis.limits += _held_back(job) or [self._missing(job)]
        return diagnosis

    def _judge(self, demand: Demand, wait: Reason, diagnosis: Diagnosis, thorough: bool) -> None:
        session, limits = self._session, diagnosis.limits
        held = wait.cause is Cause.HELD
        holds = self._holds_against(demand) if held or thorough else []
        excess = session.over_capability(demand)
        spent = excess or session.over_label_quota(demand)
        shortfall = spent or session.policy.shortfall(demand.queue, demand.amounts)
        told = wait.refusal.shortfall if wait.refusal else None
        if shortfall and not (told and told[:2] == shortfall[:2]):
            if not shortfall.soft or held or thorough:
                limits.append(str(shortfall))
        if excess:
            limits.append("it would not start even with its queue empty")
        with session.txn.dry_run():
            fits = session.placer.place(demand) is not None
        if not fits:
            self._lack_of_room(demand, diagnosis)
        elif held:
            limits.append(f"it needs {_needs(demand)}, and {self._held_for(demand, holds, wait)}")
        elif wait.cause is Cause.PREEMPTED:
            limits.append(f"it needs {_needs(demand)}, and {wait.detail} would evict it at once")
        elif not limits:
            limits.append(f"it needs {_needs(demand)}, and is waiting for its turn")
        over_quota = (
            (spent and not spent.of_cluster)
            or self._lacks_quota(demand, holds if held else [])
            or (wait.refusal and not wait.refusal.for_nodes)
        )
        too_small = wait.refusal is not None or (shortfall is not None and shortfall.of_cluster)
        diagnosis.short_of_nodes = (held or not fits or too_small) and not over_quota
        if wait.cause is not Cause.NEVER:
            actions = [a.rules for a in self._cycle.attempts.actions if isinstance(a, Preemption)]
            census = thorough or self._census_budget > 0
            self._census_budget -= len(session.cluster.tasks) * len(actions)
            diagnosis.preemption = why_not_evict(session, actions, demand, self._now, census=census)
        if thorough:
            if fits:
                diagnosis.nodes = count_nodes(session, demand.tasks[0])
            if wait.cause is not Cause.NEVER:
                diagnosis.holders = [hold.job.name for hold in holds]
                diagnosis.ahead = self._ahead(demand)

    def _lack_of_room(self, demand: Demand, diagnosis: Diagnosis) -> None:
        never = not self._session.placer.could_ever_fit(demand)
        placed, diagnosis.nodes = strand(self._session, demand)
        size = len(demand.tasks)
        verb = "cannot fit even on an empty cluster" if never else "must wait for room"
        if diagnosis.cause is Cause.NEVER and not never:
            verb = "has no node to go to" if self._session.barred(demand) else "lacks room too"
        room = f", and there is room for {placed}{' now' * never}" if 0 < placed < size else ""
        diagnosis.limits.append(f"it {verb}: it needs {_needs(demand)}{room}")
        if diagnosis.nodes is None:
            diagnosis.limits.append("no network domain within its topology limit has the room")
        else:
            diagnosis.room = placed

    def _holds_against(self, demand: Demand) -> list[Hold]:
        """The planned holds that outrank it and share its nodes or its quota, first one first."""
        equivalents = self._cycle.pending.places[demand.job][0]
        shortfall = self._session.policy.shortfall(demand.queue, demand.amounts)
        over_share = not equivalents.urgent and shortfall is not None and shortfall.soft
        must, _ = self._cycle.holds.against(
            demand, self._now, over_share=over_share, planning=False
        )
        pool = self._session.pool(demand)
        return [h for h in must if h.nodes & pool or (h.quota and h.queue is demand.queue)]

    def _held_for(self, demand: Demand, holds: list[Hold], wait: Reason) -> str:
        if not holds:
            return f"the room is held for {wait.detail}"
        first = holds[0]
        quota = self._lacks_quota(demand, holds)
        what = f"the quota of queue {demand.queue.name}" if quota else "the room"
        others = f" and {len(holds) - 1} more" if len(holds) > 1 else ""
        text = f"{what} is held for {first.job.name}{others}"
        if self._now < first.start < FOREVER:
            text += (
                f"; work whose time limit ends by {timestamp(int(first.start))}, "
                f"in {format_duration(int(first.start - self._now))}, may use it"
            )
        return text

    def _missing(self, job: Job) -> str:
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
        return f"only {pending + job.ready} of the {pods(size)} of its gang exist"

    def _ahead(self, demand: Demand) -> list[str]:
        pending, session = self._cycle.pending, self._session
        key, pool = pending.places[demand.job][1], session.pool(demand)
        ahead = [
            (other_key, other.name)
            for equivalents in pending.classes.values()
            if equivalents.queue is demand.queue
            and equivalents.feasible
            and equivalents.job_keys[0] < key
            if any(session.pool(each) & pool for each in session.demands(equivalents.jobs[0])[:1])
            for other_key, other in zip(equivalents.job_keys, equivalents.jobs, strict=True)
            if other_key < key
        ]
        return [name for _, name in sorted(ahead)]


def _disrupted(disruption: Disruption, now: float) -> str:
    pause = f"; it tries again at {timestamp(int(disruption.until))}" * (now < disruption.until)
    return f"{disruption.describe()}, so other nodes are preferred{pause}"


def _needs(demand: Demand) -> str:
    count = len(demand.tasks)
    amounts = ", ".join(f"{format_amount(name, n)} {name}" for name, n in demand.amounts.items())
    more = "a further " if demand.job.ready else ""
    return f"{more}{pods(count)}{' together' * (count > 1)}{f' ({amounts})' * bool(amounts)}"


def _held_back(job: Job) -> list[str]:
    gated = (task for task in job.tasks.values() if task.state is State.GATED)
    for task in (*(gated if job.states[State.GATED] else ()), *job.placeholders.values()):
        if task.shape.fault:
            return [f"pod {task.key} cannot be scheduled: {task.shape.fault}"]
        if gates := task.pod.spec.scheduling_gates:
            return [f"pod {task.key} has the scheduling gate {gates[0].name}"]
    return []
