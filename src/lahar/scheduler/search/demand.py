"""What a job asks for in one turn: the rest of its gang, or one more pod."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby

from lahar.api.quantity import Resources, add
from lahar.cluster.model.job import Job, Subgroup, TaskClass
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import Task
from lahar.scheduler.framework.policy import Policy
from lahar.scheduler.search.fit import Fit

_MOST_KINDS_PUT_FIRST = 4

PodSet = list[Task]
"""Tasks of one kind."""


@dataclass(slots=True)
class Demand:
    """Tasks to be placed together or not at all."""

    job: Job
    queue: Queue
    pod_sets: list[PodSet]
    tasks: list[Task]
    amounts: Resources

    @staticmethod
    def of(job: Job, pod_sets: list[PodSet]) -> "Demand":
        assert job.queue is not None
        amounts: Resources = {}
        for pod_set in pod_sets:
            add(amounts, pod_set[0].shape.charge, len(pod_set))
        return Demand(
            job, job.queue, pod_sets, [task for pod_set in pod_sets for task in pod_set], amounts
        )

    @property
    def awaits_pods(self) -> bool:
        """Whether nothing can be bound yet, because the pods that start first do not exist."""
        return self.job.awaits_gang or all(pod_set[0].is_placeholder for pod_set in self.pod_sets)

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

    def parts(self) -> Iterator[tuple[Subgroup | None, list[PodSet]]]:
        """Subgroups with a topology limit of their own, then all the rest."""

        def confined(pod_set: PodSet) -> Subgroup | None:
            subgroup = pod_set[0].subgroup
            return subgroup if subgroup and subgroup.policy.network_topology else None

        for part, pod_sets in groupby(filter(confined, self.pod_sets), confined):
            yield part, list(pod_sets)
        if rest := [pod_set for pod_set in self.pod_sets if not confined(pod_set)]:
            yield None, rest


class Selector:
    """Picks the tasks that make up a demand. A gang that needs fewer pods than it has can be
    made up in several ways, and the likeliest are offered."""

    def __init__(self, policy: Policy, fit: Fit) -> None:
        self._policy = policy
        self._fit = fit
        self._backfills = "backfill" in policy.config.actions

    def task_classes(self, job: Job) -> list[TaskClass]:
        """The kinds of its pending pods in task order; of the stand-ins while it has any."""
        task_classes = job.pending_classes()
        if not self._backfills and (
            self._policy.started(job)
            or not any(task_class.shape.request for task_class in task_classes)
        ):
            task_classes = [task_class for task_class in task_classes if task_class.shape.request]
        if len(task_classes) > 1:
            task_classes.sort(
                key=lambda task_class: self._policy.task_key(job.pending[task_class][0])
            )
        return task_classes

    def has_gang(self, job: Job) -> bool:
        """Whether enough real pods are pending to start the job."""
        later = job.dependent_minimums
        task_classes = [
            task_class
            for task_class in job.pending
            if not (task_class.is_placeholder or task_class.role in later)
        ]
        return (
            self._counts(job, task_classes, lambda task_class: len(job.pending[task_class]))
            is not None
        )

    def demands(self, job: Job, room: Callable[[Task], int]) -> list[Demand]:
        """Alternatives, best first. `room` is how many of a task could be placed now."""
        task_classes = self.task_classes(job)
        offered: list[dict[TaskClass, int]] = []
        choices = self._extras if self._policy.started(job) else self._gangs
        dependents: dict[TaskClass, int] = {}
        if job.dependent_minimums and self._policy.gangs:
            dependents, lacking = _dependents(job), job.dependents_lacking()
            if self._policy.started(job):
                if dependents:
                    return [Demand.of(job, [job.pending[k][:n] for k, n in dependents.items()])]
                task_classes = [
                    task_class for task_class in task_classes if task_class.role not in lacking
                ]
            else:
                task_classes = [
                    task_class
                    for task_class in task_classes
                    if task_class.role not in job.dependent_minimums
                ]
        for counts in choices(job, task_classes, room):
            if counts and counts | dependents not in offered:
                offered.append(counts | dependents)
        return [
            Demand.of(job, [job.pending[task_class][:n] for task_class, n in counts.items()])
            for counts in offered
        ]

    def with_replicas(self, demand: Demand, most: int) -> Demand:
        """A service's demand with further equal replicas, up to `most` pods in all."""
        pod_set = demand.job.pending[TaskClass.of(demand.pod_sets[-1][0])]
        more = max(most - len(demand.tasks), 0)
        return Demand.of(
            demand.job, [*demand.pod_sets[:-1], pod_set[: len(demand.pod_sets[-1]) + more]]
        )

    def _extras(
        self, job: Job, task_classes: list[TaskClass], _: Callable[[Task], int]
    ) -> Iterator[dict[TaskClass, int] | None]:
        tried = set()
        for task_class in task_classes:
            likeness = (
                task_class.shape,
                task_class.subgroup and task_class.subgroup.ready,
                task_class.may_preempt,
            )
            if likeness in tried:
                continue
            counts: dict[TaskClass, int] = {}
            lacking = (
                task_class.subgroup.policy.sub_group_size - task_class.subgroup.ready
                if task_class.subgroup
                else 0
            )
            among = (
                [each for each in task_classes if each.subgroup is task_class.subgroup]
                if lacking > 0
                else [task_class]
            )
            if _fill(counts, among, max(lacking, 1), lambda each: len(job.pending[each])):
                if not task_class.peers:
                    tried.add(likeness)
                yield counts

    def _gangs(
        self, job: Job, task_classes: list[TaskClass], room: Callable[[Task], int]
    ) -> Iterator[dict[TaskClass, int] | None]:
        def pending(task_class: TaskClass) -> int:
            return len(job.pending[task_class])

        def capped(limit: Callable[[Task], int]) -> Callable[[TaskClass], int]:
            most = {
                task_class: min(pending(task_class), limit(job.pending[task_class][0]))
                for task_class in task_classes
            }
            return most.__getitem__

        in_order = self._counts(job, task_classes, pending)
        if (
            not in_order
            or len(task_classes) == 1
            or all(in_order.get(k) == pending(k) for k in task_classes)
        ):
            yield in_order
            return
        possible = capped(self._fit.room_when_empty)
        yield self._counts(job, task_classes, possible) or in_order
        yield self._counts(job, task_classes, capped(room))
        # The kind that the cluster holds most of is the smallest.
        smallest_first = sorted(
            task_classes, key=lambda k: -self._fit.room_when_empty(job.pending[k][0])
        )
        yield self._counts(job, smallest_first, possible)
        for first in task_classes[1:_MOST_KINDS_PUT_FIRST]:
            yield self._counts(
                job, [first, *(each for each in task_classes if each is not first)], possible
            )
        if not all(task_class.may_preempt for task_class in in_order):
            yield self._counts(
                job, [task_class for task_class in task_classes if task_class.may_preempt], possible
            )
        if any(
            task_class.shape.pod_rules and task_class.shape.pod_rules.beside
            for task_class in task_classes
        ):
            # A member may have to sit beside a pod that the gang could otherwise do without.
            yield {
                task_class: max(in_order.get(task_class, 0), 1)
                for task_class in task_classes
                if not task_class.subgroup
            } | in_order

    def _counts(
        self, job: Job, task_classes: list[TaskClass], most: Callable[[TaskClass], int]
    ) -> dict[TaskClass, int] | None:
        """How many of each kind start the job: its subgroups, its roles, then anything."""
        counts: dict[TaskClass, int] = {}
        if not self._policy.gangs:
            return counts if _fill(counts, task_classes, 1, most) else None
        if len(task_classes) == 1 and not job.ready and not job.spec.sub_group_policy:
            # The common gang of equal pods, which has no choice to make.
            other_roles = any(
                n for role, n in job.role_minimums.items() if role != task_classes[0].role
            )
            size = max(job.spec.min_member, 1)
            return None if other_roles or most(task_classes[0]) < size else {task_classes[0]: size}
        by_subgroup: dict[Subgroup, list[TaskClass]] = {}
        for task_class in task_classes:
            if (
                task_class.subgroup
                and task_class.subgroup.ready < task_class.subgroup.policy.sub_group_size
            ):
                by_subgroup.setdefault(task_class.subgroup, []).append(task_class)
        loose = [
            task_class for task_class in task_classes if task_class.subgroup not in by_subgroup
        ]

        def take_subgroup(wanted: Callable[[Subgroup], bool]) -> bool:
            for subgroup, among in by_subgroup.items():
                lacking = subgroup.policy.sub_group_size - subgroup.ready
                if wanted(subgroup) and sum(map(most, among)) >= lacking:
                    loose.extend(by_subgroup.pop(subgroup))
                    return _fill(counts, among, lacking, most)
            return False

        def take(role: str | None, total: int) -> bool:
            def counted(task_class: TaskClass) -> bool:
                return role in (None, task_class.role)

            while True:
                lacking = total - sum(n for task_class, n in counts.items() if counted(task_class))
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
        return {
            task_class: counts[task_class] for task_class in task_classes if task_class in counts
        }


def _dependents(job: Job) -> dict[TaskClass, int]:
    """The pods or placeholders that each dependent task lacks, if it has enough of them."""
    counts: dict[TaskClass, int] = {}
    task_classes = job.pending_classes()
    for role, lacking in job.dependents_lacking().items():
        own: dict[TaskClass, int] = {}
        if _fill(
            own, [k for k in task_classes if k.role == role], lacking, lambda k: len(job.pending[k])
        ):
            counts |= own
    return counts


def _fill(
    counts: dict[TaskClass, int],
    task_classes: list[TaskClass],
    lacking: int,
    most: Callable[[TaskClass], int],
) -> bool:
    """Add `lacking` tasks of these kinds to `counts`, or as many as there are."""
    for task_class in task_classes:
        more = min(lacking, most(task_class) - counts.get(task_class, 0))
        if more > 0:
            counts[task_class] = counts.get(task_class, 0) + more
            lacking -= more
    return lacking <= 0
