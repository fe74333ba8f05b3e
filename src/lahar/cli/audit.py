"""Finds what Lahar would not honour in configurations, manifests and a live cluster."""

import io
import json
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, redirect_stderr
from http import HTTPStatus
from typing import Any

import msgspec

from lahar.admission import fields, review
from lahar.admission.queue_rules import check_entry
from lahar.admission.reservations import check_against_cluster, check_spec
from lahar.admission.resource_groups import ADMISSION_CONF, parse_resource_groups
from lahar.admission.warnings.collector import WarningCollector
from lahar.admission.warnings.parts import WORKLOADS
from lahar.api.batch import Job
from lahar.api.core import (
    ConfigMap,
    DaemonSet,
    Deployment,
    Node,
    PodDisruptionBudget,
    PriorityClass,
)
from lahar.api.device_config import DEVICE_CONFIG, problems_in
from lahar.api.devices import DEVICE_KINDS, ResourceSlice
from lahar.api.documents import parse_config_file
from lahar.api.errors import InputError
from lahar.api.features import Feature
from lahar.api.kinds import decode_as, find_kind, group_of
from lahar.api.meta import Manifest, Object, Resource, key_of, seconds
from lahar.api.numa import Numatopology
from lahar.api.numa_cells import report_of
from lahar.api.pod import Pod
from lahar.api.reservation import Reservation
from lahar.api.scheduling import PodGroup, Queue, workload_of
from lahar.cli.volcano_flags import translate
from lahar.controllers.config import parse_discovery
from lahar.daemon.geometries_configmap import read_once
from lahar.kube.certificates import CONFIGURATIONS
from lahar.kube.client import Client, qualified
from lahar.kube.transport import ApiError
from lahar.scheduler.features import features_of
from lahar.scheduler.framework.config import DEFAULT_CONFIG, config_key, parse_config
from lahar.sim.inputs.devices import check_devices
from lahar.sim.inputs.files import CONTROLLER_CONF

_MISSING_KINDS = {
    Resource("shard.volcano.sh/v1alpha1", "NodeShard", "nodeshards", False),
    Resource("config.volcano.sh/v1alpha1", "ColocationConfiguration", "colocationconfigurations"),
}
_OPTIONAL_WEBHOOKS = {
    "-service-pods-mutate": (
        "Lahar's webhook on pods is off unless the chart has webhook.resourceGroups or "
        "webhook.queueAllocationGate"
    ),
    "-service-podgroups-mutate": (
        "a namespace's default queue is not used unless the chart has webhook.namespaceQueues"
    ),
    "-service-pods-validate": "Lahar has no webhook that validates pods",
}
"""What to say of Volcano's webhook configurations, by the ends of their names."""
_MISSING_PROGRAMS = {"vc-agent": "colocation agent", "vc-agent-scheduler": "agent scheduler"}


class _Container(msgspec.Struct):
    image: str = ""
    args: list[str] = []


class _PodSpec(msgspec.Struct):
    containers: list[_Container] = []


