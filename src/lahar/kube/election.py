"""Leader election on Leases, in the form that Kubernetes' own components use.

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
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http import HTTPStatus

from lahar.api.errors import InputError
from lahar.api.meta import Manifest, Resource
from lahar.kube.access import Permission, missing_permissions
from lahar.kube.client import Client, path_of
from lahar.kube.transport import ApiError

log = logging.getLogger(__name__)

LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases", status_subresource=False)
CONTROLLERS_LEASE = "vc-controller-manager"


@dataclass(frozen=True)
class ElectionConfig:
    namespace: str
    names: tuple[str, ...]
    """The leader holds all of these Leases."""
    duration: float = 15
    renew_deadline: float = 10
    retry_period: float = 2


@dataclass
class _Lease:
    name: str
    stored: Manifest | None = None
    observed_spec: Manifest = field(default_factory=dict)
    """Its last spec. A deleted Lease must still expire before it can be taken."""
    expires_at: float = -math.inf

    @property
    def spec(self) -> Manifest:
        return self.stored.get("spec", {}) if self.stored else {}


class Election:
    def __init__(self, client: Client, config: ElectionConfig) -> None:
        self.identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        self._client = client
        self._config = config
        self._namespace = config.namespace or client.namespace
        self._leases = [_Lease(name) for name in config.names]
        self._valid_until = -math.inf

    @property
    def valid(self) -> bool:
        return time.monotonic() < self._valid_until

    @property
    def other_holder(self) -> str | None:
        """The host name of the other replica that held a Lease when it was last read."""
        holders = (lease.spec.get("holderIdentity") for lease in self._not_held())
        return next((str(each).partition("_")[0] for each in holders if each), None)

    async def acquire(self) -> None:
        """Return once we lead."""
        announced = ""
        while not await self._try_acquire_or_renew(acquiring=True):
            last = max(self._not_held(), key=lambda lease: lease.expires_at, default=None)
            holder = last.observed_spec.get("holderIdentity") if last else None
            if last and holder and holder != announced:
                log.info("Standing by: %s holds the Lease %s", announced := holder, last.name)
            until_expiry = last.expires_at - time.monotonic() if last else 0
            period = self._config.retry_period
            await asyncio.sleep(until_expiry if 0 < until_expiry < period else period)
        names = " and ".join(f"{self._namespace}/{lease.name}" for lease in self._leases)
        log.info("Leading, with the Lease %s", names)

    async def drop_forbidden_leases(self) -> None:
        """Stop using each Lease, other than the first, that we may not get and update."""
        for lease in self._leases[1:]:
            verbs = ("get", "update")
            permissions = (
                Permission(verb, LEASES, "", self._namespace, lease.name) for verb in verbs
            )
            if await missing_permissions(self._client, permissions):
                log.warning(
                    "Not waiting for the Lease %s: no permission to get and update it", lease.name
                )
                self._leases.remove(lease)

    async def hold(self) -> None:
        """Renew the Leases, and return once one of them is no longer ours.

        An outage alone does not end leadership: `permit` blocks writes meanwhile, and if the Lease
        still names us afterwards, no one else has led.
        """
        while True:
            await asyncio.sleep(self._config.retry_period)
            if await self._try_acquire_or_renew(acquiring=False) is False:
                self._valid_until = -math.inf
                return

    async def permit(self) -> None:
        """Return when it is safe to write."""
        while not self.valid:
            await asyncio.sleep(0.05)

    async def release(self) -> None:
        """Give the Leases up, so that a standby can take over at once."""
        self._valid_until = -math.inf
        try:
            async with asyncio.timeout(self._config.renew_deadline / 2):
                await self._read_all()
                for lease in self._leases:
                    if lease.spec.get("holderIdentity") == self.identity:
                        await self._write(lease, {"holderIdentity": "", "leaseDurationSeconds": 1})
                        log.info("Released the Lease %s", lease.name)
        except (ApiError, TimeoutError) as error:
            log.warning("Cannot release the Lease: %s", str(error) or "no answer")

    async def _try_acquire_or_renew(self, acquiring: bool) -> bool | None:
        """Return whether we hold the Leases now, or None if the API server did not say."""
        try:
            async with asyncio.timeout(self._config.renew_deadline / 2):
                return await self._claim(acquiring)
        except TimeoutError:
            log.warning("Cannot reach the Lease: no answer")
        except ApiError as error:
            if acquiring and error.code == HTTPStatus.NOT_FOUND and "namespaces" in str(error):
                raise InputError(f"--leader-elect-resource-namespace: {error}") from None
            if error.code != HTTPStatus.CONFLICT:
                log.warning("Cannot reach the Lease: %s", error)
        return None

    async def _claim(self, acquiring: bool) -> bool:
        """Write all the Leases if each is ours or has expired, and otherwise none of them."""
        await self._read_all()
        started = time.monotonic()
        if any(not acquiring or started < lease.expires_at for lease in self._not_held()):
            return False
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        for lease in self._leases:  # in order, so of two candidates only one gets past the first
            claim: Manifest = {
                "holderIdentity": self.identity,
                "leaseDurationSeconds": math.ceil(self._config.duration),
                "renewTime": now,
            }
            if lease.spec.get("holderIdentity") != self.identity:
                transitions = lease.spec.get("leaseTransitions", -1) + 1
                claim |= {"acquireTime": now, "leaseTransitions": transitions}
            await self._write(lease, claim)
        self._valid_until = started + self._config.renew_deadline
        return True

    def _not_held(self) -> list[_Lease]:
        return [each for each in self._leases if each.spec.get("holderIdentity") != self.identity]

    async def _read_all(self) -> None:
        reads = (self._client.find(LEASES, self._namespace, each.name) for each in self._leases)
        for lease, stored in zip(self._leases, await asyncio.gather(*reads), strict=True):
            lease.stored = stored
            if stored and lease.spec != lease.observed_spec:
                lease.observed_spec = spec = lease.spec
                lasts = spec.get("leaseDurationSeconds", self._config.duration)
                lease.expires_at = time.monotonic() + (lasts if spec.get("holderIdentity") else 0)

    async def _write(self, lease: _Lease, claim: Manifest) -> None:
        """Create or update the Lease. Either fails with a conflict if another wrote it first."""
        if lease.stored is None:
            new = {"metadata": {"name": lease.name}, "spec": claim}
            await self._client.request("POST", path_of(LEASES, self._namespace), new)
        else:
            renewed = lease.stored | {"spec": lease.spec | claim}
            await self._client.request("PUT", path_of(LEASES, self._namespace, lease.name), renewed)
