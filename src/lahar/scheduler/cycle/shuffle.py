"""The action shuffle: evicts or moves the running pods that plugins name.

Protection is final, and a gang that cannot spare a pod goes whole or stays whole.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

from lahar.cluster.model.job import Job, Subgroup
from lahar.cluster.model.task import FOREVER, Assignment, Task
from lahar.cluster.nodes.arrays import Mask
from lahar.scheduler.actions.action import Eviction
from lahar.scheduler.cycle.commit import Committer
from lahar.scheduler.framework.hooks import Shuffle, VictimSearch
from lahar.scheduler.holds.hold import Hold
from lahar.scheduler.holds.table import Holds
from lahar.scheduler.search.collateral import Collateral, owned_by
from lahar.scheduler.search.new_places import demands_of, place_again, restarts
from lahar.scheduler.search.session import Session
from lahar.scheduler.search.victim_rules import protection
from lahar.scheduler.search.victims import breaks_gang

_RETRY_AFTER_ERROR = 300.0
_log = logging.getLogger(__name__)


class ShuffleAction:
    def __init__(self, session: Session, holds: Holds, committer: Committer) -> None:
        policy = session.policy
        self.plugins = (
            policy.having(Shuffle, "Victim") if "shuffle" in policy.config.actions else []
        )
        self._session = session
        self._holds = holds
        self._committer = committer
        self._paused_until: dict[Shuffle, float] = {}

    def run(self, now: float, *, strict: bool) -> float:
        """Returns when to run again. With `strict`, an error is raised and not only logged."""
        due = FOREVER
        for plugin in self.plugins:
            if now < self._paused_until.get(plugin, now):
                due = min(due, self._paused_until[plugin])
            else:
                due = min(due, self._run(plugin, now, strict=strict))
        return due

    def _run(self, plugin: Shuffle, now: float, *, strict: bool) -> float:
        session, victims = self._session, _Victims(self._session, self._holds, now)
        try:
            with session.txn.dry_run(), session.meter.timing(session.meter.actions, "shuffle"):
                due = min(plugin.shuffle(victims, now), victims.protected_until)
        except Exception:
            # Shuffling is not worth stopping the scheduler for.
            if strict:
                raise
            _log.exception("The action shuffle failed")
            self._paused_until[plugin] = now + _RETRY_AFTER_ERROR
            return self._paused_until[plugin]
        for job, evictions in victims.by_job.items():
            self._committer.evict_unclaimed(job, evictions, now)
        self._committer.keep_places(victims.moves, now)
        return due


class _Members:
    """A job's placed pods, indexed once so that a large job does not cost its size for each."""

    def __init__(self, session: Session, job: Job) -> None:
        self.all = job.placed()
        self.collateral = Collateral(session.cluster, job, self.all)
        self.by_subgroup: dict[Subgroup, list[Task]] = {}
        for task in self.all:
            if task.subgroup:
                self.by_subgroup.setdefault(task.subgroup, []).append(task)

    def alike(self, task: Task, unit: list[Task]) -> Iterator[Task]:
        """The pods of `task`'s unit that would take the same pods with them."""
        lost = self.collateral.of(task)
        for each in unit:
            if each.role == task.role and each.subgroup is task.subgroup:
                if each is task or self.collateral.of(each) is lost:
                    yield each


class _Victims:
    """What one plugin has chosen. The pods that move stand on their new nodes in a dry run."""

    def __init__(self, session: Session, holds: Holds, now: float) -> None:
        self.by_job: dict[Job, list[Eviction]] = {}
        self.moves: list[Assignment] = []
        self.protected_until = FOREVER
        """When the first of the pods that had to stay may go."""
        self._session = session
        self._holds = holds
        self._now = now
        self._taken: dict[Task, None] = {}
        self._stuck: set[Task] = set()
        self._members: dict[Job, _Members] = {}

    def evict(self, task: Task, why: str) -> Sequence[Task]:
        unit = self._unit(task)
        self._take(unit, why)
        return unit

    def move(
        self,
        task: Task,
        within: Mask,
        why: str,
        accepts: Callable[[Sequence[Assignment], Sequence[Assignment]], bool],
    ) -> None:
        session, txn = self._session, self._session.txn
        if task in self._stuck or task in self._taken:
            return
        if not (within & session.fit.nodes_with_room(task, session.cluster.nodes.free)).any():
            return
        unit = self._unit(task)
        if not unit or not self._come_back(unit):
            self._stuck.update(unit)
            return
        (demand,), savepoint = demands_of(unit), txn.savepoint()
        before = [txn.remove(each) for each in unit]
        with txn.holding(self._held):
            after = place_again(session, demand, unit, self._now, within)
        if after and accepts(before, after):
            self._take(unit, why)
            self.moves += after
        else:
            txn.rollback(savepoint)
            self._stuck.update(unit)

    @cached_property
    def _held(self) -> list[Hold]:
        return self._holds.all(self._now)

    @cached_property
    def _anchors(self) -> set[Task]:
        return self._session.cluster.affinity_targets()

    def _unit(self, task: Task) -> list[Task]:
        """The pods that would go with `task`, and itself; none if one of them must stay."""
        job = task.job
        if job is None or job.group is None or task in self._taken or task in self._stuck:
            return []
        if job not in self._members:
            self._members[job] = _Members(self._session, job)
        members = self._members[job]
        lost = dict.fromkeys(each for each in members.collateral.of(task) if each.job is job)
        lost[task] = None
        for subgroup in dict.fromkeys(each.subgroup for each in lost):
            lost |= dict.fromkeys(members.by_subgroup.get(subgroup, ()) if subgroup else ())
        unit = [each for each in lost if each not in self._taken]
        if breaks_gang(job, unit):
            unit = [each for each in members.all if each not in self._taken]
        if self._may_go(job, unit):
            return unit
        self._stuck.update(members.alike(task, unit))
        return []

    def _may_go(self, job: Job, unit: list[Task]) -> bool:
        """Whether these pods, and those of other jobs that they own, are all unprotected."""
        cluster, by_job = self._session.cluster, {job: unit}
        for task in unit if cluster.owned_pods else ():
            for owned in owned_by(cluster, task):
                if owned.job and owned.job is not job and owned not in self._taken:
                    by_job.setdefault(owned.job, []).append(owned)
        search = VictimSearch(job, (), {}, False, self._now, self._taken)
        protectors = self._session.policy.protectors
        found = [p for pods in by_job.values() if (p := protection(protectors, search, pods))]
        until = max([*(each.until for each in found), *(t.eviction_backoff_until for t in unit)])
        if until > self._now:
            self.protected_until = min(self.protected_until, until)
            return False
        return not found and all(each.confirmed for each in unit)

    def _come_back(self, unit: list[Task]) -> bool:
        job, cluster = unit[0].job, self._session.cluster
        assert job is not None
        collateral = self._members[job].collateral
        return restarts(self._session, job) and not any(
            each.pod.metadata.controller is None
            or collateral.ends_job(each)
            or each in self._anchors
            or each.pod.metadata.uid in cluster.owned_pods
            for each in unit
        )

    def _take(self, unit: list[Task], why: str) -> None:
        for task in unit:
            assert task.job is not None
            self._taken[task] = None
            # Its gang must do without it for a time, even if it has a place to go.
            task.job.count_ready(task, -1)
            self._session.txn.on_rollback(partial(task.job.count_ready, task, 1))
            eviction = Eviction(task, "shuffle", f"of shuffle: {why}")
            self.by_job.setdefault(task.job, []).append(eviction)
