"""Keeps each Reservation's status up to date."""

from functools import partial

import msgspec

from lahar.api import reservation as api
from lahar.api.meta import Ref
from lahar.api.scheduling import DEFAULT_QUEUE, ROOT_QUEUE
from lahar.api.writes import Patch
from lahar.cluster.model.reservation import Reservation
from lahar.cluster.state import Cluster
from lahar.scheduler.status.outbox import Retried

_MOST_NODES_NAMED = 5000
_MOST_JOBS_NAMED = 100
_FIELDS = [field.encode_name for field in msgspec.structs.fields(api.ReservationStatus)]


class ReservationStatuses:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._sent: dict[Ref, api.ReservationStatus] = {}
        self.due: dict[Ref, api.ReservationStatus] = {}

    def note(self, reservation: Reservation, now: float) -> None:
        for fault in _faults(self._cluster, reservation):
            self._cluster.changes.faults.append((reservation.object.ref, fault))
        self._want(reservation.object, status_of(self._cluster, reservation, now))

    def note_over(self, source: api.Reservation, phase: str, message: str) -> None:
        """It has expired, or is invalid. The nodes that it last had stay in its status."""
        last = self._sent.get(source.ref, source.status)
        self._want(source, api.ReservationStatus(phase, message, last.node_count, last.nodes))

    def writes(self) -> list[Retried]:
        due, self.due = self.due, {}
        existing = {each.ref for each in self._cluster.stored(api.Reservation).values()}
        self._sent = {ref: status for ref, status in (self._sent | due).items() if ref in existing}
        writes = []
        for ref, status in due.items():
            fields = msgspec.json.decode(msgspec.json.encode(status))
            patch = Patch(ref, {"status": dict.fromkeys(_FIELDS) | fields}, status=True)
            writes.append(Retried(patch, ref, partial(self._redo, ref)))
        return writes

    def _want(self, source: api.Reservation, status: api.ReservationStatus) -> None:
        if status != self._sent.get(source.ref, source.status):
            self.due[source.ref] = status
        else:
            self.due.pop(source.ref, None)

    def _redo(self, ref: Ref) -> None:
        if ref in self._sent:
            self.due.setdefault(ref, self._sent[ref])


def _faults(cluster: Cluster, reservation: Reservation) -> list[str]:
    faults = [reservation.shortfall] if reservation.shortfall else []
    for name in sorted(reservation.terms.queues - {DEFAULT_QUEUE, ROOT_QUEUE}):
        queue = cluster.queues.by_name.get(name)
        if queue is None or queue.object is None:
            faults.append(f"queue {name} does not exist, so nothing is reserved for it")
    return faults


def status_of(cluster: Cluster, reservation: Reservation, now: float) -> api.ReservationStatus:
    tasks = (task for row in reservation.rows for task in cluster.tasks_on.get(row, ()))
    late = sorted({t.job.name for t in tasks if t.job and reservation.is_overrun_by(t, now)})
    names = sorted(reservation.rows.values())
    return api.ReservationStatus(
        phase="Active" if reservation.is_active(now) else "Pending",
        message="; ".join(_faults(cluster, reservation)),
        node_count=len(names),
        nodes=tuple(names[:_MOST_NODES_NAMED]),
        late_job_count=len(late),
        late_jobs=tuple(late[:_MOST_JOBS_NAMED]),
    )
