"""Watches a cluster, and stores what it sees. It writes nothing to the cluster.

Each batch is stored together with the resource versions that it reaches. After a crash or a long
outage of the database the watches resume from those, and where the API server no longer can, the
time in between is stored as a gap.
"""

import asyncio
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec
from prometheus_client import ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from lahar.api.core import ConfigMap, Namespace
from lahar.api.meta import Object, Ref, timestamp
from lahar.api.pod import Pod
from lahar.history import writing
from lahar.history.database import Database, DatabaseError
from lahar.history.retention import remove_before
from lahar.history.rows import Batch, Gap, PodRow, Recording
from lahar.history.tracker import KINDS, Tracker
from lahar.kube.access import Permission, missing_permissions, require_permissions
from lahar.kube.client import Client, qualified
from lahar.kube.resuming import ResumingInformer
from lahar.web.gpu_seconds import GpuSeconds
from lahar.web.metrics import exposition

log = logging.getLogger(__name__)

INTERVAL = 1.0
MOST_ROWS_WAITING = 200_000
_REMOVAL_INTERVAL = 3600.0
_IDENTITY = "kube-system"


@dataclass(frozen=True)
class Settings:
    keep: float
    configmap: tuple[str, str]
    """The namespace and name of the scheduler's configuration."""
    user_keys: Sequence[str] = ()
    model_labels: Sequence[str] = ()


class _BehindError(Exception):
    """The database lacks rows that are no longer in memory."""


class Recorder:
    def __init__(self, client: Client, database: Database, settings: Settings) -> None:
        self._client, self._database, self._settings = client, database, settings
        self._session: _Session | None = None
        self._gaps = 0
        self._process = ProcessCollector(registry=None)

    def problem(self) -> str | None:
        """Why it is not ready, if it is not."""
        if not (self._session and self._session.synced):
            return "the cluster has not been read yet"
        return None

    async def run(self, stop: asyncio.Event) -> None:
        cluster, configmap = await self._check_cluster()
        checkpoint = await asyncio.to_thread(writing.begin, self._database, cluster, time.time())
        while True:
            self._gaps += self._session.gaps if self._session else 0
            self._session = _Session(
                self._client, self._database, self._settings, checkpoint, configmap
            )
            try:
                await self._session.run(stop)
                return
            except _BehindError as error:
                log.warning("%s; going back to what the database has", error)
            self._session.abandon()
            while True:
                with suppress(DatabaseError):
                    checkpoint = await asyncio.to_thread(
                        writing.begin, self._database, cluster, time.time()
                    )
                    break
                if await _stopped_within(stop, INTERVAL):
                    return

    async def metrics(self) -> bytes:
        return exposition([self._process.collect(), self._metrics()])

    def _metrics(self) -> Iterator[Metric]:
        if not (session := self._session):
            return
        yield session.gpu_seconds.metric(session.seen_until)
        for name, meaning, value in (
            ("database_up", "0 while the last write has failed.", not session.is_failing),
            ("rows_waiting", "Rows that are not stored yet.", session.rows_waiting),
            ("stored_until_seconds", "Up to when all is stored.", session.stored.seen_until),
        ):
            yield GaugeMetricFamily(f"lahar_record_{name}", meaning, value)
        gaps = self._gaps + session.gaps
        yield CounterMetricFamily("lahar_record_gaps_total", "Gaps in the history.", gaps)

    async def _check_cluster(self) -> tuple[str, bool]:
        """The cluster's identity, and whether the scheduler's ConfigMap may be read."""
        client, verbs = self._client, ("list", "watch")
        needed = [Permission(verb, kind.resource) for kind in KINDS for verb in verbs]
        identity = Permission("get", Namespace.resource, name=_IDENTITY)
        await require_permissions(client, [*needed, identity])
        place = self._settings.configmap
        optional = [Permission(verb, ConfigMap.resource, "", *place) for verb in verbs]
        if lacking := await missing_permissions(client, optional):
            log.warning("Not recording ConfigMap %s/%s, which this user may not read", *place)
        namespace = await client.get(Namespace.resource, "", _IDENTITY)
        return namespace["metadata"]["uid"], not lacking


