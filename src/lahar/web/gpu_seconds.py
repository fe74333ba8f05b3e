"""The counter `lahar_gpu_seconds_total`."""

from collections.abc import Sequence
from dataclasses import dataclass

from prometheus_client.core import CounterMetricFamily, Metric

from lahar.api.gpu_models import model_of
from lahar.api.quantity import Resources, gpus_in, is_gpu
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import Task
from lahar.cluster.state import Cluster
from lahar.cluster.tally import Tally
from lahar.web.metrics import family

Labels = tuple[str, str, str]
"""The queue, the namespace and the model."""

_KEPT_IDLE = 24 * 3600.0


@dataclass(slots=True)
class _Series:
    as_of: float
    gpus: float = 0
    seconds: float = 0
    reported: float = 0


class GpuSeconds:
    def __init__(self) -> None:
        self._series: dict[Labels, _Series] = {}

    def change(self, labels: Labels, gpus: float, since: float) -> None:
        """Count that many more GPUs, or fewer, from a time on. It may lie in the past."""
        series = self._series.get(labels) or self._series.setdefault(labels, _Series(since))
        latest = max(since, series.as_of)
        series.seconds += series.gpus * (latest - series.as_of) + gpus * (latest - since)
        series.as_of, series.gpus = latest, series.gpus + gpus

    def metric(self, now: float) -> Metric:
        for labels, series in list(self._series.items()):
            # An end is learned a little late, and a counter must not fall.
            total = series.seconds + series.gpus * (now - series.as_of)
            series.reported = max(series.reported, total)
            if not series.gpus and now - series.as_of > _KEPT_IDLE:
                del self._series[labels]
        return family(
            "lahar_gpu_seconds_total",
            "Time for which pods held whole GPUs.",
            ["queue", "namespace", "model"],
            [(labels, series.reported) for labels, series in self._series.items()],
            CounterMetricFamily,
        )


class GpuTally(Tally[Labels]):
    """Counts for a scheduler's own pods. Dry runs add nothing, as no time passes in them."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(self._labels_of)
        self.seconds = GpuSeconds()
        self._cluster = cluster

    def count(self, task: Task, row: int, charge: Resources, sign: int, *, kept: bool) -> None:
        if not kept and (sign < 0 or any(map(is_gpu, charge))):
            super().count(task, row, charge, sign, kept=False)

    def add(
        self, keys: Sequence[Labels], job: Job, charge: Resources, sign: int, kept: bool
    ) -> None:
        self.seconds.change(keys[0], sign * gpus_in(charge), self._cluster.now)

    def _labels_of(self, task: Task, job: Job, row: int) -> list[Labels]:
        node = self._cluster.nodes.objects[row]
        model = model_of(node.metadata.labels) if node else ""
        return [(job.queue.name if job.queue else "", job.namespace, model)]
