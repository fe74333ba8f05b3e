"""Creates a Job's pods: the required ones first, and only if all of those can be created."""

from collections.abc import Collection, Iterable
from functools import partial
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from lahar.api.batch import FAILED_CREATE, NO_PRIORITY_CLASS, OVER_QUOTA, Job
from lahar.api.core import SYSTEM_PRIORITIES
from lahar.api.meta import Ref, seconds
from lahar.api.pod import Pod, PodSpec
from lahar.controllers.jobs.context import Context
from lahar.controllers.jobs.indexes import Indexes, ascending
from lahar.controllers.jobs.job_info import Task
from lahar.controllers.jobs.job_pods import OUT_OF_SYNC, JobPods
from lahar.controllers.jobs.pod_builder import pod_creation
from lahar.controllers.jobs.podgroup import required_pods
from lahar.controllers.jobs.progress import may_start
from lahar.controllers.jobs.quotas import NamespaceQuotas, Need, Waiter, shortage
from lahar.controllers.objects import send_patch
from lahar.controllers.workqueue import Expectation

MAX_DENIALS = 15
"""A Job with nothing running is terminated when one of its pods is denied more often in a row,
unless a ResourceQuota may be the cause."""
_MAX_BACKOFF = 300.0
_ROLLBACK_DELAY = 5.0
"""How long an incomplete gang keeps its pods. The watches of pods and of quotas are not in step."""


class Blocker(NamedTuple):
    """Why pods that the Job needs cannot be created, as its `status.state` says it."""

    reason: str
    message: str


class Denial(NamedTuple):
    """The API server's reason for denying a task's pod, and how often in a row it has."""

    message: str
    times: int


class Shortfall(NamedTuple):
    """How many pods a task is missing, including those whose creation is in flight."""

    task: Task
    required: int
    optional: int
    startable: bool
    """Whether its `dependsOn` is met."""


