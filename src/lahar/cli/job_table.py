"""The table of `lahar job list -o wide`."""

import math
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from lahar.api.batch import Job
from lahar.api.duration import format_duration
from lahar.api.errors import MissingRightsError
from lahar.api.kinds import decode_as
from lahar.api.meta import seconds
from lahar.api.quantity import gpus_in, parse_resources
from lahar.api.scheduling import DEFAULT_QUEUE, PodGroup, workload_of
from lahar.cli.printing import print_table
from lahar.cli.results import print_warnings
from lahar.cli.snapshot import dry_run_of
from lahar.cli.workloads import stored_reason
from lahar.scheduler.views.job_rows import JobRow, JobState, job_rows, suspended_row, user_of
from lahar.sim.explain.explanation import ESTIMATE_DEPTH

if TYPE_CHECKING:
    from lahar.kube.client import Client

_LONGEST_REASON = 90


async def read_rows(
    client: "Client", namespace: str, configmap: str | None, scheduler: str
) -> list[JobRow]:
    """`namespace` is empty for all."""
    try:
        dry_run = await dry_run_of(client, configmap, scheduler)
    except MissingRightsError:
        print_warnings(["you may not read the whole cluster, so these are not in order of turns"])
        return await _stored_rows(client, namespace)
    dry_run.state.update_estimates(ESTIMATE_DEPTH)
    jobs = (entry.obj for entry in dry_run.store.table(Job).values())
    rows = (*job_rows(dry_run.state), *filter(None, map(suspended_row, jobs)))
    return [row for row in rows if namespace in ("", row.namespace)]


def print_rows(rows: Iterable[JobRow], *, with_namespace: bool) -> None:
    now, first = time.time(), 0 if with_namespace else 1
    header = ["Namespace", "Name", "Kind", "State", "Queue", "User", "GPUs", "Priority", "Age"]

    def until(moment: float) -> str:
        return format_duration(max(moment - now, 0)) if moment < math.inf else ""

    def cells(row: JobRow) -> list[object]:
        start = "~" * (row.earliest_start is not None) + until(row.starts_at)
        long = len(row.reason) > _LONGEST_REASON
        reason = row.reason[: _LONGEST_REASON - 3] + "..." if long else row.reason
        age = format_duration(max(now - row.created, 0))
        names = (row.namespace, row.name, row.kind, row.state, row.queue, row.user)
        return [*names, row.gpus, row.priority, age, until(row.ends_at), start, reason]

    print_table(
        [*header, "TimeLeft", "StartsIn", "Reason"][first:], (cells(r)[first:] for r in rows)
    )


async def _stored_rows(client: "Client", namespace: str) -> list[JobRow]:
    rows = []
    for manifest in await client.items(PodGroup.resource, namespace):
        group = decode_as(PodGroup, manifest)
        if group.status.phase != "Completed":
            meta, spec, (kind, name) = group.metadata, group.spec, workload_of(group)
            state: JobState = "Running" if group.status.phase == "Running" else "Pending"
            amounts = parse_resources(spec.min_resources or {})
            gpus = gpus_in({key: n for key, n in amounts.items() if key.count(".") == 1})
            names = (meta.namespace, name, kind, state, spec.queue or DEFAULT_QUEUE, user_of(group))
            facts = (gpus, spec.priority_class_name, seconds(meta.creation_timestamp))
            rows.append(JobRow(*names, *facts, reason=stored_reason(group)))
    jobs = (decode_as(Job, each) for each in await client.items(Job.resource, namespace))
    return [
        *sorted(rows, key=lambda row: (row.state, row.created)),
        *filter(None, map(suspended_row, jobs)),
    ]
