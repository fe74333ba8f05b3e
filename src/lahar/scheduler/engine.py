"""The scheduler as drivers see it: objects and a time in, writes and a wake-up time out."""

from collections.abc import Callable, Collection, Mapping
from datetime import UTC, tzinfo
from typing import cast

from lahar.api import batch, core, scheduling
from lahar.api.keys import GROUP_NAME
from lahar.api.meta import Object
from lahar.api.node_usage import Sample
from lahar.api.pod import Pod
from lahar.api.quantity import DEVICE_CLASS, Resources
from lahar.api.reservation import Reservation
from lahar.api.timers import Timers
from lahar.api.writes import Refusal, Step, Write
from lahar.cluster.intake.objects import Intake
from lahar.cluster.model.task import FOREVER, PLACED
from lahar.cluster.state import Cluster
from lahar.scheduler.allocators.registry import ALLOCATORS
from lahar.scheduler.binding.dispatch import Dispatcher
from lahar.scheduler.binding.nominations import Nominations
from lahar.scheduler.binding.recent_evictions import Eviction
from lahar.scheduler.checker import Checker, Record
from lahar.scheduler.cycle.lone_pods import LonePods
from lahar.scheduler.cycle.loop import Cycle
from lahar.scheduler.cycle.restarting_jobs import RestartingJobs
from lahar.scheduler.framework.config import Config
from lahar.scheduler.framework.meter import Meter
from lahar.scheduler.saved_state import SavedState
from lahar.scheduler.search.session import Session
from lahar.scheduler.status.direct_admissions import DirectAdmissions
from lahar.scheduler.status.groups import Reporter
from lahar.scheduler.views.collect_stats import collect_stats
from lahar.scheduler.views.diagnosis import Diagnoses
from lahar.scheduler.views.forecast import Forecast
from lahar.scheduler.views.idle_gpus import idle_under_holds
from lahar.scheduler.views.inspection import Inspection
from lahar.scheduler.views.stats import Stats


def _watches() -> tuple[type[Object], ...]:
    """The kinds that the scheduler reads, in the order in which to load them."""
    kinds: tuple[type[Object], ...] = (
        *(core.Namespace, core.PriorityClass, core.RuntimeClass),
        *(core.ResourceQuota, core.PodDisruptionBudget, core.Node),
        *(kind for allocator in ALLOCATORS for kind in allocator.watches),
        *(scheduling.HyperNode, scheduling.Queue, Reservation),
        *(batch.Job, scheduling.PodGroup, Pod),
    )
    return tuple(dict.fromkeys(kinds))


