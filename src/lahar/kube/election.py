"""Leader election on a Lease, in the form that Kubernetes' own components use.

No two clocks are compared. A standby takes over once it has seen the Lease stay unchanged for
its whole duration. The leader writes only within the shorter renew deadline, counted from before
it sent its last accepted renewal.
"""

import asyncio
import logging
import math
import socket
import time
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPStatus

from lahar.api.errors import InputError
from lahar.api.meta import Manifest, Resource
from lahar.kube.client import Client, path_of
from lahar.kube.transport import ApiError

log = logging.getLogger(__name__)

LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases", status_subresource=False)


@dataclass(frozen=True)
class Terms:
    namespace: str
    name: str
    duration: float = 15
    renew_deadline: float = 10
    retry_period: float = 2


class Election:
    def __init__(self, client: Client, terms: Terms) -> None:
        self.identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        self._client = client
        self._terms = terms
        self._namespace = terms.namespace or client.namespace
        self._valid_until = -math.inf
        self._seen: Manifest = {}
        self._expires_at = -math.inf

    @property
    def valid(self) -> bool:
        return time.monotonic() < self._valid_until

    async def acquire(self) -> None:
        """Return once we lead."""
        announced = ""
        while not await self._try(taking=True):
            holder = self._seen.get("holderIdentity", "")
            if holder and holder != announced:
                log.info("Standing by: %s leads", announced := holder)
            until_expiry = self._expires_at - time.monotonic()
            period = self._terms.retry_period
            await asyncio.sleep(until_expiry if 0 < until_expiry < period else period)
        log.info("Leading, with the Lease %s/%s", self._namespace, self._terms.name)

    async def hold(self) -> None:
        """Return once the Lease is no longer ours.

        An outage alone does not end our term: `permit` holds writes back, and if the Lease still
        names us afterwards, no one else has led in the meantime.
        """
        while True:
            await asyncio.sleep(self._terms.retry_period)
            if await self._try(taking=False) is False:
                self._valid_until = -math.inf
                return

    async def permit(self) -> None:
        """Return when it is safe to write."""
        while not self.valid:
            await asyncio.sleep(0.05)

    async def release(self) -> None:
        """Let a standby take over at once."""
        self._valid_until = -math.inf
        try:
            async with asyncio.timeout(self._terms.renew_deadline / 2):
                lease = await self._client.get(LEASES, self._namespace, self._terms.name)
                if lease["spec"].get("holderIdentity") == self.identity:
                    await self._write(lease, {"holderIdentity": "", "leaseDurationSeconds": 1})
                    log.info("Released the Lease")
        except (ApiError, TimeoutError) as error:
            log.warning("Cannot release the Lease: %s", str(error) or "no answer")

    async def _try(self, taking: bool) -> bool | None:
        """Whether we hold the Lease now; None if that could not be learnt."""
        try:
            async with asyncio.timeout(self._terms.renew_deadline / 2):
                return await self._claim(taking)
        except TimeoutError:
            log.warning("Cannot reach the Lease: no answer")
        except ApiError as error:
            if taking and error.code == HTTPStatus.NOT_FOUND and "namespaces" in str(error):
                raise InputError(f"--leader-elect-resource-namespace: {error}") from None
            if error.code != HTTPStatus.CONFLICT:
                log.warning("Cannot reach the Lease: %s", error)
        return None

    async def _claim(self, taking: bool) -> bool:
        lease = await self._client.find(LEASES, self._namespace, self._terms.name)
        started = time.monotonic()
        spec = lease.get("spec", {}) if lease else {}
        holder = spec.get("holderIdentity")
        if lease and spec != self._seen:  # a deleted Lease still runs its course
            self._seen = spec
            lasts = spec.get("leaseDurationSeconds", self._terms.duration) if holder else 0
            self._expires_at = started + lasts
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        claim: Manifest = {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": math.ceil(self._terms.duration),
            "renewTime": now,
        }
        if holder != self.identity:
            if not taking or started < self._expires_at:
                return False
            claim |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        await self._write(lease, claim)
        self._valid_until = started + self._terms.renew_deadline
        return True

    async def _write(self, lease: Manifest | None, claim: Manifest) -> None:
        """Conditional either way: on there being no Lease, or on its resource version."""
        name = self._terms.name
        if lease is None:
            new = {"metadata": {"name": name}, "spec": claim}
            await self._client.request("POST", path_of(LEASES, self._namespace), new)
        else:
            renewed = lease | {"spec": lease.get("spec", {}) | claim}
            await self._client.request("PUT", path_of(LEASES, self._namespace, name), renewed)