class _Session:
    """Goes on from one checkpoint, for as long as the database keeps up."""

    def __init__(
        self,
        client: Client,
        database: Database,
        settings: Settings,
        checkpoint: writing.Checkpoint,
        configmap: bool,
    ) -> None:
        self.stored = checkpoint.recording
        self.synced = self.is_failing = False
        self.gaps = 0
        self.gpu_seconds = GpuSeconds()
        self._client, self._database, self._settings = client, database, settings
        self._checkpoint = checkpoint
        self._started = time.time()
        self._tracker = Tracker(
            self.stored.began, settings.user_keys, settings.model_labels, self._count
        )
        self._tracker.manifests = checkpoint.manifests
        self._reached = self.stored
        """How far the rows that wait, and those before them, reach."""
        self._waiting, self._in_flight = Batch(), Batch()
        self._next_removal = 0.0
        self._informers = {kind: self._informer(kind) for kind in KINDS}
        if configmap:
            namespace, name = settings.configmap
            self._informers[ConfigMap] = self._informer(
                ConfigMap, namespace, f"metadata.name={name}"
            )

    @property
    def seen_until(self) -> float:
        return self._informers[Pod].seen_until

    @property
    def rows_waiting(self) -> int:
        return len(self._waiting) + len(self._in_flight)

    async def run(self, stop: asyncio.Event) -> None:
        watching = asyncio.gather(*(each.run() for each in self._informers.values()))
        storing: asyncio.Task[None] | None = None
        try:
            while not await _stopped_within(stop, INTERVAL if self.synced else 0.05):
                if watching.done():
                    watching.result()
                if not self._sync():
                    continue
                self._collect()
                is_busy = storing is not None and not storing.done()
                if (is_busy or self.is_failing) and len(self._waiting) > MOST_ROWS_WAITING:
                    raise _BehindError(f"Over {MOST_ROWS_WAITING:,} rows wait for the database")
                if not is_busy:
                    if storing:
                        storing.result()
                    storing = asyncio.create_task(self._store())
            if self.synced:
                await asyncio.gather(*filter(None, [storing]))
                self._collect(last=True)
                await self._store()
        finally:
            watching.cancel()
            await asyncio.gather(watching, *filter(None, [storing]), return_exceptions=True)

    def abandon(self) -> None:
        self.is_failing, self._waiting = True, Batch()

    def _informer(
        self, kind: type[Object], namespace: str = "", fields: str = ""
    ) -> ResumingInformer:
        def changed(obj: Object, gone: bool) -> None:
            missed = gone and informer.listing
            now = informer.heard_at if missed and informer.heard_at else time.time()
            self._tracker.observe(obj, now, gone=gone, missed=missed)

        versions = msgspec.json.decode(self.stored.versions, type=dict[str, str])
        informer = ResumingInformer(
            self._client,
            kind,
            changed,
            _malformed,
            self._mark_gap if kind is Pod else lambda since: None,
            version=versions.get(qualified(kind.resource), ""),
            heard_at=self.stored.seen_until if self.stored.writes else None,
            namespace=namespace,
            fields=fields,
        )
        return informer

    def _sync(self) -> bool:
        """Returns True once every kind has been listed."""
        if not self.synced and all(each.synced.is_set() for each in self._informers.values()):
            self.synced, found = True, self._checkpoint
            self._tracker.close_absent(found.open_jobs, found.open_pods, self.stored.seen_until)
            count = sum(len(each.objects) for each in self._informers.values())
            log.info("Read %d objects; recording into %s", count, self._database.name)
        return self.synced

    def _mark_gap(self, since: float) -> None:
        self._waiting.gaps.append(Gap(since, time.time()))
        self.gaps += 1
        log.warning(
            "The API server no longer has the changes since %s; marking a gap",
            timestamp(int(since)),
        )

    def _collect(self, *, last: bool = False) -> None:
        self._waiting.add(self._tracker.drain(time.time(), last=last))
        self._reached = self._reached._replace(seen_until=self.seen_until)
        if not self._tracker.holds_back:
            versions = {qualified(k.resource): each.version for k, each in self._informers.items()}
            self._reached = self._reached._replace(versions=msgspec.json.encode(versions).decode())

    async def _store(self) -> None:
        self._in_flight, self._waiting = self._waiting, Batch()
        reached = self._reached._replace(writes=self.stored.writes)
        try:
            self.stored = await asyncio.to_thread(self._write, self._in_flight, reached)
        except writing.RolledBackError:
            raise _BehindError("The database has lost what was stored last") from None
        except DatabaseError as error:
            if not self.is_failing:
                log.warning("Cannot store the history, and will keep trying: %s", error)
            self.is_failing = True
            self._in_flight.add(self._waiting)
            self._waiting = self._in_flight
        else:
            if self.is_failing:
                log.info("Storing the history again")
            self.is_failing = False
        finally:
            self._in_flight = Batch()

    def _write(self, batch: Batch, reached: Recording) -> Recording:
        """Runs on a thread of its own, so that no wait for the database holds up the watches."""
        if self.is_failing:  # it may have come back empty
            self._database.migrate(create=True)
        writes = writing.store(self._database, batch, reached)
        if (now := time.time()) >= self._next_removal:
            if remove_before(self._database, now - self._settings.keep):
                self._next_removal = now + min(_REMOVAL_INTERVAL, self._settings.keep / 10)
        return reached._replace(writes=writes)

    def _count(self, old: PodRow | None, new: PodRow) -> None:
        if new.gpus and new.started is not None:
            labels = (new.queue, new.namespace, new.model)
            if old is None or old.started is None:
                self.gpu_seconds.change(labels, new.gpus, max(new.started, self._started))
            if new.ended is not None and (old is None or old.ended is None):
                self.gpu_seconds.change(labels, -new.gpus, max(new.ended, self._started))


def _malformed(ref: Ref, cause: str) -> None:
    log.warning("Cannot read %s %s: %s", ref.kind.resource.kind, ref.key, cause)


async def _stopped_within(stop: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        await asyncio.wait_for(stop.wait(), seconds)
    return stop.is_set()
