"""What a job asks for in one scheduling attempt: the rest of its gang, or one more pod."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby

from lahar.api.quantity import Resources, add
from lahar.cluster.model.job import Job, Subgroup, TaskClass
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import Task
from lahar.scheduler.framework.policy import Policy
from lahar.scheduler.framework.verdict import Verdict
from lahar.scheduler.search.fit import Fit

_MOST_CLASSES_TRIED_FIRST = 4

PodSet = list[Task]
"""Tasks that are interchangeable."""
_Pending = dict[TaskClass, list[Task]]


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
        tasks: list[Task] = []
        for pod_set in pod_sets:
            add(amounts, pod_set[0].shape.charge, len(pod_set))
            tasks += pod_set
        return Demand(job, job.queue, pod_sets, tasks, amounts)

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

    @property
    def never_ends(self) -> bool:
        return any(pods[0].is_service for pods in self.pod_sets)

    def parts(self) -> Iterator[tuple[Subgroup | None, list[PodSet]]]:
        """Subgroups with a topology limit of their own, then all the rest."""

        def confined(pod_set: PodSet) -> Subgroup | None:
            subgroup = pod_set[0].subgroup
            return subgroup if subgroup and subgroup.policy.network_topology else None

        for part, pod_sets in groupby(filter(confined, self.pod_sets), confined):
            yield part, list(pod_sets)
        if rest := [pod_set for pod_set in self.pod_sets if not confined(pod_set)]:
            yield None, rest


class DemandBuilder:
    """Picks the tasks that make up a demand. A gang that needs fewer pods than it has can be
    made up in several ways, and those likeliest to fit are returned."""

    def __init__(self, policy: Policy, fit: Fit) -> None:
        self._policy = policy
        self._fit = fit
        self._backfills = "backfill" in policy.config.actions

    def task_classes(self, job: Job) -> list[TaskClass]:
        """The classes of its pending pods in task order; of its placeholders while it has any."""
        task_classes = job.pending_classes()
        if len(task_classes) == 1 and not task_classes[0].shape.is_best_effort:
            return task_classes
        if not self._backfills and (
            self._policy.started(job)
            or all(task_class.shape.is_best_effort for task_class in task_classes)
        ):
            task_classes = [
                task_class for task_class in task_classes if not task_class.shape.is_best_effort
            ]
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
        if len(task_classes) == 1 and self._is_plain(job):
            return self._equal_gang(job, task_classes[0], len(job.pending[task_classes[0]])) > 0
        return (
            self._counts(job, task_classes, lambda task_class: len(job.pending[task_class]))
            is not None
        )

    def demands(self, job: Job, room: Callable[[Task], int]) -> Iterator[Demand]:
        """Alternatives, best first. `room` is how many of a task could be placed now."""
        task_classes, started = self.task_classes(job), self._policy.started(job)
        if len(task_classes) == 1 and self._is_plain(job):
            tasks = job.pending[task_classes[0]]
            if tasks[0].shape.common is None:
                if size := self._equal_gang(job, task_classes[0], len(tasks)):
                    yield Demand.of(job, [tasks[:size]])
                return
        later: list[PodSet] = []
        if job.dependent_minimums and self._policy.gangs:
            dependents = _dependents(job)
            later = [each for k, n in dependents.items() for each in _split(job.pending[k][:n])]
            # Once the other tasks have succeeded and their pods are gone, nothing else is needed.
            only_dependents = all(each.role in job.dependent_minimums for each in task_classes)
            if later and (started or (only_dependents and job.whole)):
                yield Demand.of(job, later)
                return
            apart = job.dependents_lacking() if started else job.dependent_minimums
            task_classes = [each for each in task_classes if each.role not in apart]
        if started and not job.subgroups:
            for task_class in _one_per_key(task_classes):
                for task in self._distinct(job.pending[task_class]):
                    yield Demand.of(job, [[task]])
            return
        pending: _Pending = {}
        for task_class in task_classes:
            pending |= job.interchangeable(task_class)
        if len(pending) > len(task_classes):
            pending = dict(sorted(pending.items(), key=lambda e: self._policy.task_key(e[1][0])))
        returned: list[dict[TaskClass, int]] = []
        for counts in _extra_pods(pending) if started else self._gangs(job, pending, room):
            if counts and counts not in returned:
                returned.append(counts)
                yield Demand.of(job, [pending[each][:n] for each, n in counts.items()] + later)

    def with_replicas(self, demand: Demand, most: int) -> Demand:
        """Extend a service's demand with more of its equal replicas, up to `most` pods in all."""
        last = demand.pod_sets[-1]
        alike = [t for t in demand.job.pending[TaskClass.of(last[0])] if t.shape is last[0].shape]
        more = max(most - len(demand.tasks), 0)
        return Demand.of(demand.job, [*demand.pod_sets[:-1], alike[: len(last) + more]])

    def _is_plain(self, job: Job) -> bool:
        """Whether it is a gang that has yet to start, with no subgroups and no `dependsOn`."""
        return self._policy.gangs and not (
            job.ready or job.dependent_minimums or job.spec.sub_group_policy
        )

    def _equal_gang(self, job: Job, task_class: TaskClass, pods: int) -> int:
        """How many of these equal pods start a plain gang, or 0 if they cannot."""
        for role, minimum in job.role_minimums.items():
            if minimum and role != task_class.role:
                return 0
        size = max(job.spec.min_member, 1)
        return size if pods >= size else 0

    def _distinct(self, tasks: list[Task]) -> Iterator[Task]:
        """The first task of a class, then each whose volume claims give different rejections."""
        yield tasks[0]
        shapes: set[object] = set()
        answers: set[object] = set()
        for task in tasks if tasks[0].shape.common else ():
            if task.shape in shapes:
                continue
            shapes.add(task.shape)
            # The reason for a busy node tells which pods would have to leave it.
            answer = frozenset(
                (each.nodes.tobytes(), each.verdict is Verdict.BUSY and each.reason)
                for each in self._fit.conflicts(task)
                if each.nodes.any()
            )
            if answers and answer not in answers:
                yield task
            if not answer:
                return  # no other claims could do better
            answers.add(answer)

    def _gangs(
        self, job: Job, tasks: _Pending, room: Callable[[Task], int]
    ) -> Iterator[dict[TaskClass, int] | None]:
        """Ways to make up the gang, as a number of tasks from each class."""
        task_classes = list(tasks)

        def pending(task_class: TaskClass) -> int:
            return len(tasks[task_class])

        def capped(limit: Callable[[Task], int]) -> Callable[[TaskClass], int]:
            return {k: min(len(alike), limit(alike[0])) for k, alike in tasks.items()}.__getitem__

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
        # The smallest class is the one of which the most pods fit in the cluster.
        smallest_first = sorted(task_classes, key=lambda k: -self._fit.room_when_empty(tasks[k][0]))
        yield self._counts(job, smallest_first, possible)
        for first in task_classes[1:_MOST_CLASSES_TRIED_FIRST]:
            yield self._counts(
                job, [first, *(each for each in task_classes if each is not first)], possible
            )
        if not all(task_class.may_preempt for task_class in in_order):
            yield self._counts(
                job, [task_class for task_class in task_classes if task_class.may_preempt], possible
            )
        if any(
            task_class.shape.pod_rules and task_class.shape.pod_rules.affinity
            for task_class in task_classes
        ):
            # A member may have affinity to a pod that the gang could otherwise do without.
            yield {
                task_class: max(in_order.get(task_class, 0), 1)
                for task_class in task_classes
                if not task_class.subgroup
            } | in_order

    def _counts(
        self, job: Job, task_classes: list[TaskClass], most: Callable[[TaskClass], int]
    ) -> dict[TaskClass, int] | None:
        """How many pods of each class start the job, or None if there are too few. Subgroups are
        filled first, then each role's minimum, then `minMember`."""
        counts: dict[TaskClass, int] = {}
        if not self._policy.gangs:
            return counts if _fill(counts, task_classes, 1, most) else None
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


