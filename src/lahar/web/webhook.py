"""The admission webhooks, on Volcano's paths."""

import time
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Protocol

import msgspec
from aiohttp import web

from lahar.admission import optional, reservations, review, users
from lahar.admission.warnings.collector import Features, WarningCollector
from lahar.api.batch import Job
from lahar.api.core import Node
from lahar.api.errors import InputError, at
from lahar.api.keys import USER
from lahar.api.kinds import decode_as
from lahar.api.meta import Manifest, Object
from lahar.api.pod import Pod
from lahar.api.reservation import Reservation
from lahar.api.scheduling import PodGroup, Queue, Queues

MAX_BODY = 8 << 20  # an update brings two objects, and the API server takes 3 MiB of each
_MAX_WARNINGS = 10
_MAX_DRY_RUNS = 20  # each is a round trip, and the API server waits only so long for us


class ClusterView(Protocol):
    """What the webhooks need from the cluster."""

    @property
    def queues(self) -> Queues:
        """The queues in the informer's cache, which may be slightly stale."""

    async def current_queues(self) -> Queues: ...

    @property
    def username(self) -> str:
        """The user that Lahar is to the API server; "" if that is unknown."""

    async def reservations_and_nodes(self) -> tuple[list[Reservation], list[Node]]:
        """Both are empty if they cannot be read in time."""

    async def default_pod(self, pod: Manifest, namespace: str) -> Manifest:
        """The new pod, with whatever the optional webhooks that are on give it."""

    async def queue_of(self, namespace: str) -> str:
        """The queue that takes the place of `default` in the namespace; "" if none does."""

    async def validate_template(self, template: Manifest) -> None:
        """Validate a pod template by a dry run on the API server. Raises InputError."""

    @property
    def features(self) -> Features | None:
        """The features of the scheduler's current configuration, or None if it is unknown."""

    async def look_up(self, collector: WarningCollector) -> bool:
        """Fetch the objects that `collector` needs. Return True if no lookup failed."""


class _Kind(msgspec.Struct):
    kind: str


class _User(msgspec.Struct, frozen=True):
    username: str = ""


class _Request(msgspec.Struct, rename="camel"):
    uid: str
    kind: _Kind
    operation: str
    name: str = ""
    namespace: str = ""
    user_info: _User = _User()
    object: Manifest | None = None
    old_object: Manifest | None = None


class _Review(msgspec.Struct):
    request: _Request


class Webhooks:
    def __init__(self, cluster: ClusterView, settings: review.Settings) -> None:
        self._cluster = cluster
        self._settings = settings

    def application(self) -> web.Application:
        app = web.Application(client_max_size=MAX_BODY)
        kind: type[Object]
        for kind in review.KINDS:
            app.router.add_post(
                f"/{kind.resource.plural}/validate", partial(self._serve, kind, False)
            )
        for kind in (*review.MUTATED_KINDS, Pod):
            app.router.add_post(f"/{kind.resource.plural}/mutate", partial(self._serve, kind, True))
        return app

    async def _serve(self, kind: type[Object], mutate: bool, http: web.Request) -> web.Response:
        try:
            request = msgspec.json.decode(await http.read(), type=_Review).request
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise web.HTTPBadRequest(text=f"this is not an AdmissionReview: {error}") from None
        try:
            if request.kind.kind != kind.resource.kind:
                raise InputError(f"{http.path} admits only the kind {kind.resource.kind}")
            more = await (self._mutate if mutate else self._validate)(kind, request)
            verdict = {"allowed": True, **more}
        except (InputError, RecursionError) as error:
            cause = str(error) if isinstance(error, InputError) else "it is nested too deeply"
            verdict = {"allowed": False, "status": {"code": 400, "message": cause}}
        answer = {
            "apiVersion": "admission.k8s.io/v1",
            "kind": "AdmissionReview",
            "response": {"uid": request.uid, **verdict},
        }
        return web.Response(body=msgspec.json.encode(answer), content_type="application/json")

    async def _mutate(self, kind: type[Object], request: _Request) -> Manifest:
        if request.object is None:
            return {}
        filled = review.with_defaults(kind, request.object, request.old_object, self._settings)
        if kind is Pod and request.old_object is None:
            filled = await self._cluster.default_pod(filled, request.namespace)
        elif kind in (Job, PodGroup) and not _is_for_job(filled):
            queue = await self._cluster.queue_of(request.namespace)
            filled = optional.in_queue(filled, request.old_object, queue)
        answer: Manifest = {}
        if kind in users.STAMPED_KINDS:
            requester, given = request.user_info.username, users.user_of(filled)
            filled = users.stamped(filled, request.old_object, requester, self._cluster.username)
            if given not in (None, users.user_of(filled)):
                answer["warnings"] = [f"{USER} records who created it, and cannot be set"]
        patch = [
            {"op": "add", "path": f"/{key}", "value": value}
            for key, value in filled.items()
            if value != request.object.get(key)
        ]
        # Bytes are encoded as base64, which is what the API server wants of a patch.
        if patch:
            answer |= {"patchType": "JSONPatch", "patch": msgspec.json.encode(patch)}
        return answer

    async def _validate(self, kind: type[Object], request: _Request) -> Manifest:
        def validate(queues: Queues) -> None:
            if request.object is None:
                review.admit_deletion(kind, request.name, queues, self._settings)
            else:
                review.admit(kind, request.object, request.old_object, queues, self._settings)

        # One `kubectl apply` can create a queue and use it before the watch shows it. So cached
        # queues are enough to admit a job, but not to deny one, nor to validate a Queue.
        if kind is Queue:
            validate(await self._cluster.current_queues())
        else:
            try:
                validate(self._cluster.queues)
            except InputError:
                validate(await self._cluster.current_queues())
        if request.object is None or _is_unchanged(request.object, request.old_object):
            return {}
        if kind is Reservation:
            new, old = decode_as(Reservation, request.object), request.old_object
            cluster = await self._cluster.reservations_and_nodes()
            before = decode_as(Reservation, old) if old else None
            reservations.check_against_cluster(new, before, *cluster, time.time())
        if kind is Job and request.old_object is None:
            for index, task in enumerate(request.object["spec"]["tasks"][:_MAX_DRY_RUNS]):
                with at(f"spec.tasks[{index}]"):
                    await self._cluster.validate_template(task["template"])
        return {"warnings": await self._warnings(kind, request.object)}

    async def _warnings(self, kind: type[Object], manifest: Manifest) -> list[str]:
        collector = WarningCollector()
        for queue in self._cluster.queues.values() if kind is Queue else ():
            collector.observe(queue)
        with suppress(InputError):  # it was admitted, so what cannot be read must not stop it
            collector.check(kind, manifest)
        all_classes = await self._cluster.look_up(collector)
        warnings = collector.warnings(self._cluster.features, all_classes=all_classes)
        return list(islice(warnings, _MAX_WARNINGS))


def _is_for_job(group: Manifest) -> bool:
    """Whether a Volcano Job owns it. Its queue is then the Job's."""
    owners = (group.get("metadata") or {}).get("ownerReferences") or ()
    return any((each.get("apiVersion"), each.get("kind")) == Job.resource[:2] for each in owners)


def _is_unchanged(new: Manifest, old: Manifest | None) -> bool:
    def checked_fields(manifest: Manifest) -> tuple[object, ...]:
        meta = manifest.get("metadata") or {}
        return manifest.get("spec"), meta.get("labels"), meta.get("annotations")

    return old is not None and checked_fields(new) == checked_fields(old)