class Scheduler:
    watches = _watches()

    def __init__(
        self,
        config: Config,
        *,
        scheduler_names: Collection[str] = ("volcano",),
        default_queue: str = scheduling.DEFAULT_QUEUE,
        node_selector: Collection[tuple[str, str]] = (),
        write_status: bool = True,
        validate: bool = False,
        tell_controllers: Callable[[scheduling.PodGroup], None] | None = None,
        time_zone: tzinfo | None = UTC,
    ) -> None:
        """Without `write_status`, writes that only inform are left out; decisions are the same.

        `tell_controllers` lets controllers in the same process know that a group is admitted.
        `time_zone` is for times of day in the configuration; None is the machine's.
        """
        self.watches = _watches()
        self.cluster = Cluster()
        self.cluster.time_zone = time_zone
        for allocator in ALLOCATORS:
            self.cluster.add_inventory(allocator(self.cluster))
        self._scheduler_names = scheduler_names
        self._default_queue = default_queue
        self._write_status = write_status
        self._intake = Intake(self.cluster, scheduler_names, default_queue, node_selector)
        self._lone_pods = LonePods(self.cluster, scheduler_names)
        self._restarting_jobs = RestartingJobs(self.cluster)
        self._inspection: Inspection | None = None
        """The last one since the last step, with what it has worked out."""
        self.saved_state = SavedState(self.cluster)
        self.meter = Meter()
        self._timers = Timers()
        self.nominations = Nominations(self.cluster)
        self._dispatcher = Dispatcher(
            self.cluster, self._timers, self.nominations, write_status=write_status
        )
        admissions = DirectAdmissions(self.nominations.by_job, tell_controllers)
        self._reporter = Reporter(
            self.cluster, self._timers, self.meter, admissions, write_status=write_status
        )
        self._checker: Checker | None = None
        if validate:
            record = Record(config, scheduler_names, default_queue, node_selector)
            record.time_zone = time_zone
            self._checker = Checker(record, self.cluster, self.nominations, self.plain_reason)
        self._adopt(config)

    def configure(self, config: Config) -> None:
        """Switch to another configuration. What is bound or being evicted carries on."""
        self.cycle.close()
        self._adopt(config)
        if self._checker:
            self._checker.record.configure(config)

    def observe(self, obj: Object, now: float) -> None:
        self.cluster.now = now
        if type(obj) is Pod and (obj.finished or obj.terminating):
            self._note_end(obj, now)
        ungrouped = type(obj) is Pod and GROUP_NAME not in obj.metadata.annotations
        for each in self._lone_pods.seen_as(cast("Pod", obj)) if ungrouped else (obj,):
            self._intake.observe(each, now)
            if self._checker:
                self._checker.record.observe(each)
        self._pass_on(obj)
        if type(obj) is batch.Job and (group := self._restarting_jobs.abandoned(obj)):
            self.forget(group, now)

    def forget(self, obj: Object, now: float) -> None:
        self.cluster.now = now
        if type(obj) is scheduling.PodGroup and (group := self._restarting_jobs.successor(obj)):
            self.observe(group, now)
            return
        if type(obj) is Pod:
            self._note_end(obj, now)
        if type(obj) is Pod and (group := self._lone_pods.assumed_group(obj)):
            self.forget(group, now)
        self._intake.forget(obj, now)
        self._pass_on(obj)
        if self._checker:
            self._checker.record.forget(obj)
        if type(obj) is batch.Job and (group := self._restarting_jobs.abandoned(obj)):
            self.forget(group, now)

    def observe_usage(self, samples: Mapping[str, Sample], now: float) -> None:
        """Take all nodes' measured usage, by node name, in place of what was known."""
        self.cluster.usage.replace(samples, now)
        if self._checker:
            self._checker.record.samples = dict(samples)

    def settle(self, write: Write, refusal: Refusal | None, now: float) -> None:
        self.cluster.now = now
        for allocator in self.cycle.session.policy.allocators if refusal else ():
            if refusal and write.target.kind in allocator.watches:
                allocator.refused(write, refusal, now)
        self._dispatcher.settle(write, refusal, now)
        self._reporter.settle(write, refusal, now)
        if self._checker:
            self._checker.settle(write, refusal)

    def step(self, now: float) -> Step:
        self.cluster.now = now
        self._intake.catch_up(now)
        self._dispatcher.prebinder.advance(now)
        self._inspection = None
        unfinished = self.cycle.run(now)
        unfinished |= self._dispatcher.prebinder.advance(now)
        writes, self._dispatcher.writes = self._dispatcher.writes, []
        # Scheduling goes before estimates.
        due = self._forecast.advance(now) if self._write_status and not unfinished else FOREVER
        diagnoses = Diagnoses(self.cycle, self._forecast, now) if self._write_status else None
        writes += self._reporter.report(diagnoses.status_of if diagnoses else None, now)
        wake_at = now if unfinished or self._reporter.behind else self._timers.next()
        due = min(due, max(self.cluster.catch_up_at, now))
        if due < (FOREVER if wake_at is None else wake_at):
            wake_at = due
        step = Step(writes, wake_at)
        if self._checker:
            self._checker.check(step, now)
        return step

    def reason(self, key: str, now: float) -> str | None:
        """Why the PodGroup `namespace/name` has pods waiting, if it has, and its estimated start.

        If the estimates are out of date, this makes a whole forward run first.
        """
        inspection = self.inspect(now)
        job = inspection.job(key)
        if job is None or (diagnosis := inspection.diagnosis(job)) is None:
            return None
        inspection.update_estimates()
        diagnosis.estimate = self._forecast.estimate_of(job, now)
        return diagnosis.message

    def inspect(self, now: float) -> Inspection:
        """For questions about the scheduler's state, until its next step."""
        if self._inspection is None or self._inspection.now != now:
            self._inspection = Inspection(self.cycle, self._forecast, now)
        return self._inspection

    def inspect_dry_run(self, now: float) -> Inspection:
        """The same, for a scheduler that has only tried its binds on a copy of the cluster."""
        return Inspection(self.cycle, self._forecast, now, dry_run=True)

    def stats(self) -> Stats:
        return collect_stats(self.cycle, self._dispatcher)

    def devices_by_node(self) -> dict[str, Resources]:
        """How many devices of each DeviceClass the nodes reach."""
        nodes = self.cluster.nodes
        return {
            nodes.names[row]: {k: n for k, n in amounts.items() if k.startswith(DEVICE_CLASS)}
            for row, amounts in nodes.offered.items()
        }

    def idle_gpus(self) -> int:
        """How many free GPUs holds keep from jobs that wait for them."""
        return idle_under_holds(self.cycle)

    def recent_evictions(self) -> list[Eviction]:
        """Newest first. Another thread may call this, even during a step."""
        return self._dispatcher.recent_evictions.latest()

    def plain_reason(self, key: str, now: float) -> str | None:
        """Like `reason`, but with no forward run."""
        inspection = self.inspect(now)
        diagnosis = inspection.diagnosis(job) if (job := inspection.job(key)) else None
        return diagnosis.reason if diagnosis else None

    def _for_forward_run(self) -> "Scheduler":
        """A scheduler that decides as this one does, and has seen no object yet."""
        other = Scheduler(
            self.config,
            scheduler_names=self._scheduler_names,
            default_queue=self._default_queue,
            write_status=False,
            time_zone=self.cluster.time_zone,
        )
        other.cluster.usage.freeze_as(self.cluster.usage)
        other._dispatcher.skip_prebind = True
        other.cluster.predictor.run_times = self.cluster.predictor.run_times
        other.cluster.predictor.learns = False
        other.cycle.strict = self.cycle.strict
        return other

    def _note_end(self, pod: Pod, now: float) -> None:
        if task := self.cluster.tasks.get(pod.key):
            self.cluster.predictor.note_end(task, pod, now)
            ran = task.state is PLACED and task.pod.metadata.uid == pod.metadata.uid
            if ran and pod.finished and task.job:
                node = self.cluster.nodes.objects[task.row]
                self.cluster.changes.writes += self.cluster.node_failures.note_end(
                    task.job, pod, node, now
                )

    def _pass_on(self, obj: Object) -> None:
        if self._dispatcher.prebinder.by_job:
            self._dispatcher.prebinder.notice(obj)

    def _adopt(self, config: Config) -> None:
        self.config, self._inspection = config, None
        cluster = self.cluster
        session = Session(cluster, config, self.meter)
        self._intake.read_again_if_outdated(cluster.now)
        policy = session.policy
        cluster.queues.nested = policy.nests_queues
        cluster.predictor.enabled = config.predicts_run_times
        cluster.predictor.revise()
        cluster.events.kinds.add(scheduling.Queue)
        cluster.events.placed += [task for task in cluster.tasks.values() if task.row >= 0]
        cluster.changes.jobs |= dict.fromkeys(cluster.jobs.values())
        self.cycle = Cycle(
            session,
            self._intake,
            self._timers,
            self.nominations,
            self._dispatcher,
            self._reporter,
        )
        self._dispatcher.prebinder.timeout = config.bind_timeout
        self.cycle.strict = self._dispatcher.prebinder.strict = self._checker is not None
        self._forecast = Forecast(self.cycle, self._for_forward_run, self._reporter.note_cause)
