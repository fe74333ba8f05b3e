"""The data and the table of `lahar queue tree`."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator

from lahar.api import keys
from lahar.api.errors import InputError
from lahar.api.label_limits import label_limits, nodegroup_limits
from lahar.api.meta import Manifest
from lahar.api.quantity import (
    CPU,
    PODS,
    Resources,
    format_amount,
    format_resources,
    parse_resources,
)
from lahar.api.scheduling import DEFAULT_QUEUE, ROOT_QUEUE, PodGroup, Queue
from lahar.cli.printing import plain, print_table

_QUOTAS = ("guarantee", "deserved", "capability")
_AMOUNTS = ("allocated", *_QUOTAS)


def forest(queues: list[Queue], groups: list[PodGroup] | None) -> list[Manifest]:
    """Return the trees of queues: the root's, then any cut off by a missing parent or a cycle.

    A queue's figures include its descendants'. `groups` is None if they could not be read.
    """
    children: dict[str, list[Queue]] = defaultdict(list)
    for queue in queues:
        children[queue.spec.parent or ROOT_QUEUE].append(queue)
    jobs: Counter[str] = Counter()
    demand: dict[str, Counter[str]] = defaultdict(Counter)
    for group in groups or ():
        if group.status.phase in ("", "Pending", "Inqueue"):
            jobs[name := group.spec.queue or DEFAULT_QUEUE] += 1
            demand[name].update(_minimum(group))
    used: dict[str, Counter[str]] = {}

    def branch(queue: Queue) -> Manifest:
        used[name := queue.metadata.name] = Counter()
        below = [branch(each) for each in children[name] if each.metadata.name not in used]
        for child in below:
            used[name].update(used[child["name"]])
            demand[name].update(demand[child["name"]])
            jobs[name] += jobs[child["name"]]
        # The scheduler counts a queue's descendants only when its plugins nest queues.
        used[name] |= Counter(parse_resources(queue.status.allocated))
        return {
            "name": name,
            "state": queue.status.state,
            "weight": queue.spec.weight,
            "priority": queue.spec.priority,
            "waitingJobs": None if groups is None else jobs[name],
            "resources": _usage(queue, used[name], demand[name]),
            "capabilityByNodeLabel": _limits_by_label(queue),
            "children": below,
        }

    names = {queue.metadata.name for queue in queues}
    tops = sorted(queues, key=lambda q: (q.metadata.name != ROOT_QUEUE, q.spec.parent in names))
    return [branch(queue) for queue in tops if queue.metadata.name not in used]


def print_tree(roots: list[Manifest], all_resources: bool) -> None:
    """Print the resources that quotas name; if there are none, the devices, or else the CPUs."""
    rows = [
        (name, branch["name"] != ROOT_QUEUE and any(each in row for each in _QUOTAS))
        for branch in _walk(roots)
        for name, row in branch["resources"].items()
    ]
    shown = {name for name, has_quota in rows if has_quota or all_resources}
    shown = shown or {name for name, _ in rows if "/" in name} or {CPU}
    header = ["Name", "State", "Weight", "Resource", *map(str.title, _AMOUNTS), "Used"]
    header += ["Waiting", "WaitingJobs", "Priority"]
    print_table(header, (row for root in roots for row in _rows(root, shown, "", "")))


def _minimum(group: PodGroup) -> Resources:
    """The requests in `minResources`, which is written as for a ResourceQuota."""
    try:
        amounts = parse_resources(group.spec.min_resources or {})
    except InputError as error:
        _warn(f"PodGroup {group.key}: {error}")
        return {}
    return {
        name.removeprefix("requests."): value
        for name, value in amounts.items()
        if name != PODS and not name.startswith(("limits.", "count/"))
    }


def _limits_by_label(queue: Queue) -> Manifest:
    annotations = queue.metadata.annotations
    try:
        limits = {keys.NODEGROUP: nodegroup_limits(annotations)} | label_limits(annotations)
    except InputError as error:
        _warn(f"queue {queue.key}: {error}")
        return {}
    return {
        label: {value: format_resources(amounts) for value, amounts in by_value.items()}
        for label, by_value in limits.items()
        if by_value
    }


def _usage(queue: Queue, allocated: Counter[str], waiting: Counter[str]) -> Manifest:
    spec = queue.spec
    given = (spec.guarantee.resource, spec.deserved, spec.capability)
    quotas = dict(zip(_QUOTAS, map(parse_resources, given), strict=True))
    names = {name for each in quotas.values() for name in each} | {*+allocated, *+waiting}
    usage = {}
    for name in sorted(names):
        amounts = {"allocated": allocated[name]}
        amounts |= {column: each[name] for column, each in quotas.items() if name in each}
        amounts |= {"waiting": waiting[name]} if waiting[name] else {}
        row: Manifest = {column: format_amount(name, value) for column, value in amounts.items()}
        if against := next((each for each in ("capability", "deserved") if amounts.get(each)), ""):
            row |= {"percent": round(100 * allocated[name] / amounts[against]), "of": against}
        usage[name] = row
    return usage


def _walk(branches: list[Manifest]) -> Iterator[Manifest]:
    for branch in branches:
        yield branch
        yield from _walk(branch["children"])


def _rows(branch: Manifest, shown: set[str], lead: str, indent: str) -> Iterator[list[object]]:
    rows = {name: row for name, row in branch["resources"].items() if name in shown}
    for label, by_value in branch["capabilityByNodeLabel"].items():
        for value, amounts in by_value.items():
            for name, limit in amounts.items():
                rows[f"{name}[{label}={value}]"] = {"capability": limit}
    first = [lead + branch["name"], branch["state"], branch["weight"]]
    last = ["?" if branch["waitingJobs"] is None else branch["waitingJobs"], branch["priority"]]
    for name, row in (rows or {"": {}}).items():
        used = f"{row['percent']}% of {row['of']}" if "of" in row else ""
        amounts = [row.get(column, "") for column in _AMOUNTS]
        yield [*first, name, *amounts, used, row.get("waiting", ""), *last]
        first, last = [indent + ("│" if branch["children"] else " "), " ", " "], [" ", " "]
    for child in branch["children"]:
        fork, trunk = ("└─ ", "   ") if child is branch["children"][-1] else ("├─ ", "│  ")
        yield from _rows(child, shown, indent + fork, indent + trunk)


def _warn(message: str) -> None:
    print(f"Warning: {plain(message)}", file=sys.stderr)
