"""The deciders' statistics, under the names that Volcano's dashboards query."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from lahar.api.quantity import CPU, MEMORY, PODS
from lahar.controllers.stats import Stats as ControllerStats
from lahar.scheduler.stats import JobStats, QueueStats, Stats

_GROUP_PHASES = ("pending", "inqueue", "running", "unknown", "completed")
_AMOUNTS = {
    "allocated": "What the queue's pods hold.",
    "request": "What the queue's pods hold or wait for.",
    "inqueue": "What the queue's admitted jobs have yet to take.",
    "deserved": "The queue's fair share.",
    "capacity": "The queue's capability.",
    "real_capacity": "The queue's capability, or else the cluster's size.",
}
# Built as gauges, as the client library would add `_total` to Volcano's names for them.
_BARE_COUNTERS = re.compile(
    rb"^(# TYPE volcano_(?:total_preemption_attempts|\w+_phase_count)) gauge$", re.MULTILINE
)


class _Snapshot(Collector):
    def __init__(self, parts: Iterable[Iterable[Metric]]) -> None:
        self._parts = parts

    def collect(self) -> Iterable[Metric]:
        return chain.from_iterable(self._parts)


def exposition(parts: Iterable[Iterable[Metric]]) -> bytes:
    """The metrics in Prometheus' text format."""
    return _BARE_COUNTERS.sub(rb"\1 counter", generate_latest(_Snapshot(parts)))


def family(
    name: str,
    meaning: str,
    labels: Sequence[str],
    series: Iterable[tuple[Sequence[str], float]],
    kind: type[GaugeMetricFamily | CounterMetricFamily] = GaugeMetricFamily,
) -> Metric:
    metric = kind(name, meaning, labels=labels)
    for values, value in series:
        metric.add_metric(values, value)
    return metric


def scheduler_metrics(stats: Stats) -> Iterator[Metric]:
    yield from _queue_metrics(stats.queues)
    yield from _job_metrics(stats.jobs)
    for name, meaning, value in (
        ("volcano_unschedule_job_count", "Jobs that wait.", stats.waiting_jobs),
        ("volcano_pod_preemption_victims", "Pods that the last eviction took.", stats.last_victims),
        ("lahar_holds", "Waiting jobs that hold room.", stats.holds),
        (
            "volcano_total_preemption_attempts",
            "Searches for pods to evict.",
            stats.counts.get("eviction searches", 0),
        ),
    ):
        yield GaugeMetricFamily(name, meaning, value)
    yield CounterMetricFamily(
        "volcano_eviction_transactions_total",
        "Decisions to evict.",
        stats.counts.get("eviction transactions", 0),
    )
    results = {"scheduled": "binds", "error": "refused binds"}
    yield family(
        "volcano_schedule_attempts_total",
        "Bindings, by how they ended.",
        ["result"],
        (([result], stats.counts.get(count, 0)) for result, count in results.items()),
        CounterMetricFamily,
    )


def _queue_metrics(queues: list[QueueStats]) -> Iterator[Metric]:
    for field, meaning in (
        ("weight", "The queue's weight."),
        ("share", "What the queue holds, as a part of what it deserves."),
        ("overused", "1 while the queue holds more than it deserves."),
    ):
        series = (([queue.name], getattr(queue, field)) for queue in queues)
        yield family(f"volcano_queue_{field}", meaning, ["queue_name"], series)
    for field, meaning in _AMOUNTS.items():
        amounts = {queue.name: getattr(queue, field) for queue in queues}
        for resource, unit in ((CPU, "milli_cpu"), (MEMORY, "memory_bytes")):
            series = (([queue], each.get(resource, 0)) for queue, each in amounts.items())
            yield family(f"volcano_queue_{field}_{unit}", meaning, ["queue_name"], series)
        # Volcano counts every other resource in thousandths, and its dashboards expect that.
        scalars = (
            ([queue, resource], 1000 * value)
            for queue, each in amounts.items()
            for resource, value in each.items()
            if resource not in (CPU, MEMORY, PODS)
        )
        labels = ["queue_name", "resource"]
        yield family(f"volcano_queue_{field}_scalar_resources", meaning, labels, scalars)


def _job_metrics(jobs: list[JobStats]) -> Iterator[Metric]:
    yield family(
        "volcano_e2e_job_scheduling_duration",
        "Milliseconds from the job's creation to its latest placement.",
        ["job_name", "queue", "job_namespace"],
        (
            ([job.name, job.queue, job.namespace], 1000 * job.scheduling_seconds)
            for job in jobs
            if job.scheduling_seconds is not None
        ),
    )
    shares = (([job.namespace, job.name], job.share) for job in jobs if job.share)
    yield family("volcano_job_share", "The job's dominant share.", ["job_ns", "job_id"], shares)
    unscheduled: Counter[str] = Counter()
    for job in jobs:
        unscheduled[job.name] += job.unscheduled_tasks  # Volcano gives this one no namespace
    series = (([name], count) for name, count in unscheduled.items() if count)
    yield family("volcano_unschedule_task_count", "The job's pods that wait.", ["job_id"], series)


def controller_metrics(stats: ControllerStats) -> Iterator[Metric]:
    for phase in _GROUP_PHASES:
        yield family(
            f"volcano_queue_pod_group_{phase}_count",
            f"The queue's PodGroups that are {phase}.",
            ["queue_name"],
            (([queue], counts.get(phase, 0)) for queue, counts in stats.pod_groups.items()),
        )
    for phase, jobs in (("completed", stats.completed_jobs), ("failed", stats.failed_jobs)):
        yield family(
            f"volcano_job_{phase}_phase_count",
            f"How often the Job has {phase}.",
            ["job_name", "queue_name"],
            jobs.items(),
        )
