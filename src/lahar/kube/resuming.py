"""An informer that goes on from where an earlier process stopped, and tells what it missed."""

import time
from collections.abc import Callable
from http import HTTPStatus

import msgspec

from lahar.api.meta import Object, Ref
from lahar.kube.client import Client, Page, path_of
from lahar.kube.decoding import read
from lahar.kube.informer import Informer, _WatchEvent
from lahar.kube.transport import ApiError

_PAGE_SIZE = 1000
_REFUSED_WITHIN = 0.5  # the server accepts a watch before it says that the history is gone
_decode_page = msgspec.json.Decoder(Page).decode


class ResumingInformer(Informer):
    """Starts with the objects as they were at `version`, and then shows every change since.

    The server keeps that history for minutes. Whenever it has gone, the objects are listed as they
    are now, and `relisted` is given the time since which changes were missed.
    """

    def __init__(
        self,
        client: Client,
        kind: type[Object],
        changed: Callable[[Object, bool], None],
        malformed: Callable[[Ref, str], None],
        relisted: Callable[[float], None],
        *,
        version: str = "",
        heard_at: float | None = None,
        namespace: str = "",
        fields: str = "",
    ) -> None:
        """`heard_at` is when the earlier process last heard from the server, if there was one."""
        super().__init__(client, kind, changed, malformed, namespace=namespace, fields=fields)
        self.heard_at = heard_at
        self.listing = False
        """While it is True, an object that is shown as gone went some time after `heard_at`."""
        self._free_form = False  # nothing walks the templates here, and the check is slow
        self._relisted = relisted
        self._resume_from = version

    @property
    def version(self) -> str:
        """The resource version up to which every change has been shown, if there is one."""
        return self._version or self._resume_from

    @property
    def seen_until(self) -> float:
        watching = self._interrupt and time.monotonic() - self._asked_at > _REFUSED_WITHIN
        return time.time() if watching and not self.failing else self.heard_at or 0

    async def _list(self) -> None:
        if self._resume_from and await self._list_as_it_was():
            return
        before, self.listing = dict(self.objects), True
        try:
            await super()._list()
        finally:
            for key, old in before.items():
                if (new := self.objects.get(key)) and new.metadata.uid != old.metadata.uid:
                    self._changed(old, True)
            self.listing = False
        if self.heard_at is not None:
            self._relisted(self.heard_at)
        self.heard_at = time.time()

    async def _list_as_it_was(self) -> bool:
        path = path_of(self.kind.resource, self._namespace)
        position = {"resourceVersion": self._resume_from, "resourceVersionMatch": "Exact"}
        try:
            while True:
                query = self._query | position | {"limit": str(_PAGE_SIZE)}
                page = read(_decode_page, await self._client.request("GET", path, query=query))
                for item in page.items or ():
                    self._store(item)
                if not page.metadata.continue_token:
                    break
                position = {"continue": page.metadata.continue_token}
        except ApiError as error:
            # The second answer is for a version that is too new, as after a restore of etcd.
            if error.code not in (HTTPStatus.GONE, HTTPStatus.GATEWAY_TIMEOUT):
                raise
            self._resume_from = ""
            return False
        self._version, self._resume_from, self._absent = self._resume_from, "", False
        self.synced.set()
        return True

    async def _watch(self) -> None:
        await super()._watch()
        self.heard_at = time.time()

    def _apply(self, change: _WatchEvent) -> None:
        super()._apply(change)
        self.heard_at = time.time()
