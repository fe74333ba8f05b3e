"""Collects the statistics that the metrics export."""

from lahar.api.quantity import PODS, add
from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue
from lahar.cluster.model.task import State
from lahar.scheduler.binding.dispatch import Dispatcher
from lahar.scheduler.cycle.loop import Cycle
from lahar.scheduler.framework.hooks import ReportsGpus
from lahar.scheduler.rules.queue_limits import dominant_share
from lahar.scheduler.views.stats import JobStats, QueueStats, Stats


def collect_stats(cycle: Cycle, dispatcher: Dispatcher) -> Stats:
    cluster = cycle.session.cluster
    shares = next(iter(cycle.session.policy.shares), None)

    def of_queue(queue: Queue) -> QueueStats:
        allocated = {name: queue.usage(name) for name in queue.allocated if name != PODS}
        request, inqueue = dict(allocated), dict(queue.declared)
        add(request, queue.wanted)
        add(inqueue, queue.backlog)
        return QueueStats(
            name=queue.name,
            weight=queue.spec.weight,
            share=shares.share(queue) if shares else 0.0,
            overused=shares is not None and shares.borrows(queue),
            allocated=allocated,
            request=request,
            inqueue=inqueue,
            deserved=shares.deserved(queue) if shares else {},
            capacity=dict(queue.capability),
            real_capacity={
                name: min(total, queue.capability.get(name, total))
                for name, total in cluster.nodes.total.items()
                if name != PODS
            },
        )

    def of_job(job: Job, queue: Queue) -> JobStats:
        namespace, _, name = job.key.partition("/")
        share = dominant_share(job.allocated, cluster.nodes.total)
        taken = job.placed_at - job.created if job.placed_at else None
        pending = job.states[State.PENDING]
        return JobStats(namespace, name, queue.name, share, pending, taken, job.created)

    return Stats(
        queues=[of_queue(queue) for queue in cluster.queues.by_name.values() if queue.object],
        jobs=[of_job(job, job.queue) for job in cluster.jobs.values() if job.queue and job.group],
        shared_gpus=[
            gpu for each in cycle.session.policy.having(ReportsGpus) for gpu in each.shared_gpus()
        ],
        waiting_jobs=sum(bool(job.pending) or not job.admitted for job in cycle.pending.places),
        holds=len(cycle.holds.plans),
        counts={
            **dispatcher.counts,
            "eviction searches": cycle.session.meter.searches,
            "missed wake-ups": cycle.session.meter.missed_wake_ups,
        },
        bad_nodes={
            node: jobs
            for node, jobs in cluster.node_failures.bad_nodes(cluster.now).items()
            if node in cluster.nodes.row_of
        },
        last_victims=dispatcher.last_victims,
    )
