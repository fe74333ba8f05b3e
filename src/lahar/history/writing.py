"""Stores batches of rows. Each statement gives the same result however often it is repeated."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Table,
    bindparam,
    case,
    delete,
    exists,
    func,
    insert,
    select,
    update,
)
from sqlalchemy.dialects import postgresql, sqlite

from lahar.api.errors import InputError
from lahar.history import schema
from lahar.history.database import Database
from lahar.history.reading import read_recording
from lahar.history.rows import Batch, Change, JobRow, PodRow, Recording, Source
from lahar.history.schema import changes, gaps, jobs, pods, recording

_CHUNK = 500
_Time = ColumnElement[Any]


class RolledBackError(Exception):
    """The database lacks what was stored in it, as after a restore from a backup."""


class Checkpoint(NamedTuple):
    """What a recorder needs in order to go on where the last one stopped."""

    recording: Recording
    open_jobs: set[str]
    open_pods: set[str]
    manifests: dict[tuple[str, str], str]
    """By kind and key, the last version of each object that has not gone."""


def begin(database: Database, cluster: str, now: float) -> Checkpoint:
    """Start a cluster's history, or find how far it has got. Refuses another cluster's."""
    database.migrate(create=True)
    with database.writing() as connection:
        first = Recording(cluster, int(now), now)
        statement = _insert(connection, recording).on_conflict_do_nothing()
        connection.execute(statement, {"id": 1, **first._asdict()})
        found = read_recording(connection) or first
        if found.cluster != cluster:
            held = "another cluster's history" if found.cluster else "a simulation"
            raise InputError(f"{database.name}: it holds {held}; record into another database")
        latest = select(func.max(changes.c.serial)).group_by(changes.c.kind, changes.c.key)
        objects = connection.execute(select(changes).where(changes.c.serial.in_(latest)))
        return Checkpoint(
            found,
            set(connection.scalars(select(jobs.c.uid).where(jobs.c.ended.is_(None)))),
            set(connection.scalars(select(pods.c.uid).where(pods.c.ended.is_(None)))),
            {(row.kind, row.key): row.manifest for row in objects if row.manifest},
        )


def store(database: Database, batch: Batch, progress: Recording) -> int:
    """Store the batch with how far it reaches. Returns the new count of writes."""
    with database.writing() as connection:
        # This comes first, since its lock makes two recorders take turns.
        writes = connection.scalar(
            update(recording)
            .where(recording.c.cluster == progress.cluster, recording.c.writes >= progress.writes)
            .values(
                seen_until=progress.seen_until,
                versions=progress.versions,
                writes=recording.c.writes + 1,
            )
            .returning(recording.c.writes)
        )
        if writes is None:
            raise RolledBackError
        _write(connection, batch)
    return int(writes)


def check_no_cluster(database: Database, connection: Connection) -> bool:
    """Refuse a cluster's history. Returns True if the database holds a simulation."""
    found = read_recording(connection)
    if found and found.cluster:
        raise InputError(f"{database.name}: it holds a cluster's history; name another database")
    return found is not None


def store_simulation(database: Database, batch: Batch, start: float, end: float) -> None:
    """Store a whole simulation, in place of any earlier one."""
    with database.writing() as connection:
        check_no_cluster(database, connection)
        for table in schema.metadata.sorted_tables:
            connection.execute(delete(table))
        connection.execute(insert(recording), {"id": 1, **Recording(None, start, end)._asdict()})
        _write(connection, batch)


def _write(connection: Connection, batch: Batch) -> None:
    _close_missed(connection, batch)  # first, as a resumed watch may bring some of them back
    for table, rows, write in (
        (jobs, list(batch.jobs.values()), _upsert_job),
        (pods, list(batch.pods.values()), _upsert_pod),
        (changes, batch.changes, _upsert_change),
        (gaps, batch.gaps, _upsert_gap),
    ):
        _execute(connection, table, rows, write)
    touched = {*batch.jobs, *batch.missed_jobs}
    # A run stays with the job that it was first stored under, so ask the table.
    for uids in _chunks([*batch.pods, *batch.missed_pods]):
        touched.update(connection.scalars(select(pods.c.job).where(pods.c.uid.in_(uids))))
    for uids in _chunks(sorted(touched)):
        _follow_pods(connection, uids)


