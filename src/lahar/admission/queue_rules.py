"""Validates the annotations that set rules on a Queue, and jobs against those rules."""

from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches

from lahar.admission import fields
from lahar.admission.fields import deny, quoted
from lahar.api import keys
from lahar.api.batch import Job
from lahar.api.duration import parse_duration
from lahar.api.errors import InputError, at
from lahar.api.label_limits import OTHER_VALUES, label_limits, nodegroup_limits
from lahar.api.queue_rules import PARSERS, QueueRules, inherit, stated_rules
from lahar.api.scheduling import DEFAULT_QUEUE, ROOT_QUEUE, PodGroup, Queue, Queues
from lahar.api.top import top_jobs

_KEYS = (*PARSERS, keys.CAPABILITY_BY_LABEL)
_NAMES = {key.partition("/")[2]: key for key in _KEYS}


def check_annotations(queue: Queue, old: Queue | None) -> None:
    """Only those that have changed are checked."""
    before = old.metadata.annotations if old else {}
    changed = {k: v for k, v in queue.metadata.annotations.items() if before.get(k) != v}
    with at("metadata.annotations"):
        limits = label_limits(changed)
        nodegroup_limits(changed)
        top_jobs(changed)
    stated, faults = stated_rules(changed)
    if faults:
        deny("metadata.annotations", faults[0])
    for key in changed:
        if key.startswith("lahar.") and key not in (*_KEYS, keys.TIME_LIMIT):
            if near := get_close_matches(key.partition("/")[2].lower(), _NAMES, 1, 0.8):
                problem = f"{quoted(key)} is unknown; did you mean {_NAMES[near[0]]}?"
                deny("metadata.annotations", problem)
    rules = inherit([stated])
    for key, by_label in (
        (keys.CAPABILITY_BY_LABEL, limits),
        (keys.DESERVED_BY_LABEL, rules.deserved_by_node_label),
        (keys.GUARANTEE_BY_LABEL, rules.guarantee_by_node_label),
    ):
        for label, by_value in by_label.items():
            for value in by_value:
                pair = {label: "" if value == OTHER_VALUES else value}
                fields.labels(f"metadata.annotations[{key}]", pair)
    own, _ = stated_rules(queue.metadata.annotations)
    if stated and own.get("default_time_limit", 0) > inherit([own]).max_time_limit:
        deny(f"metadata.annotations[{keys.DEFAULT_TIME_LIMIT}]", f"is above {keys.MAX_TIME_LIMIT}")


def check_entry(work: Job | PodGroup, queues: Queues) -> None:
    """Deny work that its queue's rules would never let start."""
    name = work.spec.queue or DEFAULT_QUEUE
    rules = rules_of(name, queues)
    if refusal := rules.refusal(name, work.metadata.namespace or "default", _longest_limit(work)):
        deny("spec.queue", refusal)


def rules_of(name: str, queues: Queues) -> QueueRules:
    lineage: dict[str, Queue] = {}
    while name in queues and name not in lineage:
        lineage[name] = queues[name]
        name = queues[name].spec.parent or ROOT_QUEUE
    return inherit(stated_rules(queue.metadata.annotations)[0] for queue in lineage.values())


def _longest_limit(work: Job | PodGroup) -> float:
    longest = 0.0
    for text in _limits(work):
        with suppress(InputError):
            longest = max(longest, parse_duration(text))
    return longest


def _limits(work: Job | PodGroup) -> Iterator[str]:
    common = work.metadata.annotations.get(keys.TIME_LIMIT, "")
    if isinstance(work, PodGroup):
        yield common
        return
    for task in work.spec.tasks:
        own = (task.template.get("metadata") or {}).get("annotations") or {}
        deadline = (task.template.get("spec") or {}).get("activeDeadlineSeconds") or 0
        yield str(
            own.get(keys.TIME_LIMIT) or common or work.spec.running_estimate or f"{deadline}s"
        )
