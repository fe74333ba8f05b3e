"""The rules that an administrator sets on a queue, as annotations that its children inherit."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from lahar.api import keys
from lahar.api.duration import format_duration, parse_duration
from lahar.api.errors import InputError, at
from lahar.api.label_limits import ByLabel, amounts_by_label, read_json
from lahar.api.quantity import Quantity, Resources, parse_resources

JOBS = "jobs"
"""In `per_user`, the number of running jobs."""
_NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?|\*")


@dataclass(frozen=True, slots=True)
class QueueRules:
    min_run_time: float = 0.0
    default_time_limit: float = math.inf
    max_time_limit: float = math.inf
    enforce_time_limit: bool = False
    per_user: Resources = field(default_factory=dict)
    namespaces: frozenset[str] = frozenset("*")
    protected_may_borrow: bool = True
    deserved_by_node_label: ByLabel = field(default_factory=dict)
    guarantee_by_node_label: ByLabel = field(default_factory=dict)

    def refusal(self, queue: str, namespace: str, limit: float | None) -> str:
        """Why the queue takes no job of this namespace and declared time limit; else ""."""
        if self.namespaces.isdisjoint(("*", namespace)):
            return f"queue {queue} takes no jobs from namespace {namespace} ({keys.NAMESPACES})"
        if limit and self.max_time_limit < limit < math.inf:
            return (
                f"its time limit of {format_duration(limit)} is above the "
                f"{format_duration(self.max_time_limit)} that queue {queue} allows "
                f"({keys.MAX_TIME_LIMIT})"
            )
        return ""


NO_RULES = QueueRules()
Stated = dict[str, Any]
"""The fields of `QueueRules` that one queue sets."""


def stated_rules(annotations: Mapping[str, str]) -> tuple[Stated, list[str]]:
    """The rules that can be read, and what is wrong with each of the others."""
    stated, faults = {}, []
    for key in sorted(PARSERS.keys() & annotations.keys()):
        try:
            with at(key):
                stated[key.partition("/")[2].replace("-", "_")] = PARSERS[key](annotations[key])
        except InputError as error:
            faults.append(str(error))
    return stated, faults


def inherit(lineage: Iterable[Stated]) -> QueueRules:
    """The rules in force, given those of a queue and then of its ancestors. The nearest wins."""
    fields: Stated = {}
    for stated in lineage:
        fields = stated | fields
    return QueueRules(**fields) if fields else NO_RULES


def _limit(text: str) -> float:
    return parse_duration(text) or math.inf


def flag(text: str) -> bool:
    if text.strip().lower() not in ("true", "false"):
        raise InputError(f"{text[:60]!r} is neither true nor false")
    return text.strip().lower() == "true"


def _per_user(text: str) -> Resources:
    given = read_json(text, dict[str, Quantity], '{"RESOURCE": AMOUNT, "jobs": COUNT}')
    jobs = given.pop(JOBS, None)
    if jobs is not None and not re.fullmatch("[0-9]{1,9}", str(jobs)):
        raise InputError(f"jobs: {str(jobs)[:60]!r} is not a whole number")
    for name in given:
        if not re.fullmatch("cpu|memory|pods|ephemeral-storage|hugepages-.+|.+/.+", name):
            raise InputError(f"{name[:60]!r} is neither jobs nor a resource such as nvidia.com/gpu")
    return parse_resources(given) | ({} if jobs is None else {JOBS: int(jobs)})


def _namespaces(text: str) -> frozenset[str]:
    names = re.findall(r"""[^\s,\[\]"']+""", text)
    if not names:
        raise InputError("expected namespaces such as vision,speech, or * for all")
    for name in names:
        if not _NAMESPACE.fullmatch(name):
            raise InputError(f"{name[:80]!r} is not the name of a namespace")
    return frozenset(names)


PARSERS: dict[str, Callable[[str], object]] = {
    keys.MIN_RUN_TIME: parse_duration,
    keys.DEFAULT_TIME_LIMIT: _limit,
    keys.MAX_TIME_LIMIT: _limit,
    keys.ENFORCE_TIME_LIMIT: flag,
    keys.PER_USER: _per_user,
    keys.NAMESPACES: _namespaces,
    keys.PROTECTED_MAY_BORROW: flag,
    keys.DESERVED_BY_LABEL: amounts_by_label,
    keys.GUARANTEE_BY_LABEL: amounts_by_label,
}