def _execute(
    connection: Connection, table: Table, rows: Sequence[Any], write: Callable[[Any], Any]
) -> None:
    if rows:
        statement = write(_insert(connection, table))
        for some in _chunks(rows):
            connection.execute(statement, [row._asdict() for row in some])


def _upsert_job(statement: Any) -> Any:
    new, old = statement.excluded, jobs.c
    # What described a job that has ended may have been deleted since.
    is_news = old.ended.is_(None) | (new.source > old.source)
    values = _only_if(is_news, jobs, new, JobRow._fields[1:])
    values |= {"closed": new.closed, "outcome": new.outcome}
    values["submitted"] = _earlier(old.submitted, new.submitted)
    return statement.on_conflict_do_update(
        index_elements=[old.uid], set_=values, where=new.source >= old.source
    )


def _upsert_pod(statement: Any) -> Any:
    new, old = statement.excluded, pods.c
    values = _only_if(old.started.is_(None), pods, new, PodRow._fields[2:])
    values |= {name: new[name] for name in ("ended", "outcome", "cause", "exit_code")}
    values["started"] = func.coalesce(new.started, old.started)
    is_open = old.ended.is_(None) | (old.outcome == "unknown")
    return statement.on_conflict_do_update(index_elements=[old.uid], set_=values, where=is_open)


def _upsert_change(statement: Any) -> Any:
    values = {"manifest": statement.excluded.manifest}
    return statement.on_conflict_do_update(index_elements=Change._fields[:3], set_=values)


def _upsert_gap(statement: Any) -> Any:
    values = {"ended": statement.excluded.ended}
    return statement.on_conflict_do_update(index_elements=[gaps.c.started], set_=values)


def _close_missed(connection: Connection, batch: Batch) -> None:
    for table, missed, end, start in (
        (pods, batch.missed_pods, pods.c.ended, func.coalesce(pods.c.started, pods.c.created)),
        (jobs, batch.missed_jobs, jobs.c.closed, jobs.c.submitted),
    ):
        if missed:
            seen = bindparam("seen", type_=end.type)
            statement = (
                update(table)
                .where(table.c.uid == bindparam("missed"), end.is_(None))
                .values({end: case((start > seen, start), else_=seen), "outcome": "unknown"})
            )
            connection.execute(statement, [{"missed": k, "seen": v} for k, v in missed.items()])


def _follow_pods(connection: Connection, uids: Sequence[str]) -> None:
    """Set when these jobs started and ended."""
    own, these = pods.c.job == jobs.c.uid, jobs.c.uid.in_(uids)
    first = select(func.min(pods.c.started)).where(own).scalar_subquery()
    all_ended = func.count() == func.count(pods.c.ended)
    last = select(
        case(
            (func.count() == 0, func.coalesce(jobs.c.closed, jobs.c.ended)),
            (all_ended, func.max(pods.c.ended)),
        )
    )
    has_status = jobs.c.source == int(Source.JOB)
    ended = case(
        (has_status, jobs.c.closed), else_=last.where(own).correlate(jobs).scalar_subquery()
    )
    connection.execute(
        update(jobs).where(these).values(started=func.coalesce(jobs.c.started, first), ended=ended)
    )
    # After a restart, pods whose PodGroup has gone make a job that has none of their runs.
    empty = (jobs.c.source == int(Source.PODS)) & ~exists().where(own)
    connection.execute(delete(jobs).where(these, empty))


def _only_if(condition: Any, table: Table, new: Any, names: Iterable[str]) -> dict[str, Any]:
    return {name: case((condition, new[name]), else_=table.c[name]) for name in names}


def _earlier(one: _Time, other: _Time) -> _Time:
    return case((one < other, one), else_=other)


def _insert(connection: Connection, table: Table) -> Any:
    return (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(table)


def _chunks(items: Sequence[Any]) -> Iterator[Sequence[Any]]:
    return (items[start : start + _CHUNK] for start in range(0, len(items), _CHUNK))
