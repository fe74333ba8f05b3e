"""The scheduler as drivers see it: objects and a time in, writes and a wake-up time out."""

from collections.abc import Callable, Collection
from typing import cast

from lahar.api import batch, core, scheduling
from lahar.api.keys import GROUP_NAME
from lahar.api.meta import Object
from lahar.api.pod import Pod
from lahar.api.timers import Timers
from lahar.api.writes import Evict, Refusal, Step, Write
from lahar.cluster.intake.objects import Intake
from lahar.cluster.state import Cluster
from lahar.scheduler.allocators.registry import ALLOCATORS
from lahar.scheduler.binding.dispatch import Dispatcher
from lahar.scheduler.binding.nominations import Nominations
from lahar.scheduler.checker import Checker, Record
from lahar.scheduler.cycle.lone_pods import LonePods
from lahar.scheduler.cycle.loop import Cycle
from lahar.scheduler.cycle.restarting_jobs import RestartingJobs
from lahar.scheduler.framework.config import Config
from lahar.scheduler.framework.meter import Meter
from lahar.scheduler.search.session import Session
from lahar.scheduler.status.groups import Reporter
from lahar.scheduler.views.diagnosis import Diagnoses
from lahar.scheduler.views.gathering import gather
from lahar.scheduler.views.overview import Evictions, Overview, overview
from lahar.scheduler.views.stats import Stats


def _watches() -> tuple[type[Object], ...]:
    """The kinds that the scheduler reads, in the order in which to load them."""
    kinds: tuple[type[Object], ...] = (
        *(core.Namespace, core.PriorityClass, core.RuntimeClass),
        *(core.ResourceQuota, core.PodDisruptionBudget, core.Node),
        *(kind for allocator in ALLOCATORS for kind in allocator.watches),
        *(scheduling.HyperNode, scheduling.Queue, batch.Job, scheduling.PodGroup, Pod),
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
    ) -> None:
        """Without `write_status`, writes that only inform are left out; decisions are the same."""
        self.watches = _watches()
        self.cluster = Cluster()
        for allocator in ALLOCATORS:
            self.cluster.add_inventory(allocator(self.cluster))
        self._intake = Intake(self.cluster, scheduler_names, default_queue, node_selector)
        self._lone_pods = LonePods(self.cluster, scheduler_names)
        self._restarting_jobs = RestartingJobs(self.cluster)
        self._asked: tuple[float, Diagnoses] | None = None
        """What `reason` has worked out since the last step, and for what time."""
        self.meter = Meter()
        self._timers = Timers()
        self.nominations = Nominations(self.cluster)
        self._dispatcher = Dispatcher(
            self.cluster, self._timers, self.nominations, write_status=write_status
        )
        self._reporter = Reporter(self.cluster, self._timers, write_status=write_status)
        self._evictions = Evictions(self.cluster)
        self._checker: Checker | None = None
        if validate:
            record = Record(config, scheduler_names, default_queue, node_selector)
            self._checker = Checker(record, self.cluster, self.nominations, self.reason)
        self._adopt(config)

    def configure(self, config: Config) -> None:
        """Switch to another configuration. What is bound or being evicted carries on."""
        self.cycle.close()
        self._adopt(config)
        if self._checker:
            self._checker.record.config = config

    def observe(self, obj: Object, now: float) -> None:
        ungrouped = type(obj) is Pod and GROUP_NAME not in obj.metadata.annotations
        for each in self._lone_pods.seen_as(cast("Pod", obj)) if ungrouped else (obj,):
            self._intake.observe(each, now)
            if self._checker:
                self._checker.record.observe(each)
        self._pass_on(obj)
        if type(obj) is batch.Job and (group := self._restarting_jobs.abandoned(obj)):
            self.forget(group, now)

    def forget(self, obj: Object, now: float) -> None:
        if type(obj) is scheduling.PodGroup and (group := self._restarting_jobs.successor(obj)):
            self.observe(group, now)
            return
        if type(obj) is Pod and (group := self._lone_pods.assumed_group(obj)):
            self.forget(group, now)
        self._intake.forget(obj, now)
        self._pass_on(obj)
        if self._checker:
            self._checker.record.forget(obj)
        if type(obj) is batch.Job and (group := self._restarting_jobs.abandoned(obj)):
            self.forget(group, now)

    def settle(self, write: Write, refusal: Refusal | None, now: float) -> None:
        self._dispatcher.settle(write, refusal, now)
        self._reporter.settle(write, refusal, now)
        if type(write) is Evict and refusal is None:
            self._evictions.note(write, now)
        if self._checker:
            self._checker.settle(write, refusal)

    def step(self, now: float) -> Step:
        self._dispatcher.prebinder.advance(now)
        self._asked = None
        unfinished = self.cycle.run(now)
        unfinished |= self._dispatcher.prebinder.advance(now)
        writes, self._dispatcher.writes = self._dispatcher.writes, []
        writes += self._reporter.report(Diagnoses(self.cycle, now).story, now)
        step = Step(writes, now if unfinished or self._reporter.behind else self._timers.next())
        if self._checker:
            self._checker.check(step, now)
        return step

    def reason(self, key: str, now: float) -> str | None:
        """Why the PodGroup `namespace/name` has pods waiting, if it has."""
        job = self.cluster.jobs.get(key)
        if self._asked is None or self._asked[0] != now:
            self._asked = (now, Diagnoses(self.cycle, now))
        diagnosis = self._asked[1].of(job) if job else None
        return diagnosis.message if diagnosis else None

    def stats(self) -> Stats:
        return gather(self.cycle, self._dispatcher)

    def overview(self, now: float, has_time: Callable[[], bool] = lambda: True) -> Overview:
        return overview(self.cycle, self._evictions, now, has_time)

    def _pass_on(self, obj: Object) -> None:
        if self._dispatcher.prebinder.by_job:
            self._dispatcher.prebinder.notice(obj)

    def _adopt(self, config: Config) -> None:
        self._asked = None
        cluster = self.cluster
        session = Session(cluster, config, self.meter)
        policy = session.policy
        cluster.queues.nested = policy.nests_queues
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
        self.cycle.strict = self._dispatcher.prebinder.strict = self._checker is not None
