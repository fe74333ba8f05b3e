"""What a job asks for in one turn: the rest of its gang, or one more pod."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby

from lahar.api.quantity import Resources, add
from lahar.cluster.job import Job, Kind, Subgroup
from lahar.cluster.queues import Queue
from lahar.cluster.task import Task
from lahar.scheduler.fit import Fit
from lahar.scheduler.policy import Policy

_MOST_KINDS_PUT_FIRST = 4

Run = list[Task]
"""Tasks of one kind."""


@dataclass(slots=True)
class Demand:
    """Tasks to be placed together or not at all."""

    job: Job
    queue: Queue
    runs: list[Run]
    tasks: list[Task]
    amounts: Resources

    @staticmethod
    def of(job: Job, runs: list[Run]) -> "Demand":
        assert job.queue is not None
        amounts: Resources = {}
        for run in runs:
            add(amounts, run[0].shape.charge, len(run))
        return Demand(job, job.queue, runs, [task for run in runs for task in run], amounts)

    @property
    def expected(self) -> bool:
        """Whether nothing can be bound yet, because the pods that start first do not exist."""
        return self.job.awaits_gang or all(run[0].expected for run in self.runs)

    @property
    def quota(self) -> Resources:
        """What its queue must have room for: before admission, all that the group declares."""
        if self.job.admitted or self.job.owner:
            return self.amounts
        declared = self.job.min_resources
        return {
            name: max(self.amounts.get(name, 0), declared.get(name, 0))
            for name in self.amounts | declared
        }

    def parts(self) -> Iterator[tuple[Subgroup | None, list[Run]]]:
        """Subgroups with a topology limit of their own, then all the rest."""

        def confined(run: Run) -> Subgroup | None:
            subgroup = run[0].subgroup
            return subgroup if subgroup and subgroup.policy.network_topology else None

        for part, runs in groupby(filter(confined, self.runs), confined):
            yield part, list(runs)
        if rest := [run for run in self.runs if not confined(run)]:
            yield None, rest


class Selector:
    """Picks the tasks that make up a demand. A gang that needs fewer pods than it has can be
    made up in several ways, and the likeliest are offered."""

    def __init__(self, policy: Policy, fit: Fit) -> None:
        self._policy = policy
        self._fit = fit
        self._backfills = "backfill" in policy.config.actions

    def kinds(self, job: Job) -> list[Kind]:
        """The kinds of its pending pods in task order; of the stand-ins while it has any."""
        kinds = job.pending_kinds()
        if not self._backfills and (
            self._policy.started(job) or not any(kind.shape.request for kind in kinds)
        ):
            kinds = [kind for kind in kinds if kind.shape.request]
        if len(kinds) > 1:
            kinds.sort(key=lambda kind: self._policy.task_key(job.pending[kind][0]))
        return kinds

    def has_gang(self, job: Job) -> bool:
        """Whether enough real pods are pending to start the job."""
        later = job.dependent_minimums
        kinds = [kind for kind in job.pending if not (kind.expected or kind.role in later)]
        return self._counts(job, kinds, lambda kind: len(job.pending[kind])) is not None

    def demands(self, job: Job, room: Callable[[Task], int]) -> list[Demand]:
        """Alternatives, best first. `room` is how many of a task could be placed now."""
        kinds = self.kinds(job)
        offered: list[dict[Kind, int]] = []
        choices = self._extras if self._policy.started(job) else self._gangs
        dependents: dict[Kind, int] = {}
        if job.dependent_minimums and self._policy.gangs:
            dependents, lacking = _dependents(job), job.dependents_lacking()
            if self._policy.started(job):
                if dependents:
                    return [Demand.of(job, [job.pending[k][:n] for k, n in dependents.items()])]
                kinds = [kind for kind in kinds if kind.role not in lacking]
            else:
                kinds = [kind for kind in kinds if kind.role not in job.dependent_minimums]
        for counts in choices(job, kinds, room):
            if counts and counts | dependents not in offered:
                offered.append(counts | dependents)
        return [
            Demand.of(job, [job.pending[kind][:n] for kind, n in counts.items()])
            for counts in offered
        ]

    def with_replicas(self, demand: Demand, most: int) -> Demand:
        """A service's demand with further equal replicas, up to `most` pods in all."""
        run = demand.job.pending[Kind.of(demand.runs[-1][0])]
        more = max(most - len(demand.tasks), 0)
        return Demand.of(demand.job, [*demand.runs[:-1], run[: len(demand.runs[-1]) + more]])

    def _extras(
        self, job: Job, kinds: list[Kind], _: Callable[[Task], int]
    ) -> Iterator[dict[Kind, int] | None]:
        tried = set()
        for kind in kinds:
            likeness = (kind.shape, kind.subgroup and kind.subgroup.ready, kind.may_preempt)
            if likeness in tried:
                continue
            counts: dict[Kind, int] = {}
            lacking = (
                kind.subgroup.policy.sub_group_size - kind.subgroup.ready if kind.subgroup else 0
            )
            among = (
                [each for each in kinds if each.subgroup is kind.subgroup]
                if lacking > 0
                else [kind]
            )
            if _fill(counts, among, max(lacking, 1), lambda each: len(job.pending[each])):
                if not kind.peers:
                    tried.add(likeness)
                yield counts

    def _gangs(
        self, job: Job, kinds: list[Kind], room: Callable[[Task], int]
    ) -> Iterator[dict[Kind, int] | None]:
        def pending(kind: Kind) -> int:
            return len(job.pending[kind])

        def capped(limit: Callable[[Task], int]) -> Callable[[Kind], int]:
            most = {kind: min(pending(kind), limit(job.pending[kind][0])) for kind in kinds}
            return most.__getitem__

        in_order = self._counts(job, kinds, pending)
        if not in_order or len(kinds) == 1 or all(in_order.get(k) == pending(k) for k in kinds):
            yield in_order
            return
        possible = capped(self._fit.room_when_empty)
        yield self._counts(job, kinds, possible) or in_order
        yield self._counts(job, kinds, capped(room))
        # The kind that the cluster holds most of is the smallest.
        smallest_first = sorted(kinds, key=lambda k: -self._fit.room_when_empty(job.pending[k][0]))
        yield self._counts(job, smallest_first, possible)
        for first in kinds[1:_MOST_KINDS_PUT_FIRST]:
            yield self._counts(
                job, [first, *(each for each in kinds if each is not first)], possible
            )
        if not all(kind.may_preempt for kind in in_order):
            yield self._counts(job, [kind for kind in kinds if kind.may_preempt], possible)
        if any(kind.shape.pod_rules and kind.shape.pod_rules.beside for kind in kinds):
            # A member may have to sit beside a pod that the gang could otherwise do without.
            yield {
                kind: max(in_order.get(kind, 0), 1) for kind in kinds if not kind.subgroup
            } | in_order

    def _counts(
        self, job: Job, kinds: list[Kind], most: Callable[[Kind], int]
    ) -> dict[Kind, int] | None:
        """How many of each kind start the job: its subgroups, its roles, then anything."""
        counts: dict[Kind, int] = {}
        if not self._policy.gangs:
            return counts if _fill(counts, kinds, 1, most) else None
        if len(kinds) == 1 and not job.ready and not job.spec.sub_group_policy:
            # The common gang of equal pods, which has no choice to make.
            other_roles = any(n for role, n in job.role_minimums.items() if role != kinds[0].role)
            size = max(job.spec.min_member, 1)
            return None if other_roles or most(kinds[0]) < size else {kinds[0]: size}
        by_subgroup: dict[Subgroup, list[Kind]] = {}
        for kind in kinds:
            if kind.subgroup and kind.subgroup.ready < kind.subgroup.policy.sub_group_size:
                by_subgroup.setdefault(kind.subgroup, []).append(kind)
        loose = [kind for kind in kinds if kind.subgroup not in by_subgroup]

        def take_subgroup(wanted: Callable[[Subgroup], bool]) -> bool:
            for subgroup, among in by_subgroup.items():
                lacking = subgroup.policy.sub_group_size - subgroup.ready
                if wanted(subgroup) and sum(map(most, among)) >= lacking:
                    loose.extend(by_subgroup.pop(subgroup))
                    return _fill(counts, among, lacking, most)
            return False

        def take(role: str | None, total: int) -> bool:
            def counted(kind: Kind) -> bool:
                return role in (None, kind.role)

            while True:
                lacking = total - sum(n for kind, n in counts.items() if counted(kind))
                if _fill(counts, list(filter(counted, loose)), lacking, most):
                    return True
                if not take_subgroup(lambda each: any(map(counted, by_subgroup[each]))):
                    return False

        for policy in job.spec.sub_group_policy:
            for _ in range(job.subgroups_lacking(policy)):
                if not take_subgroup(lambda each, name=policy.name: each.policy.name == name):  # type: ignore[misc]
                    return None
        for role, minimum in job.role_minimums.items():
            if not take(role, minimum - job.ready_by_role[role]):
                return None
        if not take(None, max(job.spec.min_member, 1) - job.ready):
            return None
        if by_subgroup or job.subgroups:
            return counts
        return {kind: counts[kind] for kind in kinds if kind in counts}


def _dependents(job: Job) -> dict[Kind, int]:
    """The pods or placeholders that each dependent task lacks, if it has enough of them."""
    counts: dict[Kind, int] = {}
    kinds = job.pending_kinds()
    for role, lacking in job.dependents_lacking().items():
        own: dict[Kind, int] = {}
        if _fill(own, [k for k in kinds if k.role == role], lacking, lambda k: len(job.pending[k])):
            counts |= own
    return counts


def _fill(
    counts: dict[Kind, int], kinds: list[Kind], lacking: int, most: Callable[[Kind], int]
) -> bool:
    """Add `lacking` tasks of these kinds to `counts`, or as many as there are."""
    for kind in kinds:
        more = min(lacking, most(kind) - counts.get(kind, 0))
        if more > 0:
            counts[kind] = counts.get(kind, 0) + more
            lacking -= more
    return lacking <= 0
