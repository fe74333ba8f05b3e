"""The base class of job plugins, and the pod manifest that they edit."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from lahar.api.batch import Job
from lahar.api.meta import Manifest, Model, Object
from lahar.api.plugins import read_flags
from lahar.api.templates import task_names


class _ContainerFields(Model, frozen=True):
    env: list[Manifest] | None = None
    volume_mounts: list[Manifest] | None = None
    security_context: Manifest | None = None


class TemplateFields(Model, frozen=True):
    """The fields of a pod template that only plugins touch, to validate their types first."""

    containers: list[_ContainerFields] = []
    init_containers: list[_ContainerFields] | None = None
    hostname: str | None = None
    subdomain: str | None = None
    security_context: Manifest | None = None


@dataclass(slots=True)
class PodDraft:
    """A pod that is about to be created."""

    name: str
    task: str
    index: int
    spec: Manifest
    annotations: dict[str, str]

    @property
    def containers(self) -> list[Manifest]:
        return list(self.spec["containers"])

    @property
    def all_containers(self) -> list[Manifest]:
        return [*self.spec["containers"], *(self.spec.get("initContainers") or ())]

    def add_volume(self, volume: Manifest) -> None:
        append(self.spec, "volumes", volume)

    def mount(self, mount: Manifest, containers: Iterable[Manifest]) -> None:
        for container in containers:
            append(container, "volumeMounts", dict(mount))

    def set_env(self, values: dict[str, object], containers: Iterable[Manifest]) -> None:
        for container in containers:
            append(container, "env", *({"name": k, "value": str(v)} for k, v in values.items()))

    def open_port(self, name: str, port: int, containers: Iterable[Manifest]) -> None:
        for container in containers:
            if all(each.get("containerPort") != port for each in container.get("ports") or ()):
                append(container, "ports", {"name": name, "containerPort": port})


def append(parent: Manifest, key: str, *items: Manifest) -> None:
    parent[key] = [*(parent.get(key) or ()), *items]


class PluginObject(NamedTuple):
    """An object that a plugin needs before the pods are created."""

    kind: type[Object]
    name: str
    body: Callable[[], Manifest]
    update: Callable[[], Manifest] = dict
    """The patch for when it exists already."""
    follows_size: bool = False
    """Whether it must be rewritten when the Job is scaled."""
    cost: int = 1
    """The work of making `body`, in the units of a step's budget."""


class Plugin:
    """A job plugin, set up for one Job with its arguments from `spec.plugins`."""

    name: ClassVar[str]

    def __init__(self, job: Job, arguments: Sequence[str]) -> None:
        self.job, self.namespace = job.metadata.name, job.metadata.namespace
        self.tasks = dict(zip(task_names(job), job.spec.tasks, strict=True))
        self.flags, self.problems = read_flags(self.name, arguments)
        self.warnings: list[str] = []
        """What will go wrong in the pods, though the plugin can do its part."""
        self.check()

    def check(self) -> None:
        """Raise InputError if the Job cannot work with this plugin."""

    def on_pod_create(self, pod: PodDraft) -> None:
        """Edit a pod that is about to be created."""
        raise NotImplementedError

    def objects(self) -> list[PluginObject]:
        """Return the objects that must exist before the Job's pods are created."""
        return []

    def replicas(self, task: str) -> int:
        return self.tasks[task].replicas if task in self.tasks else 0

    def host(self, task: str, index: int) -> str:
        """Return the DNS name of one pod, as `hostname.subdomain`."""
        spec = self.tasks[task].template["spec"]
        hostname = spec.get("hostname") or f"{self.job}-{task}-{index}"
        return f"{hostname}.{spec.get('subdomain') or self.job}"

    def hosts(self, task: str) -> list[str]:
        """Return the distinct DNS names of a task's pods.

        A template's own hostname is shared by all.
        """
        return list(dict.fromkeys(self.host(task, index) for index in range(self.replicas(task))))
