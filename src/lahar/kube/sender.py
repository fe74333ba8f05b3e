"""Sends one write as HTTP requests, with retries, and classifies the result."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from http import HTTPStatus

from lahar.api.disruptions import disruption_target
from lahar.api.meta import Manifest, Ref, timestamp
from lahar.api.writes import Bind, Create, Delete, Evict, Failure, Patch, Refusal
from lahar.kube.backoff import back_off
from lahar.kube.client import MERGE_PATCH, STRATEGIC_PATCH, Client, path_of, qualified
from lahar.kube.redaction import without_secrets
from lahar.kube.transport import JSON, ApiError, UnreachableError

log = logging.getLogger(__name__)

ObjectWrite = Create | Patch | Delete | Bind | Evict
_MAX_AMBIGUOUS_ATTEMPTS = 4
_LOG_INTERVAL_SECONDS = 30


class Sender:
    """Sends writes, retrying through throttling and outages. It awaits `permit` before each."""

    def __init__(
        self,
        client: Client,
        permit: Callable[[], Awaitable[None]] | None = None,
        replaced: Callable[[Ref], bool] = lambda ref: False,
    ) -> None:
        self.outcomes: Counter[tuple[str, str]] = Counter()
        """How many writes of each verb had each outcome."""
        self._client = client
        self._permit = permit
        self._replaced = replaced
        self._quiet_until: dict[tuple[str, int], float] = {}

    async def send(self, write: ObjectWrite) -> Refusal | None:
        refusal = await self._send(write)
        self.count(type(write).__name__.lower(), refusal)
        return refusal

    def count(self, verb: str, refusal: Refusal | None) -> None:
        self.outcomes[verb, refusal.failure.value if refusal else "accepted"] += 1

    async def request(
        self, method: str, path: str, body: Manifest, what: str, content_type: str = JSON
    ) -> Refusal | None:
        """Make a request that is safe to repeat. `what` names its kind of object in the log."""
        failures = ambiguous = 0
        while True:
            try:
                async with self._client.transport.open(
                    method, path, body, content_type=content_type, permit=self._permit
                ) as response:
                    await response.read()
                return None
            except ApiError as error:
                error.args = (without_secrets(str(error), body),)
                self._log_error(f"{method} {what}", error)
                failures += 1
                ambiguous += error.ambiguous
                if ambiguous == _MAX_AMBIGUOUS_ATTEMPTS or not (
                    error.ambiguous or _is_transient(error)
                ):
                    # A retry may have been refused because our first attempt succeeded.
                    return Refusal(Failure.UNKNOWN if ambiguous else _failure(error), str(error))
                await back_off(failures, error)

    async def _send(self, write: ObjectWrite) -> Refusal | None:
        target = write.target
        resource = target.kind.resource
        what = qualified(resource)
        try:
            path = path_of(resource, target.namespace, target.name)
        except ApiError as error:
            return Refusal(Failure.DENIED, str(error))
        if isinstance(write, Create):
            kind = {"apiVersion": resource.api_version, "kind": resource.kind}
            path = path_of(resource, target.namespace)
            return await self.request("POST", path, kind | write.manifest, what)
        if not target.name:  # the path would mean every object of the kind
            return Refusal(Failure.NOT_FOUND, f"a {resource.kind} has no empty name")
        match write:
            case Bind():
                return await self._bind(write, path)
            case Patch():
                return await self._patch(write, path, what)
            case Delete():
                options = _delete_options(target) | {"propagationPolicy": write.propagation}
                return await self.request("DELETE", path, options, what)
            case Evict():
                refusal = await self._patch(_disruption_patch(write), path, what)
                return refusal or await self.request("DELETE", path, _delete_options(target), what)

    async def _bind(self, bind: Bind, path: str) -> Refusal | None:
        pod = bind.target
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": pod.name, "uid": pod.uid, "annotations": bind.annotations},
            "target": {"kind": "Node", "name": bind.node},
        }
        refusal = await self.request("POST", f"{path}/binding", binding, "pods/binding")
        if refusal and refusal.failure is Failure.UNKNOWN and await self._is_bound(bind):
            return None
        return refusal

    async def _is_bound(self, bind: Bind) -> bool:
        kind, namespace, name, uid = bind.target
        try:
            pod = await self._client.get(kind.resource, namespace, name)
        except ApiError:
            return False
        return uid in ("", pod["metadata"]["uid"]) and pod["spec"].get("nodeName") == bind.node

    async def _patch(self, patch: Patch, path: str, what: str) -> Refusal | None:
        target, body = patch.target, patch.patch
        # The status of a custom resource is the one place where the server ignores a uid.
        if self._replaced(target):
            return Refusal(Failure.CONFLICT, f"{target.key} has been replaced")
        if target.uid:
            body = body | {"metadata": body.get("metadata", {}) | {"uid": target.uid}}
        if patch.status and self._client.has_status(target.kind.resource):
            path += "/status"
        content_type = STRATEGIC_PATCH if patch.strategic else MERGE_PATCH
        return await self.request("PATCH", path, body, what, content_type)

    def _log_error(self, request: str, error: ApiError) -> None:
        if error.code in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
            log.debug("%s: %s", request, error)  # ordinary races
        elif time.monotonic() >= self._quiet_until.get((request, error.code), 0):
            self._quiet_until[request, error.code] = time.monotonic() + _LOG_INTERVAL_SECONDS
            log.warning("%s: %s", request, error)


class RateLimiter:
    """A token bucket: `rate` requests a second, with bursts of up to `burst`."""

    def __init__(self, rate: float, burst: int) -> None:
        self._interval = 1 / rate
        self._credit = (burst - 1) / rate
        self._next = float("-inf")

    async def wait(self) -> None:
        now = time.monotonic()
        slot = max(self._next, now - self._credit)
        self._next = slot + self._interval
        if slot > now:
            await asyncio.sleep(slot - now)


def _is_transient(error: ApiError) -> bool:
    """Return True if the server never processed the request, so it can simply be sent again."""
    waitable = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.UNAUTHORIZED)
    return error.code in waitable or isinstance(error, UnreachableError)


def _failure(error: ApiError) -> Failure:
    if error.code == HTTPStatus.NOT_FOUND:
        return Failure.NOT_FOUND
    if error.reason == "AlreadyExists":
        return Failure.ALREADY_EXISTS
    if error.code == HTTPStatus.CONFLICT or "metadata.uid: Invalid value" in str(error):
        return Failure.CONFLICT
    return Failure.DENIED


def _delete_options(target: Ref) -> Manifest:
    return {"preconditions": {"uid": target.uid}} if target.uid else {}


def _disruption_patch(evict: Evict) -> Patch:
    stamp = timestamp(int(time.time()))
    condition = disruption_target("PreemptionByScheduler", evict.message, stamp)
    return Patch(evict.target, {"status": {"conditions": [condition]}}, status=True, strategic=True)
