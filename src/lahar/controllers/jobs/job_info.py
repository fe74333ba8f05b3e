"""A Job's spec, parsed once: with defaults applied, and validated in case no webhook did that."""

from dataclasses import dataclass
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple, TypeVar

import msgspec

from lahar.api import templates
from lahar.api.batch import Job, Policy, TaskSpec
from lahar.api.duration import parse_duration
from lahar.api.errors import InputError, at
from lahar.api.meta import ObjectMeta
from lahar.api.pod import PodSpec
from lahar.api.quantity import Resources
from lahar.controllers.jobs.indexes import Indexes, span
from lahar.controllers.jobs.phases import POLICY_ACTIONS
from lahar.controllers.jobs.plugins import Plugin, load_plugins
from lahar.controllers.quota import quota_usage

T = TypeVar("T")

POD_PENDING = "PodPending"
POD_FAILED = "PodFailed"
POD_EVICTED = "PodEvicted"
TASK_COMPLETED = "TaskCompleted"
TASK_FAILED = "TaskFailed"
GROUP_UNKNOWN = "Unknown"

DEFAULT_MAX_RETRY = 3
_NO_POD = PodSpec()


class Rule(NamedTuple):
    """A lifecycle policy, with its timeout in seconds."""

    events: tuple[str, ...]
    exit_code: int | None
    action: str
    delay: float


def first_match(rules: tuple[Rule, ...], event: str, exit_code: int = 0) -> Rule | None:
    """Return the first policy that matches `event`, or None if its action has no effect."""
    for rule in rules:
        named = event in rule.events or "*" in rule.events
        if event == POD_PENDING and not rule.delay:
            continue
        if named or (exit_code and exit_code == rule.exit_code):
            return rule if rule.action in POLICY_ACTIONS else None
    return None


@dataclass(slots=True, eq=False)
class Task:
    """One task of a Job, with its parsed policies and pod template."""

    position: int
    name: str
    spec: TaskSpec
    minimum: int
    wanted: Indexes
    """The indexes of its replicas."""
    rules: tuple[Rule, ...] = ()
    """Its own policies, then the Job's."""
    pod_spec: bytes = b""
    """As JSON, from which each pod gets a copy of its own."""
    usage: Resources | None = None
    pod: PodSpec = _NO_POD

    def partition_of(self, index: int) -> Indexes:
        """Return the indexes of the partition that contains `index`."""
        policy = self.spec.partition_policy
        size = max(policy.partition_size, 1) if policy else 1
        return span(index - index % size, index - index % size + size)


class JobInfo:
    """The tasks, minimums, policies and plugins of one version of a Job's spec."""

    def __init__(self, job: Job) -> None:
        self.spec = spec = job.spec
        self.tasks = {
            name: Task(position, name, task, templates.task_minimum(task), span(0, task.replicas))
            for position, (name, task) in enumerate(
                zip(templates.task_names(job), spec.tasks, strict=True)
            )
        }
        self.replicas = sum(task.replicas for task in spec.tasks)
        self.min_available = templates.min_available(job)
        self.gang_size = templates.gang_size(job)
        self.max_retry = spec.max_retry or DEFAULT_MAX_RETRY
        self.rules: tuple[Rule, ...] = ()
        self.plugins: list[Plugin] = []
        self.error = ""
        """Why the spec is invalid, if it is.

        The Job then keeps the pods it has, and gets no more.
        """
        try:
            self._read(job)
        except InputError as error:
            self.error = str(error)

    def _read(self, job: Job) -> None:
        spec = self.spec
        if not spec.tasks:
            raise InputError("spec.tasks: a Job needs at least one task")
        if len(self.tasks) < len(spec.tasks):
            raise InputError("spec.tasks: two tasks have the same name")
        if self.replicas > templates.MAX_REPLICAS:
            raise InputError(
                f"spec.tasks: {self.replicas} replicas are more than the limit of "
                f"{templates.MAX_REPLICAS} for one Job"
            )
        if spec.policies:
            with at("spec.policies"):
                self.rules = tuple(map(_rule, spec.policies))
        for task in self.tasks.values():
            with at(f"spec.tasks[{task.position}]"):
                self._read_task(task)
        if not 0 <= self.min_available <= self.replicas:
            raise InputError(f"spec.minAvailable: must be from 0 to the {self.replicas} replicas")
        for position, volume in enumerate(spec.volumes):
            if not volume.mount_path or not (volume.volume_claim_name or volume.volume_claim):
                raise InputError(
                    f"spec.volumes[{position}]: needs mountPath, and volumeClaim or volumeClaimName"
                )
        self._check_dependencies()
        if spec.plugins:
            self.plugins = load_plugins(job)

    def _read_task(self, task: Task) -> None:
        spec = task.spec
        if spec.replicas < 0:
            raise InputError("replicas: must not be negative")
        if not 0 <= task.minimum <= spec.replicas:
            raise InputError(f"minAvailable: must be from 0 to its {spec.replicas} replicas")
        if spec.partition_policy and spec.partition_policy.partition_size < 1:
            raise InputError("partitionPolicy.partitionSize: must be at least 1")
        task.rules = (*map(_rule, spec.policies), *self.rules)
        _convert("template.metadata", spec.template.get("metadata") or {}, ObjectMeta)
        task.pod_spec = msgspec.json.encode(spec.template.get("spec") or {})
        task.usage, task.pod = _read_pod(task.pod_spec)

    def _check_dependencies(self) -> None:
        needs = {
            name: task.spec.depends_on.name
            for name, task in self.tasks.items()
            if task.spec.depends_on
        }
        if not needs:
            return
        for name, others in needs.items():
            if unknown := [other for other in others if other not in self.tasks]:
                raise InputError(f"task {name} depends on {unknown[0]!r}, which is not a task")
        try:
            TopologicalSorter(needs).prepare()
        except CycleError as error:
            raise InputError(f"dependsOn has a cycle: {', '.join(error.args[1])}") from None


@lru_cache(maxsize=256)
def _read_pod(spec: bytes) -> tuple[Resources, PodSpec]:
    """Return a template's quota usage and parsed spec. Cached, as many Jobs share a template."""
    pod = _convert("template.spec", msgspec.json.decode(spec), PodSpec)
    if not pod.containers:
        raise InputError("template.spec: a pod needs at least one container")
    return quota_usage(pod), pod


def _convert(path: str, value: object, shape: type[T]) -> T:
    """Convert a part of a template. As for the API server, a null field is an absent one."""
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        if (cleaned := _without_nulls(value)) != value:
            return _convert(path, cleaned, shape)
        raise InputError(f"{path}: {error}") from None


def _without_nulls(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return [_without_nulls(each) for each in value]
    return value


def _rule(policy: Policy) -> Rule:
    events = (*policy.events, policy.event)
    with at("timeout"):
        delay = parse_duration(policy.timeout) if policy.timeout else 0.0
    return Rule(events, policy.exit_code, policy.action, delay)
