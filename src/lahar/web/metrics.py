"""The scheduler's and controllers' metrics, under the names that Volcano's dashboards query."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from lahar.api.quantity import CPU, MEMORY, PODS
from lahar.controllers.stats import Stats as ControllerStats
from lahar.scheduler.framework.hooks import SharedGpu
from lahar.scheduler.views.stats import JobStats, QueueStats, Stats

_GROUP_PHASES = ("pending", "inqueue", "running", "unknown", "completed")
_AMOUNTS = {
    "allocated": "What the queue's pods hold.",
    "request": "What the queue's pods hold or wait for.",
    "inqueue": "What the queue's admitted jobs have yet to take.",
    "deserved": "The queue's fair share.",
    "capacity": "The queue's capability.",
    "real_capacity": "The queue's capability, or else the cluster's size.",
}
_CARD_METRICS = {
    "shared_number": "Pods on the card.",
    "allocated_memory": "The card's memory that pods hold.",
    "allocated_cores": "The percentage of the card's cores that pods hold.",
    "memory_limit": "The card's memory.",
    "memory_allocation_for_a_certain_pod": "The card's memory that the pod holds.",
    "core_allocation_for_a_certain_pod": "The percentage of the card's cores that the pod holds.",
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
    yield from _card_metrics(stats.shared_gpus)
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
    yield CounterMetricFamily(
        "lahar_missed_wake_ups_total",
        "Jobs that only the periodic retry started, because no queueing hint woke them.",
        stats.counts.get("missed wake-ups", 0),
    )
    yield family(
        "lahar_node_failed_jobs",
        "How many jobs in a row have failed on the node, where that is three or more.",
        ["node"],
        (([node], jobs) for node, jobs in stats.bad_nodes.items()),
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
    created, durations, placed = [], [], []
    for job in jobs:
        labels = [job.name, job.queue, job.namespace]
        created.append((labels, job.created))
        if job.scheduling_seconds is not None:
            durations.append((labels, 1000 * job.scheduling_seconds))
            placed.append((labels, job.created + job.scheduling_seconds))
    for name, meaning, times in (
        ("start_time", "When the job was created, in Unix seconds.", created),
        ("last_time", "When the job was last placed, in Unix seconds.", placed),
        ("duration", "Milliseconds from the job's creation to its latest placement.", durations),
    ):
        labels = ["job_name", "queue", "job_namespace"]
        yield family(f"volcano_e2e_job_scheduling_{name}", meaning, labels, times)
    shares = (([job.namespace, job.name], job.share) for job in jobs if job.share)
    yield family("volcano_job_share", "The job's dominant share.", ["job_ns", "job_id"], shares)
    unscheduled: Counter[str] = Counter()
    for job in jobs:
        unscheduled[job.name] += job.unscheduled_tasks  # Volcano gives this one no namespace
    series = (([name], count) for name, count in unscheduled.items() if count)
    yield family("volcano_unschedule_task_count", "The job's pods that wait.", ["job_id"], series)


def _card_metrics(cards: list[SharedGpu]) -> Iterator[Metric]:
    values: dict[str, list[tuple[list[str], float]]] = defaultdict(list)
    for card in cards:
        labels = [card.uuid, card.node]
        # Volcano's metric has no namespace label, so pods of the same name are added up.
        memory: Counter[str] = Counter()
        cores: Counter[str] = Counter()
        for pod, its_memory, its_cores in card.pods:
            memory[pod] += its_memory
            cores[pod] += its_cores
        values["shared_number"].append((labels, len(card.pods)))
        values["allocated_memory"].append((labels, memory.total()))
        values["allocated_cores"].append((labels, cores.total()))
        values["memory_limit"].append((labels, card.memory))
        for pod in memory:
            values["memory_allocation_for_a_certain_pod"].append(([*labels, pod], memory[pod]))
            values["core_allocation_for_a_certain_pod"].append(([*labels, pod], cores[pod]))
    for name, series in values.items():
        labels = ["devID", "NodeName", *(["podName"] if name.endswith("_pod") else [])]
        yield family(f"volcano_vgpu_device_{name}", _CARD_METRICS[name], labels, series)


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
    for phase in ("Succeed", "Failed"):
        yield family(
            f"volcano_jobflow_{phase.lower()}_phase_count",
            f"JobFlows that have reached the phase {phase}.",
            ["jobflow_namespace"],
            (([where], n) for (each, where), n in stats.flow_endings.items() if each == phase),
        )
