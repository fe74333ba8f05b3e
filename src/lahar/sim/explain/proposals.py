"""Changes that might start a waiting job. A dry run decides which of them do."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec

from lahar.api import batch, keys, templates
from lahar.api.core import SYSTEM_PRIORITIES, Taint
from lahar.api.duration import format_duration
from lahar.api.meta import Manifest
from lahar.api.quantity import format_amount, format_resources, parse_resources
from lahar.scheduler.framework.config import Config
from lahar.scheduler.views.diagnosis import Diagnosis
from lahar.scheduler.views.inspection import Cause, Demand, Inspection
from lahar.sim.explain.edits import Edit, Path

_ALTERNATIVES = 3
_REQUIRED = ("spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")


class Proposal(NamedTuple):
    change: str
    description: str
    edits: list[Edit]
    resubmit: bool = True
    """The fields cannot be changed on a job that exists, so it must be submitted again."""
    config: Config | None = None
    """In place of the scheduler's."""


class Series(NamedTuple):
    """Proposals of one kind, smallest first. If one starts the job, the later ones should too."""

    length: int
    at: Callable[[int], Proposal]

    @staticmethod
    def of(*proposals: Proposal) -> "Series":
        return Series(len(proposals), proposals.__getitem__)


class Proposals:
    def __init__(
        self, state: Inspection, config: Config, demand: Demand, diagnosis: Diagnosis
    ) -> None:
        assert demand.job.group is not None
        self._state = state
        self._config = config
        self._demand = demand
        self._job = demand.job
        self._group = demand.job.group
        self._diagnosis = diagnosis

    def all(self) -> Iterator[Series]:
        owner = self._job.owner
        yield self._fewer_replicas(owner) if owner else self._smaller_gang()
        if self._diagnosis.cause is not Cause.NEVER:
            yield self._priority()
            yield self._time_limit()
            yield from self._gang_actions()
        yield self._capability()
        yield self._deserved()
        yield from self._tolerations()
        yield from self._selectors()

    @property
    def _surplus(self) -> int:
        """At least how many pods the gang is too large by."""
        room = self._diagnosis.room
        return 1 if room is None else len(self._demand.tasks) - room

    def _fewer_replicas(self, owner: batch.Job) -> Series:
        tasks, names = owner.spec.tasks, templates.task_names(owner)
        wanted = Counter(task.role for task in self._demand.tasks)
        index = max(range(len(tasks)), key=lambda index: wanted[names[index]])
        task, partitions = tasks[index], tasks[index].partition_policy
        unit = partitions.partition_size if partitions and partitions.partition_size else 1
        surplus = self._surplus if len(wanted) == 1 else 1
        most = (wanted[names[index]] - surplus) // unit

        def proposal(step: int) -> Proposal:
            replicas = (most - step) * unit
            total = sum(each.replicas for each in tasks) - task.replicas + replicas
            at: Path = ("spec", "tasks", index)
            bounds = [
                ((*at, "replicas"), task.replicas, replicas),
                ((*at, "minAvailable"), task.min_available, replicas),
                (("spec", "minAvailable"), owner.spec.min_available, total),
                (("spec", "minSuccess"), owner.spec.min_success, total),
            ]
            if partitions:
                at = (*at, "partitionPolicy")
                bounds.append(((*at, "totalPartitions"), partitions.total_partitions, most - step))
                bounds.append(((*at, "minPartitions"), partitions.min_partitions, most - step))
            edits = [Edit.of(owner, path, new) for path, old, new in bounds if old and old > new]
            text = f"lower the replicas of task {names[index]} from {task.replicas} to {replicas}"
            if any(edit.path[-1] == "minAvailable" for edit in edits):
                text += ", and minAvailable with them"
            mutable = all(edit.path[-1] in ("replicas", "minAvailable") for edit in edits)
            return Proposal("replicas", text, edits, resubmit=not mutable)

        return Series(most, proposal)

    def _smaller_gang(self) -> Series:
        group, size = self._group, self._group.spec.min_member
        most = size - self._surplus

        def proposal(step: int) -> Proposal:
            edits = [Edit.of(group, ("spec", "minMember"), most - step)]
            text = f"lower minMember from {size} to {most - step}"
            if declared := parse_resources(group.spec.min_resources or {}):
                scaled = {name: n * (most - step) // size for name, n in declared.items()}
                edits.append(Edit.of(group, ("spec", "minResources"), format_resources(scaled)))
                text += ", and minResources in proportion"
            return Proposal("replicas", text, edits, resubmit=False)

        return Series(most, proposal)

    def _priority(self) -> Series:
        classes = [
            each
            for each in self._state.priority_classes()
            if each.value > self._job.priority and each.key not in SYSTEM_PRIORITIES
        ]
        classes.sort(key=lambda each: (each.preemption_policy != "Never", each.value, each.key))
        path = ("spec", "priorityClassName")

        def proposal(step: int) -> Proposal:
            name, owner = classes[step].key, self._job.owner
            edits = [Edit.of(owner or self._group, path, name)]
            edits += [] if owner else self._on_pods(path, lambda _: name)
            return Proposal("priority", f"use PriorityClass {name} ({classes[step].value})", edits)

        return Series(len(classes), proposal)

    def _time_limit(self) -> Series:
        gaps = {int(end - self._state.now) for end in self._diagnosis.backfill_until}

        def proposal(limit: str) -> Proposal:
            edits = self._on_pods(("metadata", "annotations", keys.TIME_LIMIT), lambda _: limit)
            text = f"give its pods a time limit of at most {limit} ({keys.TIME_LIMIT})"
            return Proposal("timeLimit", text, edits)

        longest_first = sorted((gap for gap in gaps if gap > 0), reverse=True)
        return Series.of(*(proposal(format_duration(gap)) for gap in longest_first))

    def _gang_actions(self) -> Iterator[Series]:
        """Add an action that evicts gangs whole. Turning `gang`'s switch off would break them."""
        config = self._config
        for action in ("preempt", "reclaim"):
            if action in config.actions and f"gang{action}" not in config.actions:
                wider = replace(config, actions=[*config.actions, f"gang{action}"])
                text = f"add gang{action} to the scheduler's actions, to evict gangs whole"
                yield Series.of(Proposal("action", text, [], resubmit=False, config=wider))

    def _capability(self) -> Series:
        """Raise capabilities enough for this job alone, or else for all that wait there too."""
        proposals = []
        for with_others in (False, True):
            edits, said = [], []
            for queue in self._demand.queue.path:
                for name, wanted in self._demand.quota.items():
                    others = queue.wanted.get(name, 0) + queue.declared.get(name, 0)
                    need = queue.committed(name) + max(wanted, others * with_others)
                    limit = queue.capability.get(name)
                    unlimited = limit is None or (not limit and name in ("cpu", "memory"))
                    if queue.object and not unlimited and need > (limit or 0):
                        old, new = (format_amount(name, n or 0) for n in (limit, need))
                        edits.append(Edit.of(queue.object, ("spec", "capability", name), new))
                        said.append(f"queue {queue.name} from {old} to {new} {name}")
            text = f"raise the capability of {', and of '.join(said)}"
            if edits and (proposal := Proposal("quota", text, edits, False)) not in proposals:
                proposals.append(proposal)
        return Series.of(*proposals)

    def _deserved(self) -> Series:
        """Raise the queue's `deserved`, so that it may reclaim enough for this job."""
        queue, config = self._demand.queue, self._config
        reclaims = any(action.endswith("reclaim") for action in config.actions)
        needs = {name: queue.usage(name) + n for name, n in self._demand.amounts.items()}
        more = format_resources({k: n for k, n in needs.items() if n > queue.deserved.get(k, 0)})
        if not (reclaims and config.plugin("capacity") and queue.object and more):
            return Series.of()
        edits = [Edit.of(queue.object, ("spec", "deserved", k), n) for k, n in more.items()]
        amounts = ", ".join(f"{n} {name}" for name, n in more.items())
        text = f"raise what queue {queue.name} deserves to {amounts}"
        return Series.of(Proposal("quota", text, edits, resubmit=False))

    def _tolerations(self) -> Iterator[Series]:
        """One for each set of taints that keeps it off the most nodes that it selects."""
        counts = self._state.untolerated_taints(self._demand)
        # Kubernetes' own taints say that a node is broken or being drained.
        usable = [
            taints
            for taints, _ in counts.most_common()
            if not any(taint.key.startswith("node.kubernetes.io/") for taint in taints)
        ]
        for taints in usable[:_ALTERNATIVES]:
            yield Series.of(self._tolerate(taints))

    def _tolerate(self, taints: Sequence[Taint]) -> Proposal:
        added = msgspec.to_builtins(list(taints))
        edits = self._on_pods(
            ("spec", "tolerations"), lambda spec: [*(spec.get("tolerations") or ()), *added]
        )
        named = ", ".join(f"{t.key}{'=' * bool(t.value)}{t.value}:{t.effect}" for t in taints)
        return Proposal("toleration", f"tolerate the taint {named}", edits)

    def _selectors(self) -> Iterator[Series]:
        pods = [pod_set[0].pod for pod_set in self._demand.pod_sets]
        labels = {key: value for p in pods for key, value in (p.spec.node_selector or {}).items()}
        drops: list[tuple[str, Path]] = [
            (f"the node selector {key}={value}", ("spec", "nodeSelector", key))
            for key, value in list(labels.items())[:_ALTERNATIVES]
        ]
        if any(pod_set[0].shape.node_rules.required for pod_set in self._demand.pod_sets):
            drops.append(("the required node affinity", _REQUIRED))
        for what, path in drops:
            edits = self._on_pods(path, lambda _: None)
            yield Series.of(Proposal("selector", f"drop {what}", edits))

    def _on_pods(self, path: Path, value: Callable[[Manifest], object]) -> list[Edit]:
        """The same field in each of its templates, or else of its pods, given each one's spec."""
        if owner := self._job.owner:
            return [
                Edit.of(owner, ("spec", "tasks", index, "template", *path), value(spec))
                for index, task in enumerate(owner.spec.tasks)
                if (spec := task.template.get("spec"))
            ]
        pods = (task.pod for task in self._job.tasks.values())
        return [Edit.of(pod, path, value(msgspec.to_builtins(pod.spec))) for pod in pods]
