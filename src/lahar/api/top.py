"""The jobs that `lahar job top` has put first.

They are listed on the root queue, which only administrators may edit.
"""

from collections.abc import Iterable, Mapping

from lahar.api.errors import InputError
from lahar.api.keys import TOP

_VERSION = "v1"
MOST_JOBS = 100


def top_jobs(annotations: Mapping[str, str]) -> list[str]:
    """Each job's uid or `namespace/name`, in order. Raises InputError."""
    version, *jobs = (each.strip() for each in annotations.get(TOP, _VERSION).split(","))
    if version != _VERSION:
        raise InputError(f"{TOP}: expected {_VERSION},JOB,JOB...")
    if len(jobs) > MOST_JOBS:
        raise InputError(f"{TOP}: {len(jobs)} jobs are more than the limit of {MOST_JOBS}")
    return list(filter(None, jobs))


def top_annotation(jobs: Iterable[str]) -> str:
    return ",".join((_VERSION, *jobs))
