"""Runs the admission webhooks, and looks up what they need. Every replica does, leader or not."""

import asyncio
import logging
import time
from functools import lru_cache
from http import HTTPStatus
from typing import cast

from lahar.admission import optional
from lahar.admission.resource_groups import ResourceGroup, parse_resource_groups
from lahar.admission.warnings.collector import Features, WarningCollector
from lahar.api.core import Namespace, Node, PriorityClass, Secret
from lahar.api.errors import InputError
from lahar.api.features import Feature
from lahar.api.keys import POD_QUEUE
from lahar.api.kinds import decode_as
from lahar.api.meta import Manifest, Resource
from lahar.api.reservation import Reservation
from lahar.api.scheduling import Queue, Queues
from lahar.daemon.configuration import Configuration
from lahar.daemon.settings import WebhookSettings
from lahar.kube.access import Permission, own_username, require_permissions
from lahar.kube.certificates import CONFIGURATIONS, CertificateRotator
from lahar.kube.client import Client, path_of
from lahar.kube.informer import Informer
from lahar.kube.transport import ApiError
from lahar.scheduler.features import features_of
from lahar.scheduler.framework.config import parse_config
from lahar.web.server import serving
from lahar.web.webhook import Webhooks

log = logging.getLogger(__name__)

_POD_TEMPLATES = Resource("v1", "PodTemplate", "podtemplates")
_DRY_RUN = {"dryRun": "All", "fieldValidation": "Strict"}
_LOOKUP_SECONDS = 3
_WARNING_SECONDS = 2
_CLASS_CACHE_SECONDS = 10


