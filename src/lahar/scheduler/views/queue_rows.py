"""Each queue's use of every resource, against its quotas."""

from collections import Counter
from collections.abc import Iterator

import msgspec

from lahar.api.quantity import CPU, MEMORY, PODS, format_amount, format_resources
from lahar.cluster.model.queues import Queue
from lahar.scheduler.cycle.loop import Cycle
from lahar.scheduler.rules.label_quota import LabelAmount
from lahar.scheduler.views.turns import runs

_Amounts = dict[str, int]
"""By `allocated`, `guarantee`, `deserved` or `capability`."""


class ResourceRow(msgspec.Struct, gc=False):
    """Amounts are quantities, such as `500m` or `16Gi`. A quota that it lacks is None."""

    resource: str
    nodes: str
    """`label=value` if the row is about only the nodes with that label."""
    allocated: str
    guarantee: str | None = None
    deserved: str | None = None
    capability: str | None = None
    percent: int | None = None
    """How much is allocated of the capability, or else of what is deserved."""


class QueueRow(msgspec.Struct, rename="camel", gc=False):
    """Its figures include its descendants'."""

    name: str
    depth: int
    state: str
    waiting_jobs: int
    resources: list[ResourceRow]
    per_user: dict[str, str]
    """What one user may have running in it."""


def queue_rows(cycle: Cycle) -> Iterator[QueueRow]:
    """Parents before their children, and idle queues after their siblings."""
    waiting = Counter[Queue]()
    for equivalents in cycle.pending.classes.values():
        if not runs(equivalents.jobs[0], cycle.session.policy):
            waiting.update(dict.fromkeys(equivalents.queue.path, len(equivalents.jobs)))
    stack = [cycle.session.cluster.queues.root]
    while stack:
        queue = stack.pop()
        stack += sorted(
            queue.children,
            key=lambda each: (not (waiting[each] or any(each.allocated.values())), each.name),
            reverse=True,
        )
        missing = "Missing" if queue.path[1:] else "Open"
        yield QueueRow(
            name=queue.name,
            depth=len(queue.path) - 1,
            state=(queue.object.status.state or "Open") if queue.object else missing,
            waiting_jobs=waiting[queue],
            resources=[*_of_cluster(cycle, queue), *_by_label(cycle.session.label_amounts(queue))],
            per_user=format_resources(queue.rules.per_user),
        )


def _of_cluster(cycle: Cycle, queue: Queue) -> Iterator[ResourceRow]:
    quotas = {}
    if shares := next(iter(cycle.session.policy.shares), None):
        deserved = {name: _rounded(name, n) for name, n in shares.deserved(queue).items()}
        quotas = {
            "guarantee": queue.guarantee,
            "deserved": {name: n for name, n in deserved.items() if n or name in queue.deserved},
            "capability": queue.capability,
        }
    # As in the Queue's status, terminating pods are left out.
    allocated = {name: n - queue.leaving.get(name, 0) for name, n in queue.allocated.items()}
    names = {name for name, n in allocated.items() if n and name != PODS}.union(*quotas.values())
    for name in sorted(names, key=lambda name: (name in (CPU, MEMORY, PODS), name)):
        limits = {quota: amounts[name] for quota, amounts in quotas.items() if name in amounts}
        yield _row(name, "", {"allocated": allocated.get(name, 0), **limits})


def _by_label(amounts: Iterator[LabelAmount]) -> Iterator[ResourceRow]:
    rows: dict[tuple[str, str], _Amounts] = {}
    for each in amounts:
        row = rows.setdefault((each.resource, each.nodes), {"allocated": each.used})
        row[each.quota] = each.amount
    return (_row(*key, rows[key]) for key in sorted(rows))


def _row(resource: str, nodes: str, amounts: _Amounts) -> ResourceRow:
    whole = amounts.get("capability") or amounts.get("deserved")
    return ResourceRow(
        resource,
        nodes,
        **{column: format_amount(resource, n) for column, n in amounts.items()},
        percent=round(100 * amounts["allocated"] / whole) if whole else None,
    )


def _rounded(resource: str, share: float) -> int:
    """A share of memory that was worked out from weights is given in whole MiB."""
    is_exact = resource != MEMORY or share % 1000 == 0
    return round(share) if is_exact else round(share / 2**20) * 2**20