class Audit:
    def __init__(self) -> None:
        self.checked = 0
        self.findings: dict[str, list[str]] = {}
        """By message, the objects that it applies to."""
        self.notes: dict[str, list[str]] = {}
        """Findings that apply only if the cluster has no other configuration or PriorityClasses."""
        self._collector = WarningCollector()
        self._features: set[Feature] | None = None
        self._nodes: list[Node] = []
        self._queues: dict[str, Queue] = {}
        self._admitted: list[tuple[str, Job | PodGroup | Reservation]] = []
        """With their places, the objects that depend on others to be admitted."""
        self._live = self._has_pod_webhook = False
        self._unlisted: set[Resource] = set()

    def conclude(self) -> None:
        """Add the findings that depend on the configuration and on the other objects."""
        self._check_together()
        collector, default = self._collector, features_of(parse_config(DEFAULT_CONFIG))
        whole = self._live or bool(collector.allocatable)
        features = default if self._features is None else self._features
        features = {*features, *[Feature.POD_WEBHOOK] * self._has_pod_webhook}
        known = features if whole or self._features is not None else None
        all_classes = whole or bool(collector.classes) or self._features is not None
        all_classes &= PriorityClass.resource not in self._unlisted
        for message, places in collector.warnings(known, all_classes=all_classes).items():
            self.findings.setdefault(message, []).extend(places)
        if not self._live:
            assumed = collector.warnings(features, all_classes=True)
            self.notes = {text: at for text, at in assumed.items() if text not in self.findings}

    def _check_together(self) -> None:
        earlier: list[Reservation] = []
        for place, obj in self._admitted:
            with self._recording_errors(place):
                if isinstance(obj, Reservation):
                    # One that a cluster has was not in the past when it was made.
                    made = seconds(obj.metadata.creation_timestamp, time.time())
                    check_against_cluster(obj, None, earlier, self._nodes, made)
                    earlier.append(obj)
                elif not (isinstance(obj, PodGroup) and workload_of(obj)[0] == Job.resource.kind):
                    check_entry(obj, self._queues)
            # Files with no nodes are not a whole cluster, so the queues may exist elsewhere.
            if isinstance(obj, Reservation) and (self._live or self._nodes):
                if Queue.resource not in self._unlisted:
                    with self._recording_errors(place):
                        check_spec(obj, self._queues)

    def add_file(self, name: str, text: str, documents: list[Manifest]) -> None:
        if len(documents) == 1 and "kind" not in documents[0]:
            if documents[0].keys() & {"actions", "tiers"}:
                self.checked += 1
                self._scheduler_conf(name, text)
            elif "networkTopologyDiscovery" in documents[0]:
                self.checked += 1
                self._controller_conf(name, text)
            elif "resourceGroups" in documents[0]:
                self.checked += 1
                self._admission_conf(name, text)
            elif documents[0].keys() & {"nvidia", "vnpus"}:
                self.checked += 1
                for problem in problems_in(text):
                    self._add_finding(name, problem)
        for manifest in documents:
            self._object(manifest, f"{name}: ")

    async def add_cluster(self, client: Client, namespace: str) -> None:
        self._live = True
        kinds: tuple[type[Object], ...] = (
            *review.KINDS,
            Node,
            Numatopology,
            PriorityClass,
            PodDisruptionBudget,
            *WORKLOADS,
            ResourceSlice,
        )
        everywhere = [*(kind.resource for kind in kinds), *CONFIGURATIONS]
        for resource in (*everywhere, *sorted(_MISSING_KINDS)):
            async for manifest in self._list(client, resource):
                self._object(manifest)
        others = "spec.schedulerName!=default-scheduler"
        async for manifest in self._list(client, Pod.resource, selector=others):
            self._object(manifest)
        configurations: list[str] = []
        # Those who may not list workloads everywhere may still see Volcano's own.
        own = [kind for kind in (Deployment, DaemonSet) if kind.resource in self._unlisted]
        for kind in (ConfigMap, *own):
            async for manifest in self._list(client, kind.resource, namespace):
                if key := config_key(manifest.get("data", ())):
                    configurations.append(manifest["data"][key])
                self._object(manifest)
        for text in configurations:
            unread: list[str] = []
            for manifest in await read_once(client, text, unread):
                if manifest["metadata"]["namespace"] != namespace:
                    self._object(manifest)
            for message in unread:
                self._add_finding(DEVICE_CONFIG, message)
        if not configurations:
            self._add_finding(
                f"Namespace {namespace}", "no scheduler configuration was found to check"
            )

    async def _list(
        self, client: Client, resource: Resource, namespace: str = "", selector: str = ""
    ) -> AsyncIterator[Manifest]:
        kind = {"apiVersion": resource.api_version, "kind": resource.kind}
        try:
            async for page in client.pages(resource, namespace, {"fieldSelector": selector}):
                for item in page.items or ():
                    yield kind | msgspec.json.decode(item)
        except ApiError as error:
            if error.code == HTTPStatus.FORBIDDEN:
                self._unlisted.add(resource)
                self._add_finding(
                    qualified(resource), "not checked, as this user may not list them"
                )
            elif error.code != HTTPStatus.NOT_FOUND:
                raise

    def _object(self, manifest: Manifest, source: str = "") -> None:
        api_version, name = str(manifest.get("apiVersion")), str(manifest.get("kind"))
        kind = find_kind(api_version, name)
        foreign = group_of(api_version).endswith(".volcano.sh") and kind is None
        hooks = any(name == each.kind for each in CONFIGURATIONS)
        if not (kind or foreign or hooks):
            return
        self.checked += 1
        with self._recording_errors(f"{source}{name}"):
            meta = decode_as(Object, manifest).metadata
            with self._recording_errors(
                place := f"{source}{name} {key_of(meta.namespace, meta.name)}"
            ):
                if foreign:
                    self._add_finding(place, f"Lahar does not read {name} objects")
                elif hooks:
                    self._webhooks(place, meta.name, manifest)
                elif kind:
                    self._known_object(place, kind, manifest)

    def _webhooks(self, place: str, name: str, manifest: Manifest) -> None:
        for suffix, message in _OPTIONAL_WEBHOOKS.items():
            if name.endswith(suffix):
                self._add_finding(place, message)
        hooks = fields.read("webhooks", manifest.get("webhooks") or [], list[dict[str, Any]])
        ours = any(each.get("name") == "mutate-pods.lahar.dev" for each in hooks)
        self._has_pod_webhook |= ours or name.endswith("-service-pods-mutate")

    def _admission_conf(self, place: str, text: str) -> None:
        with self._recording_errors(place):
            parse_resource_groups(text)

    def _known_object(self, place: str, kind: type[Object], manifest: Manifest) -> None:
        obj = decode_as(kind, manifest)
        self._collector.check(kind, manifest, place)
        if isinstance(obj, Node):
            self._nodes.append(obj)
        elif isinstance(obj, Queue):  # one that exists is validated only on what an update changes
            self._queues[obj.key] = obj
        elif isinstance(obj, Numatopology):
            report_of(obj.spec)
        elif kind in DEVICE_KINDS:
            check_devices(obj)
            devices = obj.spec.devices if isinstance(obj, ResourceSlice) else ()
            if any(each.binding_conditions for each in devices):
                self._add_finding(place, "Lahar does not use devices with bindingConditions")
        elif isinstance(obj, ConfigMap):
            for key, text in obj.data.items():
                if config_key([key]):
                    self._scheduler_conf(place, text, in_force=key == config_key(obj.data))
                elif key == CONTROLLER_CONF:
                    self._controller_conf(place, text)
                elif key == ADMISSION_CONF:
                    self._admission_conf(place, text)
                elif key == DEVICE_CONFIG:
                    for problem in problems_in(text):
                        self._add_finding(place, problem)
        elif kind in WORKLOADS:
            self._workload(place, manifest.get("spec", {}))
        else:
            # Whether its queue takes work just now says nothing about Lahar.
            named = [obj.spec.queue] if isinstance(obj, Job | PodGroup) else []
            named += obj.spec.queues if isinstance(obj, Reservation) else ()
            name = obj.metadata.name or f"{manifest.get('metadata', {}).get('generateName')}abcde"
            manifest = manifest | {"metadata": manifest.get("metadata", {}) | {"name": name}}
            review.admit(kind, manifest, None, dict.fromkeys(named, Queue()))
            if isinstance(obj, Job | PodGroup | Reservation):
                self._admitted.append((place, obj))

    def _workload(self, place: str, spec: Manifest) -> None:
        template = fields.read("spec", spec, dict[str, Any]).get("template", {})
        for container in fields.read(
            "spec.template.spec", template.get("spec", {}), _PodSpec
        ).containers:
            program = container.image.partition("@")[0].rpartition("/")[2].partition(":")[0]
            if program in _MISSING_PROGRAMS:
                self._add_finding(place, f"Lahar has no {_MISSING_PROGRAMS[program]}")
            elif program in ("vc-scheduler", "vc-controller-manager"):
                for argument in (each for each in container.args if "=" in each):
                    # What it prints is about flags that Lahar does not need. That is no finding.
                    with self._recording_errors(place), redirect_stderr(io.StringIO()):
                        translate([argument], ())

    def _scheduler_conf(self, place: str, text: str, *, in_force: bool = True) -> None:
        with self._recording_errors(place):
            try:
                config = parse_config(text)
            except InputError:
                config = parse_config(self._without_refused_parts(place, text))
            if config.metrics and not config.metrics.is_set:
                self._add_finding(place, "metrics: it has no address, so no node's usage is known")
            for warning in config.warnings:
                self._add_finding(place, warning)
            if in_force:
                self._features = {*(self._features or ()), *features_of(config)}

    def _without_refused_parts(self, place: str, text: str) -> str:
        """Report each unsupported action and plugin, and return the configuration without them.

        Parsing stops at the first error, so each is tried alone.
        """

        def passes(**part: object) -> bool:
            with self._recording_errors(place):
                parse_config(json.dumps({"actions": "allocate"} | part))
                return True
            return False

        try:
            document = parse_config_file(text)
            actions = [each.strip() for each in document["actions"].split(",")]
            document["actions"] = [each for each in actions if passes(actions=["allocate", each])]
            for tier in document.get("tiers", ()):
                plugins = tier.get("plugins", ())
                tier["plugins"] = [each for each in plugins if passes(tiers=[{"plugins": [each]}])]
        except (InputError, AttributeError, KeyError, TypeError, ValueError):
            return text  # it is malformed, which parsing it will report
        return json.dumps(document)

    def _controller_conf(self, place: str, text: str) -> None:
        with self._recording_errors(place):
            parse_discovery(text)

    @contextmanager
    def _recording_errors(self, place: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self._add_finding(place, str(error))

    def _add_finding(self, place: str, message: str) -> None:
        places = self.findings.setdefault(message, [])
        if place not in places[-1:]:
            places.append(place)
