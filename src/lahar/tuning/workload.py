"""Sorts an input into the jobs that arrive over time, and the cluster that they arrive at."""

import math
from collections import Counter
from dataclasses import dataclass, field

from lahar.api import keys
from lahar.api.batch import Job
from lahar.api.core import BatchJob, Node
from lahar.api.cron import CronJob
from lahar.api.flow import JobFlow
from lahar.api.meta import Manifest, Ref
from lahar.api.pod import Pod
from lahar.api.quantity import is_gpu
from lahar.api.scheduling import DEFAULT_QUEUE, PodGroup
from lahar.sim.apiserver.server import from_cluster
from lahar.sim.inputs.fields import WORKLOADS
from lahar.sim.inputs.files import Input, Inputs
from lahar.sim.inputs.script import script_of

_WORK = (Job, PodGroup, Pod, CronJob, JobFlow, *WORKLOADS)


@dataclass(slots=True)
class Arrival:
    """One job's objects, with their later versions. A part of the history has all or none."""

    time: float
    indexes: list[int] = field(default_factory=list)
    """Among the objects of the input."""
    run_time: float = 0.0
    """Infinity if it is not known to end."""
    deleted: float = math.inf

    @property
    def earliest_end(self) -> float:
        return min(self.time + self.run_time, self.deleted)


class Workload:
    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        self.arrivals: list[Arrival] = []
        """In order of time."""
        self.cluster: list[int] = []
        """The indexes of all other objects, and of the jobs that a snapshot found running."""
        self.nodes = len({each.ref for each in inputs.objects if each.kind is Node})
        self.queues: set[str] = set()
        self.namespaces: set[str] = set()
        self.users: set[str] = set()
        self.priorities: set[str] = set()
        self.has_unlimited_jobs = False
        self._gpus: Counter[str] = Counter()
        self._latest: dict[Ref, Arrival] = {}
        for index, each in sorted(enumerate(inputs.objects), key=lambda pair: pair[1].submit_at):
            if each.kind in _WORK:
                self._note(each)
            if each.kind in _WORK and not from_cluster(each.manifest):
                self._join(index, each)
            else:
                self.cluster.append(index)

    @property
    def gpu(self) -> str | None:
        """The GPU resource that most jobs ask for, if any does."""
        return next((name for name, _ in self._gpus.most_common(1)), None)

    def _join(self, index: int, each: Input) -> None:
        group = _group_of(each)
        ref = Ref(PodGroup, each.ref.namespace, group) if group else each.ref
        arrival = self._latest.get(ref) if ref.name else None
        if arrival is None or arrival.deleted <= each.submit_at:
            # In whole seconds, as a creationTimestamp is.
            arrival = self._latest[ref] = Arrival(math.floor(each.submit_at))
            self.arrivals.append(arrival)
        arrival.indexes.append(index)
        arrival.run_time = max(arrival.run_time, _run_time(each))
        if each.delete_at is not None and not group:
            arrival.deleted = each.delete_at

    def _note(self, each: Input) -> None:
        annotations = each.manifest["metadata"].get("annotations", {})
        self.namespaces.add(each.ref.namespace)
        self.users.add(annotations.get(keys.USER, each.ref.namespace))
        if not _group_of(each):
            queue = each.manifest.get("spec", {}).get("queue") or annotations.get(keys.POD_QUEUE)
            self.queues.add(queue or DEFAULT_QUEUE)
            self.priorities.add(priority_class_of(each))
        for template in _templates(each):
            own = template.get("metadata", {}).get("annotations", {})
            self.has_unlimited_jobs |= keys.TIME_LIMIT not in annotations | own
            for container in template.get("spec", {}).get("containers", ()):
                for amounts in container.get("resources", {}).values():
                    self._gpus.update(n for n in amounts if isinstance(n, str) and is_gpu(n))


def priority_class_of(each: Input) -> str:
    specs = (manifest.get("spec", {}) for manifest in (each.manifest, *_templates(each)))
    return next(filter(None, (spec.get("priorityClassName") for spec in specs)), "")


def _group_of(each: Input) -> str | None:
    """The PodGroup that its pods name. A Volcano Job makes its own."""
    templates = () if each.kind is Job else _templates(each)
    annotations = (template.get("metadata", {}).get("annotations", {}) for template in templates)
    return next((own[keys.GROUP_NAME] for own in annotations if keys.GROUP_NAME in own), None)


def _templates(each: Input) -> list[Manifest]:
    spec = each.manifest.get("spec", {})
    if each.kind is Job:
        return [task.get("template", {}) for task in spec.get("tasks", ())]
    if each.kind in WORKLOADS:
        return [spec.get("template", {})]
    return [each.manifest] if each.kind is Pod else []


def _run_time(each: Input) -> float:
    if each.kind not in (Job, BatchJob, Pod, PodGroup):
        return math.inf
    times = (
        math.inf
        if template.get("spec", {}).get("restartPolicy", "Always") == "Always"
        else script_of(template).seconds
        for template in _templates(each)
    )
    return max(times, default=0.0)
