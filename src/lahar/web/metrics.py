"""The deciders' statistics, under the names that Volcano's dashboards query."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from lahar.controllers.stats import Stats as ControllerStats

_GROUP_PHASES = ("pending", "inqueue", "running", "unknown", "completed")


class Snapshot(Collector):
    def __init__(self, parts: Iterable[Iterable[Metric]]) -> None:
        self._parts = parts

    def collect(self) -> Iterable[Metric]:
        return chain.from_iterable(self._parts)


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
