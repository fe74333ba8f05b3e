"""The categories that a pod belongs to. Pods of one category are expected to run about as long."""

import re
from functools import lru_cache
from typing import NamedTuple

from lahar.api.quantity import CPU, is_gpu
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import FOREVER, Task

_RUNS_OF_A_NAME = 4
_OTHER_RUNS = 10
_LONGEST_STEM = 40
_LONGEST_USER = 64
_LONGEST_ROLE = 63
_GENERATED = re.compile(
    # A hexadecimal id, or a suffix or hash in the alphabet of Kubernetes' generated names.
    # A model's size, such as 70b, is neither.
    r"(?!\d{1,3}b$)(?=.*\d)[0-9a-f]{3,}|[a-f]{4}|[bcdfghj-np-tv-xz24-9]{5,10}"
)
_SEPARATOR = re.compile(r"[-.]")


class Category(NamedTuple):
    key: str
    is_named: bool
    """Whether its pods have the stem of their workload's name in common."""
    fewest_runs: int
    """How many of its runs must have ended before they say anything about another."""


def categories(task: Task, job: Job) -> tuple[Category, ...]:
    """From the most specific to the least.

    Pods with a time limit are in categories of their own, whose keys begin with `%`.
    """
    request = task.shape.request
    gpus = sum([amount for name, amount in request.items() if is_gpu(name)])
    size = f"{job.spec.min_member}x{gpus}g{request.get(CPU, 0)}m"
    stem = _stem(_workload_name(task, job))
    whose = job.namespace
    if job.user not in ("", job.namespace):
        whose += f"/user/{job.user[:_LONGEST_USER]}"
    return _categories(whose, job.spec.queue, stem, task.role, size, task.limit)


@lru_cache(maxsize=1024)
def _categories(
    whose: str, queue: str, stem: str, role: str, size: str, limit: float
) -> tuple[Category, ...]:
    mark = "%" if limit < FOREVER else ""
    user, queue = f"{mark}namespace/{whose}", f"{mark}queue/{queue}"
    name = f"{user}/name/{stem}/{role[:_LONGEST_ROLE]}"
    named = [f"{name}/{size}/{limit:.0f}s"] * bool(mark) + [f"{name}/{size}", name]
    return (
        *(Category(key, True, _RUNS_OF_A_NAME) for key in named if stem),
        *(
            Category(k, False, _OTHER_RUNS)
            for k in (f"{user}/{size}", user, f"{queue}/{size}", queue)
        ),
    )


@lru_cache(maxsize=1024)
def _stem(name: str) -> str:
    """The name without serial numbers, dates, ids and generated suffixes."""
    words = (each for each in _SEPARATOR.split(name) if not _GENERATED.fullmatch(each))
    return "-".join(filter(None, (each.rstrip("0123456789") for each in words)))[:_LONGEST_STEM]


def _workload_name(task: Task, job: Job) -> str:
    """The name of the outermost owner that is known, such as a Job's CronJob."""
    made = job.owner or job.group or task.pod
    owner = made.metadata.controller
    return owner.name if owner else made.metadata.name