class WebhookServer:
    def __init__(
        self,
        client: Client,
        settings: WebhookSettings,
        configuration: Configuration | None = None,
        *,
        follow: bool = False,
    ) -> None:
        """`configuration` is the scheduler's.

        It is watched here if `follow`, else by the caller.
        """
        self._configuration = configuration
        self._follows = follow
        self._classes_seen: dict[str, float] = {}
        self._client = client
        self._settings = settings
        self._rotator = CertificateRotator(client, settings.namespace, settings.name)
        self._informer = Informer(client, Queue, lambda queue, gone: None)
        self._namespaces = Informer(client, Namespace, lambda namespace, gone: None)
        self.admission_conf = None
        if settings.resource_groups:
            place = settings.admission_conf
            self.admission_conf = Configuration(client, "admission", place, "", _groups_in)
        self.username = ""
        self._listening = False
        self._listing = asyncio.Lock()
        self._lists_begun = 0
        self._last_list: tuple[int, Queues] = (0, {})

    async def run(self) -> None:
        await require_permissions(self._client, self._permissions())
        self.username = await own_username(self._client)
        if self.admission_conf:
            await self.admission_conf.load()
        app = Webhooks(self, self._settings.rules).application()
        async with serving(app, self._settings.address, self._rotator.tls):
            self._listening = True
            work = [
                self._rotator.run(),
                self._informer.run(),
                self._follow(),
                self._follow_groups(),
            ]
            if self._settings.namespace_queues:
                work.append(self._namespaces.run())
            await asyncio.gather(*work)

    async def _follow_groups(self) -> None:
        if self.admission_conf:
            async for _ in self.admission_conf.changes(lambda event: None):
                pass

    async def default_pod(self, pod: Manifest, namespace: str) -> Manifest:
        if self.admission_conf:
            pod = optional.in_resource_group(pod, namespace, _groups_in(self.admission_conf.text))
        if not optional.is_for(pod, self._settings.scheduler_names):
            return pod
        pod = optional.pod_in_queue(pod, await self.queue_of(namespace))
        return optional.with_queue_gate(pod) if self._settings.queue_gate else pod

    async def queue_of(self, namespace: str) -> str:
        if not self._settings.namespace_queues:
            return ""
        found = self._namespaces.objects.get(namespace)
        if found is None:  # one `kubectl apply` can create it and use it
            try:
                async with asyncio.timeout(_LOOKUP_SECONDS):
                    manifest = await self._client.get(Namespace.resource, "", namespace)
            except (ApiError, TimeoutError):
                raise InputError(f"the queue of namespace {namespace} cannot be read") from None
            found = decode_as(Namespace, manifest)
        return found.metadata.annotations.get(POD_QUEUE, "").strip()

    async def _follow(self) -> None:
        if not (self._follows and self._configuration):
            return
        try:
            await self._configuration.load()
            async for _ in self._configuration.changes(lambda event: None):
                pass
        except (ApiError, InputError) as error:
            log.warning("Not warning of fields that the configuration ignores: %s", error)

    def unready(self) -> str | None:
        if not (self._listening and self._rotator.ready):
            return "the webhook has no certificate yet"
        return None if self._informer.synced.is_set() else "the webhook is reading the queues"

    @property
    def queues(self) -> Queues:
        return cast(Queues, self._informer.objects)

    async def current_queues(self) -> Queues:
        """Return the queues from a list that began after this call. Concurrent calls share one."""
        begun = self._lists_begun
        try:
            async with asyncio.timeout(_LOOKUP_SECONDS), self._listing:
                if self._last_list[0] <= begun:
                    self._lists_begun += 1
                    listed = await self._client.items(Queue.resource)
                    queues = (decode_as(Queue, each) for each in listed)
                    self._last_list = self._lists_begun, {each.key: each for each in queues}
        except (ApiError, TimeoutError) as error:
            log.warning("Validating against cached queues: %s", str(error) or "no answer in time")
            return self.queues
        return self._last_list[1]

    async def reservations_and_nodes(self) -> tuple[list[Reservation], list[Node]]:
        try:
            async with asyncio.timeout(2 * _LOOKUP_SECONDS):
                others = await self._client.items(Reservation.resource)
                nodes = await self._client.items(Node.resource)
            return [decode_as(Reservation, r) for r in others], [decode_as(Node, n) for n in nodes]
        except (ApiError, InputError, TimeoutError) as error:
            log.warning("Not looking for overlaps: %s", str(error) or "no answer in time")
            return [], []

    async def validate_template(self, template: Manifest) -> None:
        trial = {"metadata": {"generateName": "trial-"}, "template": template}
        path = path_of(_POD_TEMPLATES, self._settings.namespace)
        try:
            async with asyncio.timeout(_LOOKUP_SECONDS):
                await self._client.request("POST", path, trial, query=_DRY_RUN)
        except TimeoutError:
            log.warning("Admitting a pod template that the API server did not validate in time")
        except ApiError as error:
            # Anything else, such as a policy against PodTemplates, says nothing of this one.
            if error.code in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY):
                for preamble in (" is invalid: ", " cannot be handled as a PodTemplate: "):
                    if cause := str(error).partition(preamble)[2]:
                        raise InputError(cause) from None

    @property
    def features(self) -> Features | None:
        text = self._configuration.text if self._configuration else ""
        on_pods = self._settings.resource_groups or self._settings.queue_gate
        return {*_features_in(text), *[Feature.POD_WEBHOOK] * on_pods} if text else None

    async def look_up(self, collector: WarningCollector) -> bool:
        """Fetch the PriorityClasses and nodes that `collector` needs. Return False on failure.

        A failure or a timeout only leaves some warnings out.
        """
        try:
            async with asyncio.timeout(_WARNING_SECONDS):
                for name in collector.unseen_classes:
                    if await self._has_class(name):
                        collector.classes.add(name)
                if collector.has_guarantees:
                    for node in await self._client.items(Node.resource):
                        collector.observe(decode_as(Node, node))
        except (ApiError, InputError, TimeoutError) as error:
            log.warning("Leaving out some warnings: %s", str(error) or "no answer in time")
            collector.allocatable.clear()
            return False
        return True

    async def _has_class(self, name: str) -> bool:
        """Return True if the class exists. Absence is not cached: it may be about to be created."""
        if self._classes_seen.get(name, 0.0) < time.monotonic():
            if await self._client.find(PriorityClass.resource, "", name) is None:
                return False
            self._classes_seen[name] = time.monotonic() + _CLASS_CACHE_SECONDS
        return True

    def _permissions(self) -> list[Permission]:
        namespace, name = self._settings.namespace, self._settings.name
        permissions = [Permission(verb, Queue.resource) for verb in ("list", "watch")]
        for verb in ("get", "list", "watch") if self._settings.namespace_queues else ():
            permissions.append(Permission(verb, Namespace.resource))
        for verb in ("get", "update"):
            permissions.append(Permission(verb, Secret.resource, "", namespace, name))
            permissions += [Permission(verb, each, name=name) for each in CONFIGURATIONS]
        return permissions


@lru_cache(maxsize=1)
def _features_in(text: str) -> Features:
    return features_of(parse_config(text, skip_unknown_plugins=True))


@lru_cache(maxsize=2)
def _groups_in(text: str) -> list[ResourceGroup]:
    return parse_resource_groups(text)
