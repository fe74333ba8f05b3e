"""Removes what ended before a time."""

from sqlalchemy import delete, exists, select, update

from lahar.history.database import Database
from lahar.history.schema import changes, gaps, jobs, pods, recording

_AT_ONCE = 5000


def remove_before(database: Database, cutoff: float) -> bool:
    """Remove some of it, so that recording goes on in between. Returns True once all has gone."""
    later = changes.alias()
    replaced = exists().where(
        later.c.kind == changes.c.kind,
        later.c.key == changes.c.key,
        later.c.serial > changes.c.serial,
        later.c.time < cutoff,
    )
    is_old = changes.c.time < cutoff
    with database.writing() as connection:
        connection.execute(update(recording).where(recording.c.began < cutoff).values(began=cutoff))
        # The version of a node or a queue that was in force at the cutoff stays.
        for table, key, condition in (
            (pods, pods.c.uid, pods.c.ended < cutoff),
            (jobs, jobs.c.serial, jobs.c.ended < cutoff),
            (changes, changes.c.serial, is_old & replaced),
            (changes, changes.c.serial, is_old & changes.c.manifest.is_(None)),
            (gaps, gaps.c.started, gaps.c.ended < cutoff),
        ):
            some = select(key).where(condition).limit(_AT_ONCE).correlate(None)
            if connection.execute(delete(table).where(key.in_(some))).rowcount == _AT_ONCE:
                return False
    return True
