"""The scheduler and the controllers let loose on a copy of a cluster in which time stands still."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from heapq import heappop, heappush

from lahar.api.pod import Pod
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import FOREVER, NOWHERE
from lahar.controllers.manager import Controllers
from lahar.scheduler.binding.nominations import Awaiting
from lahar.scheduler.engine import Scheduler
from lahar.scheduler.framework.config import Config
from lahar.sim.apiserver.clock import Clock
from lahar.sim.apiserver.link import Link, settle
from lahar.sim.apiserver.server import ApiServer
from lahar.sim.apiserver.store import Entry, Store
from lahar.sim.fakes.budgets import Budgets
from lahar.sim.fakes.workloads import Workloads
from lahar.sim.inputs.files import Input
from lahar.sim.inputs.timeline import Timeline


@dataclass(frozen=True)
class Stage:
    """What all dry runs of one question share."""

    config: Config
    now: float
    scheduler_names: Sequence[str] = ("volcano",)


class DryRun:
    """There is no kubelet, so no pod ends: not even one that is stuck terminating."""

    def __init__(self, objects: Sequence[Input], stage: Stage) -> None:
        self.stage = stage
        names = stage.scheduler_names
        self.clock = clock = Clock(stage.now)
        self.store = store = Store(clock)
        self.server = server = ApiServer(store, clock, names[0])
        Workloads(store, server, clock)
        Budgets(store, clock)
        self.scheduler = Scheduler(stage.config, scheduler_names=names, write_status=False)
        controllers = Controllers(scheduler_names=names, write_status=False)
        self._links = [Link(each, store, server) for each in (controllers, self.scheduler)]
        Timeline(store, server, clock, []).apply([replace(o, delete_at=None) for o in objects])
        settle(clock, store, self._links)

    def objects(self) -> list[Input]:
        """The cluster as it has become, to start another dry run from."""
        entries = sorted(self.store.entries(), key=lambda entry: entry.rank)
        return [Input(type(entry.obj), entry.manifest, "the dry run") for entry in entries]

    def is_bound(self, job: Job) -> bool:
        return self.scheduler.cycle.session.policy.started(job)

    def is_evicting(self, job: Job) -> bool:
        nomination = self.scheduler.nominations.by_job.get(job)
        return nomination is not None and nomination.awaiting is Awaiting.VICTIMS

    def victims_of(self, job: Job) -> list[str]:
        """The pods that were evicted for it here, or else those that leave the room it awaits."""
        if not self.is_evicting(job):
            return []
        rows = set(self.scheduler.nominations.by_job[job].rows.values())
        leaving = self.scheduler.cluster.leaving
        return sorted(job.victims or (task.key for task in leaving if task.row in rows))

    def play_until_bound(self, job: Job, most_instants: int) -> float | None:
        """Let time pass, and each pod end at its time limit. Returns when the job is bound:
        FOREVER if known limits do not get it there, and None if it is too far off to tell."""
        clock, pods = self.clock, self.store.table(Pod)
        changed = set(pods)
        self.store.watch(Pod, lambda entry: changed.add(entry.obj.key))
        ends: list[tuple[float, str]] = []
        for _ in range(most_instants):
            if self.is_bound(job):
                return clock.now
            for key in changed:
                heappush(ends, (self._end_of(key), key))
            changed.clear()
            while ends and ends[0][0] != self._end_of(ends[0][1]):
                heappop(ends)
            coming = min(ends[0][0] if ends else FOREVER, self._links[1].wake_at)
            if coming == FOREVER:
                return FOREVER
            clock.advance(min(coming, clock.next_time()))
            while ends and ends[0][0] <= clock.now:
                end, key = heappop(ends)
                if key in pods and end == self._end_of(key):
                    self._finish(pods[key])
            settle(clock, self.store, self._links)
        return None

    def _end_of(self, key: str) -> float:
        task = self.scheduler.cluster.tasks.get(key)
        return task.end(self.clock.now) if task and task.row != NOWHERE else FOREVER

    def _finish(self, entry: Entry[Pod]) -> None:
        if entry.obj.terminating:
            self.store.remove(entry)
        else:
            self.store.patch(entry, {"status": {"phase": "Succeeded"}})
