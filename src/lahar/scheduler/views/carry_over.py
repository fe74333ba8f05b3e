"""What a scheduler remembers that no API object shows, carried over to a forward run.

Without it the run would plan every hold anew, as after a restart, and could choose other nodes.
"""

from dataclasses import replace

from lahar.cluster.model.job import Job
from lahar.cluster.model.task import Assignment, Task
from lahar.scheduler.cycle.loop import Cycle
from lahar.scheduler.holds.hold import Hold


class CarryOver:
    """Made at the same moment as the snapshot, and not affected by what `source` does later."""

    def __init__(self, source: Cycle) -> None:
        cluster, holds = source.session.cluster, source.holds
        self._classes = {
            each.jobs[0].key: (each.reason, each.feasible, each.may_hold)
            for each in source.pending.classes.values()
            if not each.urgent
        }
        self._evicted = {job.key for job in cluster.jobs.values() if job.was_evicted}
        self._overtaken = {job.key for job in holds.overtaken}
        self._patience = {job.key: each for job, each in holds.patience.copy_of_records().items()}
        self._holds = [replace(hold, awaited=dict(hold.awaited)) for hold in holds.plans.values()]
        self._misses = {job.key: each for job, each in holds.misses.records.items()}
        self._node_names = list(cluster.nodes.names)
        self._node_failures = cluster.node_failures.copy()
        self._past_use = cluster.past_use.encode(cluster.now) if cluster.past_use.half_life else ""

    def restore_job(self, target: Cycle, job: Job, now: float) -> None:
        """Call when `target` has just seen the job and its pods."""
        job.was_evicted = job.key in self._evicted
        if job.key in self._overtaken:
            target.holds.overtaken.add(job)
        if job.key in self._misses:
            target.holds.misses.records[job] = self._misses[job.key]
        target.sync_jobs(now)
        if job.key in self._classes and (equivalents := target.pending.class_of(job)):
            equivalents.reason, equivalents.feasible, equivalents.may_hold = self._classes[job.key]
            target.session.cluster.changes.jobs |= dict.fromkeys(equivalents.jobs)

    def restore_holds(self, target: Cycle, now: float) -> None:
        """Call when `target` has seen every object."""
        cluster = target.session.cluster
        cluster.node_failures = self._node_failures.copy()
        if self._past_use:
            cluster.past_use.restore(self._past_use, now)
        target.sync_jobs(now, complete=True)
        # Waiting jobs are tried as preemptors in the order in which their classes were made.
        order = {key: index for index, key in enumerate(self._classes)}
        unordered = target.pending.classes.values()
        classes = sorted(unordered, key=lambda each: order.get(each.jobs[0].key, len(order)))
        target.pending.classes = {each.key: each for each in classes}
        for key, record in self._patience.items():
            awaited, given_up = (
                {cluster.tasks[task.key] for task in tasks if task.key in cluster.tasks}
                for tasks in (record.awaited, record.given_up)
            )
            copied = replace(record, awaited=awaited, given_up=given_up)
            target.holds.patience.records[cluster.jobs[key]] = copied
        for hold in self._holds:
            try:
                target.holds.adopt(self._translate(hold, target))
            except KeyError:
                continue  # it will be planned anew

    def _translate(self, hold: Hold, target: Cycle) -> Hold:
        """The same hold in `target`'s jobs, tasks and rows. KeyError if there is none like it."""
        cluster = target.session.cluster

        def row(old: int) -> int:
            return cluster.nodes.row_of[self._node_names[old]]

        def task(old: Task) -> Task:
            if old.key in cluster.tasks:
                return cluster.tasks[old.key]
            return cluster.jobs[old.job.key if old.job else ""].placeholders[old.key]

        job = cluster.jobs[hold.job.key]
        # A grant belongs to the allocators of the scheduler that made it.
        tasks = frozenset(task(each.task) for each in hold.assignments if not each.grants)
        demands = target.session.demands(job) if job in target.holds.ranks else ()
        return replace(
            hold,
            demand={frozenset(demand.tasks): demand for demand in demands}[tasks],
            assignments=[Assignment(task(each.task), row(each.row)) for each in hold.assignments],
            awaited={task(old): at._replace(row=row(at.row)) for old, at in hold.awaited.items()},
            quota_in=hold.quota_in and cluster.queues.get(hold.quota_in.name),
            version=job.version,
            behind={cluster.jobs[each.key] for each in hold.behind if each},
        )
