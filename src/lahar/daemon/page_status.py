"""Whether this replica leads, and whether it is in touch with the API server."""

import time
from typing import Literal

import msgspec

from lahar.daemon.term import LeaderTerm
from lahar.kube.cache import Cache
from lahar.kube.client import Client, qualified
from lahar.kube.election import Election
from lahar.kube.transport import ApiError

_PROBE_SECONDS = 3

Role = Literal["leader", "standby", "starting", "no lease"]
"""With `no lease`, it has yet to take the Lease or cannot renew it, and no other holds it."""


class Contact(msgspec.Struct, rename="camel"):
    problem: str | None = None
    last_contact: float | None = None
    """When it was last found to be in order."""


class Status(msgspec.Struct, rename="camel"):
    """Its JSON form is public."""

    now: float
    role: Role
    leader: str | None
    """The replica that holds the Lease, if it is another."""
    api_server: Contact


def status(term: LeaderTerm | None, election: Election | None, contact: Contact) -> Status:
    leader = election.other_holder if election else None
    role: Role = "standby" if leader else "no lease" if election else "starting"
    if term is None or not term.warm:
        role = "starting"
    elif term.leading:
        role, leader = "leader", None
    return Status(time.time(), role, leader, contact)


class Probe:
    """A watch that has stalled looks like a quiet one for half a minute, so this asks."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._last_contact: float | None = None

    async def contact(self, cache: Cache | None) -> Contact:
        problem = await self._ask() or _failing_watch(cache)
        if problem is None:
            self._last_contact = time.time()
        return Contact(problem, self._last_contact)

    async def _ask(self) -> str | None:
        try:
            async with self._client.transport.open("GET", "/readyz", seconds=_PROBE_SECONDS) as got:
                await got.read()
        except ApiError as error:
            if not 400 <= error.code < 500:  # a refusal is an answer too
                return str(error)
        return None


def _failing_watch(cache: Cache | None) -> str | None:
    failing = (kind for kind, each in (cache.informers if cache else {}).items() if each.failing)
    return next((f"cannot watch {qualified(kind.resource)}" for kind in failing), None)