def _split(tasks: list[Task]) -> list[PodSet]:
    """Tasks of one class, grouped by the claims that they name."""
    by_shape: dict[object, PodSet] = {}
    for task in tasks:
        by_shape.setdefault(task.shape, []).append(task)
    return list(by_shape.values())


def _extra_pod_key(task_class: TaskClass) -> object:
    """Equal for classes of which one further pod would get the same answer."""
    subgroup = task_class.subgroup
    alike = (task_class.shape, subgroup and subgroup.ready, task_class.may_preempt)
    return task_class if task_class.peers else alike


def _one_per_key(task_classes: list[TaskClass]) -> list[TaskClass]:
    first: dict[object, TaskClass] = {}
    for task_class in task_classes:
        first.setdefault(_extra_pod_key(task_class), task_class)
    return list(first.values())


def _extra_pods(pending: _Pending) -> Iterator[dict[TaskClass, int]]:
    """What a started job with subgroups can add: one pod, or the rest of a subgroup."""
    tried = set()
    for task_class in pending:
        if _extra_pod_key(task_class) in tried:
            continue
        subgroup = task_class.subgroup
        lacking = subgroup.policy.sub_group_size - subgroup.ready if subgroup else 0
        among = [k for k in pending if k.subgroup is subgroup] if lacking > 0 else [task_class]
        counts: dict[TaskClass, int] = {}
        if _fill(counts, among, max(lacking, 1), lambda each: len(pending[each])):
            tried.add(_extra_pod_key(task_class))
            yield counts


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
    """Add `lacking` tasks of these classes to `counts`, or as many as there are."""
    for task_class in task_classes:
        more = min(lacking, most(task_class) - counts.get(task_class, 0))
        if more > 0:
            counts[task_class] = counts.get(task_class, 0) + more
            lacking -= more
    return lacking <= 0