class PodCreator:
    """Creates one Job's missing pods, within ResourceQuotas, and backs off when they are denied."""

    def __init__(self, context: Context, job: Job) -> None:
        self._context, self._workqueue = context, context.workqueue
        self._namespace, self._name, self._key = job.metadata.namespace, job.metadata.name, job.key
        self.in_flight: dict[str, Indexes] = {}
        """By task, the pods whose creation is in flight."""
        self.blocker: Blocker | None = None
        self.given_up = ""
        """Why pods cannot be created, once MAX_DENIALS is exceeded. The Job is then terminated."""
        self._denials: dict[str, Denial] = {}
        """By task, until one of its pods gets through."""
        self._windows: dict[str, int] = {}
        """Slow start: by task whose pods were denied, how many creations may be in flight."""
        self._admitted: dict[str, PodSpec] = {}
        """By task, a pod as the API server stored it: webhooks and LimitRanges add to templates."""
        self._rollbacks = 0
        self._paused_until = 0.0
        self._blocked_since = 0.0

    def note_admitted(self, task: str, pod: Pod) -> None:
        """Remember a pod of `task` as the API server stored it, to work out its quota usage."""
        self._admitted[task] = pod.spec

    def forget_templates(self) -> None:
        self._admitted.clear()

    def pause(self, until: float) -> None:
        """Create no pod before `until`."""
        if until > self._paused_until:
            self._paused_until = until

    def is_unhindered(self) -> bool:
        """Return True if no quota, denial or blocker makes one creation wait for another."""
        limited = self._namespace in self._context.quotas.by_namespace
        return not (limited or self._windows or self.blocker)

    def reset(self) -> None:
        """Release the Job's reserved quota and clear its errors, as it needs no pods for now."""
        self.blocker, self.given_up = None, ""
        self._context.quotas.leave(self._namespace, self._key)

    def reconcile(
        self, job: Job, job_pods: JobPods, pods: Collection[Pod], group: str | None
    ) -> None:
        """Create the missing pods. If `group` is None, only work out what would block them."""
        if job_pods.is_complete() or (group is None and not self._may_be_blocked(job, job_pods)):
            self._denials.clear()
            self.reset()
            return
        shortfalls = self._shortfalls(job_pods)
        if group is None:
            # A blocked Job is not admitted, and only an admitted one could try again.
            self._denials.clear()
        running = any(task_pods.running for task_pods in job_pods.by_task.values())
        if running:
            self.given_up, self._rollbacks = "", 0  # there is work to lose
        ns_quotas = self._context.quotas.by_namespace.get(self._namespace)
        due = [shortfall for shortfall in shortfalls if shortfall.required and shortfall.startable]
        blocker = self._missing_class(job, [each.task for each in shortfalls if each.required])
        asking = group or job.status.state.reason == OVER_QUOTA
        if ns_quotas and asking and (running or not blocker):
            blocker = (
                self._reserve_quota(job, job_pods, ns_quotas, shortfalls, running=running)
                or blocker
            )
        elif ns_quotas:
            self._context.quotas.leave(self._namespace, self._key)
        denied = [shortfall for shortfall in due if shortfall.task.name in self._denials]
        if ns_quotas and (group is None or (denied and not running)):
            self._context.quotas.reserve(self._namespace, self._key, {})
        if blocker:
            # The Job is enqueued when this cause goes away, so it needs no backoff.
            self._end_backoffs()
            self._denials.clear()
            self._workqueue.warn(job.ref, blocker.reason, blocker.message)
        elif denied:
            blocker = Blocker(FAILED_CREATE, self._denials[denied[0].task.name].message)
        if self.blocker is None:
            self._blocked_since = self._workqueue.now
        self.blocker = blocker
        if ns_quotas and blocker and due and not running:
            self._roll_back(job_pods, pods)
        if group is None or (blocker and blocker.reason != FAILED_CREATE):
            return
        if ns_quotas:
            if self._key in ns_quotas.may_retry:
                ns_quotas.may_retry.remove(self._key)
                self._end_backoffs()
            if self._denials:
                ns_quotas.denied.setdefault(self._key)
            if job_pods.unwanted:
                return  # new pods could complete a gang with those about to be deleted
        if self._workqueue.now < self._paused_until:
            self._workqueue.requeue_at(self._paused_until)
            return
        # Until a pod that was denied gets through, its siblings would only take up quota.
        for shortfall in denied[:1] if denied and not running else due:
            self._create(job, job_pods, shortfall.task, shortfall.required, group)
        if not blocker and not (ns_quotas and (due or job_pods.leaving)):
            self._create_optional(job, job_pods, ns_quotas, shortfalls, group)

    def _shortfalls(self, job_pods: JobPods) -> list[Shortfall]:
        shortfalls, minimums = [], None
        for name, task in job_pods.info.tasks.items():
            there = task.wanted & (job_pods.by_task[name].present | job_pods.succeeded(name))
            if there != task.wanted:
                minimums = minimums or required_pods(job_pods.info, self._context.priority)
                required = max(0, minimums[name] - there.bit_count())
                optional = task.spec.replicas - there.bit_count() - required
                shortfalls.append(Shortfall(task, required, optional, may_start(job_pods, task)))
        return shortfalls

    def _may_be_blocked(self, job: Job, job_pods: JobPods) -> bool:
        limited = self._namespace in self._context.quotas.by_namespace
        return limited or bool(self._missing_class(job, job_pods.info.tasks.values()))

    def _missing_class(self, job: Job, tasks: Iterable[Task]) -> Blocker | None:
        for task in tasks:
            name = task.pod.priority_class_name or job.spec.priority_class_name
            if (
                name
                and name not in self._context.priority_classes
                and name not in SYSTEM_PRIORITIES
            ):
                message = (
                    f"PriorityClass {name[:253]}, which task {task.name} names, does not exist"
                )
                return Blocker(NO_PRIORITY_CLASS, message)
        return None

    def _spec(self, job: Job, task: Task) -> PodSpec:
        name = task.pod.priority_class_name or job.spec.priority_class_name
        spec = self._admitted.get(task.name, task.pod)
        return replace(spec, priority_class_name=name or self._context.default_priority_class())

    def _reserve_quota(
        self,
        job: Job,
        job_pods: JobPods,
        ns_quotas: NamespaceQuotas,
        shortfalls: list[Shortfall],
        *,
        running: bool,
    ) -> Blocker | None:
        """Reserve quota for the required pods.

        If there is too little, queue for it and return why.
        """
        quotas, pods = (
            self._context.quotas,
            [(self._spec(job, each.task), each) for each in shortfalls],
        )
        whole = ns_quotas.need((spec, shortfall.required) for spec, shortfall in pods)
        first = ns_quotas.need(
            (spec, shortfall.required) for spec, shortfall in pods if shortfall.startable
        )
        # Tasks that the quota could never hold all at once may still run one after another.
        need = first if shortage(whole, ns_quotas.hard) else whole
        room = ns_quotas.room(self._key)
        if shortage(need, room) and any(
            task_pods.present for task_pods in job_pods.by_task.values()
        ):
            need = first if running or not first else need
        # A running Job ignores others' reservations. Nor is one checked again while the quota
        # is being charged for its pods.
        granted = self._key in ns_quotas.reservations and self.in_flight and not self._denials
        limit = None if granted else shortage(need, ns_quotas.free if running else room)
        if limit is None:
            quotas.wait(self._namespace, self._key, None)
            quotas.reserve(self._namespace, self._key, need)
            return None
        quotas.reserve(self._namespace, self._key, {})
        self._wait_for_quota(job, need, optional=False)
        return Blocker(OVER_QUOTA, ns_quotas.describe(limit, need))

    def _wait_for_quota(self, job: Job, need: Need, *, optional: bool) -> None:
        priority = self._context.priority(job.spec.priority_class_name)
        created = seconds(job.metadata.creation_timestamp)
        waiter = Waiter(optional, -priority, created, self._key, tuple(need.items()))
        self._context.quotas.wait(self._namespace, self._key, waiter)

    def _create_optional(
        self,
        job: Job,
        job_pods: JobPods,
        ns_quotas: NamespaceQuotas | None,
        shortfalls: list[Shortfall],
        group: str,
    ) -> None:
        """Create as many pods beyond the Job's minimum as the quota allows."""
        shortfalls = [
            shortfall for shortfall in shortfalls if shortfall.optional and shortfall.startable
        ]
        room = ns_quotas.room() if ns_quotas else {}
        for shortfall in shortfalls:
            count = shortfall.optional
            if ns_quotas:
                each = ns_quotas.need([(self._spec(job, shortfall.task), 1)])
                fit = (max(0, room[limit]) // amount for limit, amount in each.items())
                count = min(count, min(fit, default=count))
                room |= {limit: room[limit] - count * amount for limit, amount in each.items()}
                reserved = ns_quotas.reservations.get(self._key, {})
                more = {
                    limit: reserved.get(limit, 0) + count * n for limit, n in each.items() if count
                }
                self._context.quotas.reserve(self._namespace, self._key, reserved | more)
                if count < shortfall.optional and (limit := shortage(each, room)):
                    self._wait_for_quota(job, each, optional=True)
                    why = ns_quotas.describe(limit, each)
                    message = f"{why}; task {shortfall.task.name} has fewer pods"
                    self._workqueue.warn(job.ref, OVER_QUOTA, message)
            self._create(job, job_pods, shortfall.task, shortfall.required + count, group)

    def _create(self, job: Job, job_pods: JobPods, task: Task, count: int, group: str) -> None:
        """Send creations, lowest index first, until `count` of the task's pods are in flight."""
        name, scheduler = task.name, self._context.default_scheduler
        in_flight = self.in_flight.get(name, 0)
        missing = task.wanted & ~(
            job_pods.by_task[name].present | job_pods.succeeded(name) | in_flight
        )
        more = min(count, self._windows.get(name, count)) - in_flight.bit_count()
        for index in islice(ascending(missing), max(0, more)):
            if not self._workqueue.spend():
                return
            write = pod_creation(job, job_pods, task, index, group, scheduler)
            done = partial(self._done, name, index, name in self._denials)
            if not self._workqueue.send(
                write, job.ref, on_done=done, denied=partial(self._denied, name)
            ):
                return
            self.in_flight[name] = self.in_flight.get(name, 0) | 1 << index

    def _denied(self, task: str, expectation: Expectation) -> None:
        assert expectation.refusal
        # Its siblings would be denied too: try one at a time, and more as they get through.
        self._windows[task] = 1
        why = expectation.refusal.message[:1000]
        message = f"Cannot create Pod {expectation.target.name}: {why}"
        if task not in self._denials or expectation.denials > self._denials[task].times:
            self._denials[task] = Denial(message, expectation.denials)
        if (
            expectation.denials > MAX_DENIALS
            and self._namespace not in self._context.quotas.by_namespace
        ):
            self.given_up = message

    def _done(self, task: str, index: int, after_denial: bool, expectation: Expectation) -> None:
        self.in_flight[task] &= ~(1 << index)
        if not self.in_flight[task]:
            del self.in_flight[task]
        if task in self._windows and not expectation.refusal:
            self._windows[task] += 1
            if after_denial and task in self._denials:
                del self._denials[task]
                self.given_up = ""
                self._context.quotas.retry_next(self._namespace)

    def _end_backoffs(self) -> None:
        for task in self._denials:
            for index in list(ascending(self.in_flight.get(task, 0))):
                self._workqueue.end_backoff(self._pod(task, index))

    def _pod(self, task: str, index: int) -> Ref:
        return Ref(Pod, self._namespace, f"{self._name}-{task}-{index}")

    def _roll_back(self, job_pods: JobPods, pods: Collection[Pod]) -> None:
        """Delete the unbound pods of a gang that cannot be completed, to free their quota."""
        if not any(task_pods.pending for task_pods in job_pods.by_task.values()):
            return
        if self._workqueue.now < self._blocked_since + _ROLLBACK_DELAY:
            self._workqueue.requeue_at(self._blocked_since + _ROLLBACK_DELAY)
            return
        for task, indexes in self.in_flight.items():
            if not all(
                self._workqueue.denied(self._pod(task, each)) for each in ascending(indexes)
            ):
                return  # the gang may yet be completed
        live = [pod for pod in pods if not (pod.finished or pod.metadata.name in job_pods.leaving)]
        if any(pod.spec.node_name for pod in live):
            return
        # Pods with this annotation are deleted, and no policy fires for them.
        mark = {"metadata": {"annotations": {OUT_OF_SYNC: "true"}}}
        marked = [send_patch(self._workqueue, pod, mark) for pod in live]
        if any(marked) and self._workqueue.now >= self._paused_until:
            pause = min(2.0 ** min(self._rollbacks, 10), _MAX_BACKOFF)
            self._paused_until = self._workqueue.now + pause
            self._rollbacks += 1
