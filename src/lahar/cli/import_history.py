"""`lahar import history`."""

from lahar.api.errors import InputError
from lahar.cli.periods import DEFAULT_DATABASE, DatabaseOption, Since, Until, read_period, stamp
from lahar.cli.progress import progress
from lahar.cli.traces import print_manifests


def import_history(
    database: DatabaseOption = DEFAULT_DATABASE, since: Since = None, until: Until = None
) -> None:
    """Print what `lahar record` stored as nodes, queues and Jobs, one JSON object a line."""
    from lahar.cli.results import print_warnings
    from lahar.history.replay import replay_of

    with (
        read_period(database, since, until, from_start=True) as (connection, period, _),
        progress("Reading the history"),
    ):
        replay = replay_of(connection, period)
    print_warnings(replay.notes)
    if not any(each["kind"] == "Job" for each in replay.manifests):
        raise InputError(
            f"no job waited or ran from {stamp(period.since)} to {stamp(period.end)}; "
            "`lahar history` lists those that did, and --since sets the start"
        )
    print_manifests(replay.manifests)
