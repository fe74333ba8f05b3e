"""Joins the admission webhooks to the cluster. Every replica runs this, leader or not."""

import asyncio
import logging
import time
from functools import lru_cache
from http import HTTPStatus
from typing import cast

from lahar.admission.queues import Queues
from lahar.admission.warnings.survey import Features, Survey
from lahar.api.core import Node, PriorityClass, Secret
from lahar.api.errors import InputError
from lahar.api.kinds import decode_as
from lahar.api.meta import Manifest, Resource
from lahar.api.scheduling import Queue
from lahar.daemon.configuration import Configuration
from lahar.daemon.settings import WebhookSettings
from lahar.kube.access import Right, require
from lahar.kube.certificates import CONFIGURATIONS, CertificateKeeper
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
_CLASS_TRUSTED_SECONDS = 10


class WebhookServer:
    def __init__(
        self,
        client: Client,
        settings: WebhookSettings,
        configuration: Configuration | None = None,
        *,
        follow: bool = False,
    ) -> None:
        """`configuration` is the scheduler's. Unless `follow`, the caller keeps it current."""
        self._configuration = configuration
        self._follows = follow
        self._classes_seen: dict[str, float] = {}
        self._client = client
        self._settings = settings
        self._keeper = CertificateKeeper(client, settings.namespace, settings.name)
        self._informer = Informer(client, Queue, lambda queue, gone: None)
        self._listening = False
        self._listing = asyncio.Lock()
        self._lists_begun = 0
        self._last_list: tuple[int, Queues] = (0, {})

    async def run(self) -> None:
        await require(self._client, self._rights())
        app = Webhooks(self, self._settings.rules).application()
        async with serving(app, self._settings.address, self._keeper.tls):
            self._listening = True
            await asyncio.gather(self._keeper.run(), self._informer.run(), self._follow())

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
        if not (self._listening and self._keeper.ready):
            return "the webhook has no certificate yet"
        return None if self._informer.synced.is_set() else "the webhook is reading the queues"

    @property
    def queues(self) -> Queues:
        return cast(Queues, self._informer.objects)

    async def current_queues(self) -> Queues:
        """From a list that began after this call. Callers who wait together share one."""
        begun = self._lists_begun
        try:
            async with asyncio.timeout(_LOOKUP_SECONDS), self._listing:
                if self._last_list[0] <= begun:
                    self._lists_begun += 1
                    listed = await self._client.items(Queue.resource)
                    queues = (decode_as(Queue, each) for each in listed)
                    self._last_list = self._lists_begun, {each.key: each for each in queues}
        except (ApiError, TimeoutError) as error:
            log.warning("Judging by the queues last seen: %s", str(error) or "no answer in time")
            return self.queues
        return self._last_list[1]

    async def try_template(self, template: Manifest) -> None:
        trial = {"metadata": {"generateName": "trial-"}, "template": template}
        path = path_of(_POD_TEMPLATES, self._settings.namespace)
        try:
            async with asyncio.timeout(_LOOKUP_SECONDS):
                await self._client.request("POST", path, trial, query=_DRY_RUN)
        except TimeoutError:
            log.warning("Admitting a pod template that the API server did not judge in time")
        except ApiError as error:
            # Anything else, such as a policy against PodTemplates, says nothing of this one.
            if error.code in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY):
                for preamble in (" is invalid: ", " cannot be handled as a PodTemplate: "):
                    if cause := str(error).partition(preamble)[2]:
                        raise InputError(cause) from None

    @property
    def features(self) -> Features | None:
        text = self._configuration.text if self._configuration else ""
        return _features_in(text) if text else None

    async def look_up(self, survey: Survey) -> bool:
        """A warning is worth neither a refusal nor a long wait, so a failure only leaves it out."""
        try:
            async with asyncio.timeout(_WARNING_SECONDS):
                for name in survey.unseen_classes:
                    if await self._has_class(name):
                        survey.classes.add(name)
                if survey.has_guarantees:
                    for node in await self._client.items(Node.resource):
                        survey.notice(decode_as(Node, node))
        except (ApiError, InputError, TimeoutError) as error:
            log.warning("Leaving out some warnings: %s", str(error) or "no answer in time")
            survey.sizes.clear()
            return False
        return True

    async def _has_class(self, name: str) -> bool:
        """Only a class that exists is remembered, since a file may create one and use it."""
        if self._classes_seen.get(name, 0.0) < time.monotonic():
            if await self._client.find(PriorityClass.resource, "", name) is None:
                return False
            self._classes_seen[name] = time.monotonic() + _CLASS_TRUSTED_SECONDS
        return True

    def _rights(self) -> list[Right]:
        namespace, name = self._settings.namespace, self._settings.name
        rights = [Right(verb, Queue.resource) for verb in ("list", "watch")]
        for verb in ("get", "update"):
            rights.append(Right(verb, Secret.resource, "", namespace, name))
            rights += [Right(verb, each, name=name) for each in CONFIGURATIONS]
        return rights


@lru_cache(maxsize=1)
def _features_in(text: str) -> Features:
    return features_of(parse_config(text))
