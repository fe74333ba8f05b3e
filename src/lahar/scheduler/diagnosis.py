"""Why a job waits, in facts and in plain words."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from lahar.api.duration import format_duration
from lahar.api.meta import timestamp
from lahar.api.quantity import format_amount
from lahar.cluster.job import Job
from lahar.cluster.task import FOREVER, State, Task
from lahar.scheduler.cycle import Cycle
from lahar.scheduler.demand import Demand
from lahar.scheduler.forecast import expected_starts
from lahar.scheduler.line import Lane
from lahar.scheduler.status import Story
from lahar.scheduler.verdict import Verdict
from lahar.scheduler.victims import Victims
from lahar.scheduler.wait import Cause, Wait

_REASONS_NAMED = 4


@dataclass(slots=True)
class NodeCounts:
    """The nodes as one pod finds them. A node counts once in the totals, and under every reason
    of its own verdict."""

    total: int
    fit: int
    busy: int
    never: int
    busy_reasons: dict[str, int]
    never_reasons: dict[str, int]

    def __str__(self) -> str:
        parts = [f"{self.fit}/{self.total} nodes fit"]
        for count, what, reasons in (
            (self.busy, "busy", self.busy_reasons),
            (self.never, "never will", self.never_reasons),
        ):
            if count:
                named = [f"{n} {reason}" for reason, n in list(reasons.items())[:_REASONS_NAMED]]
                more = ", ..." if len(reasons) > _REASONS_NAMED else ""
                parts.append(f"{count} {what} ({', '.join(named)}{more})")
        return "; ".join(parts)


@dataclass(slots=True)
class Diagnosis:
    cause: Cause
    stage: str
    """`enqueue` or `allocate`."""
    limits: list[str] = field(default_factory=list)
    """What binds, with numbers."""
    nodes: NodeCounts | None = None
    preemption: list[str] = field(default_factory=list)
    """Why evicting will not help."""
    ahead: list[str] = field(default_factory=list)
    """Jobs that go first, and want the same nodes."""
    start: float | None = None
    """When it is expected to start."""
    short_of_nodes: bool = False

    @property
    def message(self) -> str:
        parts = [*self.limits, *([str(self.nodes)] if self.nodes else [])]
        if self.start is not None:
            parts.append(f"expected to start by {timestamp(round(self.start))}")
        if self.preemption:
            parts.append(f"eviction will not help: {self.preemption[0]}")
        text = ". ".join(part[0].upper() + part[1:] for part in parts)
        return f"{text}."


class Diagnoses:
    """Judges waiting jobs at one moment, each lane once, and changes nothing."""

    def __init__(self, cycle: Cycle, now: float) -> None:
        self._cycle = cycle
        self._session = cycle.session
        self._now = now
        self._by_lane: dict[Lane, Diagnosis] = {}
        self._starts: dict[Job, float] | None = None

    def story(self, job: Job) -> Story | None:
        lane = self._cycle.line.places[job][0] if job in self._cycle.line.places else None
        if lane is None or lane.wait is None:
            return None
        # These pass in a moment, and are not worth a write for each job.
        arriving = lane.wait.cause is Cause.PODS and job.admitted and not job.states[State.GATED]
        if lane.wait.cause is Cause.STARTING or (arriving and not job.states[State.PENDING]):
            return None

        def tell() -> tuple[str, bool]:
            diagnosis = self.of(job)
            assert diagnosis is not None
            return diagnosis.message, diagnosis.short_of_nodes

        return Story((lane.wait.summary, self._quota_binds(job, lane)), tell)

    def of(self, job: Job, *, thorough: bool = False) -> Diagnosis | None:
        """`thorough` also finds the jobs that are ahead."""
        if job.group is None:
            limits = [f"its PodGroup {job.key} does not exist"]
            return Diagnosis(Cause.INVALID, "enqueue", limits) if job.pending else None
        if job not in self._cycle.line.places:
            held_back = self._held_back(job)
            return Diagnosis(Cause.PODS, "allocate", held_back) if held_back else None
        lane = self._cycle.line.places[job][0]
        if lane not in self._by_lane:
            self._by_lane[lane] = self._diagnose(job, lane.wait or Wait(Cause.NODES))
        diagnosis = replace(self._by_lane[lane])
        if job in self._cycle.holds.ranks:
            if self._starts is None:
                self._starts = expected_starts(self._cycle, self._now)
            diagnosis.start = self._starts.get(job)
        if thorough:
            diagnosis.ahead = self._ahead(job)
        return diagnosis

    def count_nodes(self, task: Task) -> NodeCounts:
        fit, present = self._session.fit, self._session.cluster.nodes.present
        verdicts = fit.verdicts(task)
        masks: dict[tuple[Verdict, str], np.ndarray[tuple[int, ...], np.dtype[np.bool_]]] = {}
        for nodes, verdict, reason, _ in fit.rejections(task):
            masks[verdict, reason] = masks.get((verdict, reason), False) | nodes
        reasons: dict[Verdict, Counter[str]] = {Verdict.BUSY: Counter(), Verdict.NEVER: Counter()}
        for (verdict, reason), nodes in masks.items():
            if count := int(np.count_nonzero(nodes & present & (verdicts == verdict))):
                reasons[verdict][reason] = count
        fits, busy, never = (int(np.count_nonzero(present & (verdicts == v))) for v in Verdict)
        by_count = (dict(reasons[each].most_common()) for each in (Verdict.BUSY, Verdict.NEVER))
        return NodeCounts(fits + busy + never, fits, busy, never, *by_count)

    def _quota_binds(self, job: Job, lane: Lane) -> bool:
        """Whether a job that is short of nodes is short of quota too; more nodes would not do."""
        if lane.wait is None or lane.wait.cause is not Cause.NODES or not lane.queue.limited:
            return False
        demands = self._session.demands(job)
        shortfall = demands and self._session.policy.shortfall(lane.queue, demands[0].amounts)
        return bool(shortfall and not shortfall.soft)

    def _diagnose(self, job: Job, wait: Wait) -> Diagnosis:
        diagnosis = Diagnosis(wait.cause, "allocate" if job.admitted else "enqueue")
        if wait.refusal:
            diagnosis.limits.append(f"not admitted: {wait.refusal}")
        demands = [] if wait.cause is Cause.INVALID else self._session.demands(job)
        if wait.cause is Cause.INVALID:
            diagnosis.limits.append(wait.detail)
        elif wait.cause is Cause.STARTING:
            diagnosis.limits.append(f"room is kept for it while {wait.detail}")
        elif wait.cause is Cause.EVICTING:
            diagnosis.limits.append("room is kept for it, and pods are leaving that room")
        elif demands:
            self._judge(demands[0], wait, diagnosis)
        elif job.admitted or job.tasks:
            diagnosis.limits += self._held_back(job) or [self._missing(job)]
        return diagnosis

    def _judge(self, demand: Demand, wait: Wait, diagnosis: Diagnosis) -> None:
        session, job = self._session, demand.job
        shortfall = session.over_capability(demand)
        shortfall = shortfall or session.policy.shortfall(demand.queue, demand.amounts)
        hard = shortfall is not None and not shortfall.soft
        if shortfall and str(shortfall) not in wait.refusal and (hard or wait.cause is Cause.HELD):
            diagnosis.limits.append(str(shortfall))
        needs = self._needs(demand)
        with session.txn.dry_run():
            fits = session.placer.place(demand) is not None
        if not fits:
            never = not session.placer.could_ever_fit(demand)
            placed, stranded = self._stranded(demand)
            verb = "cannot fit even on an empty cluster" if never else "must wait for room"
            room = f", and there is room for {placed}" if 0 < placed < len(demand.tasks) else ""
            diagnosis.limits.append(f"it {verb}: it needs {needs}{room}")
            diagnosis.nodes = stranded
            if stranded is None:
                diagnosis.limits.append("no network domain within its topology limit has the room")
        elif wait.cause is Cause.HELD:
            diagnosis.limits.append(f"it needs {needs}, and {self._holders(demand, wait)}")
        elif not diagnosis.limits:
            diagnosis.limits.append(f"it needs {needs}, and is waiting for its turn")
        diagnosis.short_of_nodes = (
            not hard and job.admitted and (not fits or wait.cause is Cause.HELD)
        )
        if wait.cause is not Cause.NEVER:
            diagnosis.preemption = self._why_not_evict(demand)

    def _needs(self, demand: Demand) -> str:
        count = len(demand.tasks)
        amounts = ", ".join(
            f"{format_amount(name, n)} {name}" for name, n in demand.amounts.items()
        )
        pods = "1 pod" if count == 1 else f"{count} pods together"
        more = "a further " if demand.job.ready else ""
        return f"{more}{pods} ({amounts})" if amounts else f"{more}{pods}"

    def _stranded(self, demand: Demand) -> tuple[int, NodeCounts | None]:
        """How many members fit, and the nodes as the first that does not finds them."""
        session, placed = self._session, 0
        with session.txn.dry_run():
            for run in session.placer.hardest_first(demand.runs):
                done = 0
                while done < len(run):
                    rows = session.fit.choose(run[done], len(run) - done, None)
                    if not rows:
                        return placed + done, self.count_nodes(run[done])
                    for row in rows:
                        session.placer.put(run[done], row)
                        done += 1
                placed += done
        return placed, None

    def _holders(self, demand: Demand, wait: Wait) -> str:
        holds = self._cycle.holds
        pool = self._session.pool(demand)
        rivals = [
            hold
            for hold in holds.plans.values()
            if hold.job is not demand.job and (hold.quota or self._session.pool(hold.demand) & pool)
        ]
        first = min(rivals, key=lambda hold: holds.ranks[hold.job], default=None)
        if first is None:
            return f"the room is held for {wait.detail}"
        what = "room and quota are" if any(first.quota.values()) else "room is"
        others = f" and {len(rivals) - 1} more" if len(rivals) > 1 else ""
        text = f"the {what} held for {first.job.name}{others}"
        if self._now < first.start < FOREVER:
            gap = format_duration(first.start - self._now)
            text += f"; work with a time limit of up to {gap} may use it"
        return text

    def _why_not_evict(self, demand: Demand) -> list[str]:
        session, evictions = self._session, self._cycle.turns.evictions
        if not evictions.rules:
            return ["neither preempt nor reclaim is among the actions"]
        reasons = []
        for rules in evictions.rules:
            if barred := rules.bars_claimant(demand, session.cluster):
                reasons.append(f"{rules.action}: {barred}")
                continue
            victims = Victims(session.cluster, rules, demand, self._now)
            victims.breaking = rules.may_break
            spared = victims.spared
            with session.txn.dry_run():
                taken: dict[Task, None] = {}
                for task in sorted(victims, key=victims.price):
                    unit, reason = ([], None) if task in taken else victims.judge(task, taken)
                    if reason:
                        spared[reason] += 1
                    for each in () if reason else unit:
                        taken[each] = None
                        session.txn.remove(each)
            kept = [f"{n} stay because {why}" for why, n in (+spared).most_common(_REASONS_NAMED)]
            if taken:
                kept.insert(0, f"evicting all {len(taken)} pods that may go would not be enough")
            where = "other queues run" if rules.reclaim else "its queue runs"
            reasons.append(f"{rules.action}: {'; '.join(kept) or f'{where} no other pods'}")
        return reasons

    def _held_back(self, job: Job) -> list[str]:
        gated = (task for task in job.tasks.values() if task.state is State.GATED)
        for task in (*(gated if job.states[State.GATED] else ()), *job.expected.values()):
            if task.shape.fault:
                return [f"pod {task.key} cannot be scheduled: {task.shape.fault}"]
            if gates := task.pod.spec.scheduling_gates:
                return [f"pod {task.key} has the scheduling gate {gates[0].name}"]
        return []

    def _missing(self, job: Job) -> str:
        pending = job.states[State.PENDING]
        if pending and not self._session.selector.kinds(job):
            return "its pods request nothing, and the action backfill is not configured"
        if pending + job.ready >= job.spec.min_member and pending:
            return "it lacks pods for a minTaskMember or a subgroup"
        size = max(job.spec.min_member, 1)
        return f"only {pending + job.ready} of the {size} pods of its gang exist"

    def _ahead(self, job: Job) -> list[str]:
        line, session = self._cycle.line, self._session
        demands, key = session.demands(job), line.places[job][1]
        pool = session.pool(demands[0]) if demands else -1
        ahead = [
            (other_key, other.name)
            for lane in line.lanes.values()
            if lane.queue is job.queue and lane.possible
            if any(session.pool(each) & pool for each in session.demands(lane.jobs[0])[:1])
            for other_key, other in zip(lane.keys, lane.jobs, strict=True)
            if other_key < key
        ]
        return [name for _, name in sorted(ahead)]
