"""The action shuffle: evicts or moves the running pods that plugins name.

Protection is final, and a gang that cannot spare a pod goes whole or stays whole.
"""

from collections.abc import Callable, Sequence

from lahar.cluster.model.job import Job
from lahar.cluster.model.task import FOREVER, Assignment, Task
from lahar.cluster.nodes.arrays import Mask
from lahar.scheduler.actions.action import Eviction
from lahar.scheduler.cycle.commit import Committer
from lahar.scheduler.framework.hooks import Shuffle, VictimSearch
from lahar.scheduler.holds.hold import Hold
from lahar.scheduler.holds.table import Holds
from lahar.scheduler.search.collateral import Collateral
from lahar.scheduler.search.new_places import demands_of, place_again, restarts
from lahar.scheduler.search.session import Session
from lahar.scheduler.search.victim_rules import protection
from lahar.scheduler.search.victims import breaks_gang


class ShuffleAction:
    def __init__(self, session: Session, holds: Holds, committer: Committer) -> None:
        policy = session.policy
        self.plugins = (
            policy.having(Shuffle, "Victim") if "shuffle" in policy.config.actions else []
        )
        self._session = session
        self._holds = holds
        self._committer = committer

    def run(self, now: float) -> float:
        """Returns when to run again."""
        due, session = FOREVER, self._session
        for plugin in self.plugins:
            victims = _Victims(session, self._holds, now)
            with session.txn.dry_run(), session.meter.timing(session.meter.actions, "shuffle"):
                due = min(due, plugin.shuffle(victims, now), victims.protected_until)
            for job, evictions in victims.by_job.items():
                self._committer.evict_unclaimed(job, evictions, now)
            self._committer.keep_places(victims.moves, now)
        return due


class _Victims:
    """What one plugin has chosen. The pods that move stand on their new nodes in a dry run."""

    def __init__(self, session: Session, holds: Holds, now: float) -> None:
        self.by_job: dict[Job, list[Eviction]] = {}
        self.moves: list[Assignment] = []
        self.protected_until = FOREVER
        """When the first of the pods that had to stay may go."""
        self._session = session
        self._holds = holds
        self._held: list[Hold] | None = None
        self._now = now
        self._taken: dict[Task, None] = {}
        self._stuck: set[Task] = set()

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
        unit = [] if task in self._stuck else self._unit(task)
        if not unit or not self._come_back(unit):
            self._stuck.update(unit)
            return
        if self._held is None:
            self._held = self._holds.all(self._now)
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

    def _unit(self, task: Task) -> list[Task]:
        """The pods that would go with `task`, and itself; none if one of them must stay."""
        job, cluster = task.job, self._session.cluster
        if job is None or job.group is None or task in self._taken:
            return []
        staying = [each for each in job.placed() if each not in self._taken]
        lost = [each for each in Collateral(cluster, job, staying).of(task) if each.job is job]
        unit = lost or [task]
        if any(each.subgroup for each in unit):
            subgroups = {each.subgroup for each in unit} - {None}
            unit = [each for each in staying if each in unit or each.subgroup in subgroups]
        if breaks_gang(job, [*(each.victim for each in self.by_job.get(job, ())), *unit]):
            unit = staying
        search = VictimSearch(job, (), {}, False, self._now, self._taken)
        found = protection(self._session.policy.protectors, search, unit)
        until = max([found.until if found else 0, *(each.eviction_backoff_until for each in unit)])
        if until > self._now:
            self.protected_until = min(self.protected_until, until)
            return []
        return [] if found or not all(each.confirmed for each in unit) else unit

    def _come_back(self, unit: list[Task]) -> bool:
        job, cluster = unit[0].job, self._session.cluster
        assert job is not None
        collateral, anchors = Collateral(cluster, job, unit), cluster.affinity_targets()
        return restarts(self._session, job) and not any(
            each.pod.metadata.controller is None
            or collateral.ends_job(each)
            or each in anchors
            or each.pod.metadata.uid in cluster.owned_pods
            for each in unit
        )

    def _take(self, unit: list[Task], why: str) -> None:
        for task in unit:
            assert task.job is not None
            self._taken[task] = None
            eviction = Eviction(task, "shuffle", f"of shuffle: {why}")
            self.by_job.setdefault(task.job, []).append(eviction)
