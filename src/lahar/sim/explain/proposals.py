"""Changes that might start a waiting job. A dry run decides which of them do."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec

from lahar.api import batch, keys, templates
from lahar.api.core import SYSTEM_PRIORITIES, PriorityClass, Taint
from lahar.api.duration import format_duration
from lahar.api.meta import Manifest
from lahar.api.quantity import format_amount, format_resources, parse_resources
from lahar.api.taints import HARD_EFFECTS
from lahar.cluster.model.task import FOREVER
from lahar.scheduler.cycle.loop import Cycle
from lahar.scheduler.framework.config import Config
from lahar.scheduler.framework.wait import Cause
from lahar.scheduler.rules.node_rules import selected, untolerated
from lahar.scheduler.search.demand import Demand
from lahar.scheduler.views.diagnosis import Diagnosis
from lahar.sim.explain.edits import Edit, Path

_ALTERNATIVES = 3
_REQUIRED = ("spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")


class Proposal(NamedTuple):
    change: str
    description: str
    edits: list[Edit]
    resubmit: bool = True
    """The fields cannot be changed on a job that exists, so it loses its place in line."""
    config: Config | None = None
    """In place of the scheduler's."""


class Ladder(NamedTuple):
    """Proposals of one sort, mildest first. If one starts the job, the later ones should too."""

    rungs: int
    rung: Callable[[int], Proposal]

    @staticmethod
    def of(*proposals: Proposal) -> "Ladder":
        return Ladder(len(proposals), proposals.__getitem__)


class Proposals:
    def __init__(self, cycle: Cycle, demand: Demand, diagnosis: Diagnosis, now: float) -> None:
        assert demand.job.group is not None
        self._cycle = cycle
        self._cluster = cycle.session.cluster
        self._demand = demand
        self._job = demand.job
        self._group = demand.job.group
        self._diagnosis = diagnosis
        self._now = now

    def ladders(self) -> Iterator[Ladder]:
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

    def _fewer_replicas(self, owner: batch.Job) -> Ladder:
        tasks, names = owner.spec.tasks, templates.task_names(owner)
        wanted = Counter(task.role for task in self._demand.tasks)
        index = max(range(len(tasks)), key=lambda index: wanted[names[index]])
        task, partitions = tasks[index], tasks[index].partition_policy
        unit = partitions.partition_size if partitions and partitions.partition_size else 1
        surplus = self._surplus if len(wanted) == 1 else 1
        most = (wanted[names[index]] - surplus) // unit

        def rung(step: int) -> Proposal:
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

        return Ladder(most, rung)

    def _smaller_gang(self) -> Ladder:
        group, size = self._group, self._group.spec.min_member
        most = size - self._surplus

        def rung(step: int) -> Proposal:
            edits = [Edit.of(group, ("spec", "minMember"), most - step)]
            text = f"lower minMember from {size} to {most - step}"
            if declared := parse_resources(group.spec.min_resources or {}):
                scaled = {name: n * (most - step) // size for name, n in declared.items()}
                edits.append(Edit.of(group, ("spec", "minResources"), format_resources(scaled)))
                text += ", and minResources in proportion"
            return Proposal("replicas", text, edits, resubmit=False)

        return Ladder(most, rung)

    def _priority(self) -> Ladder:
        classes = [
            each
            for each in self._cluster.stored(PriorityClass).values()
            if each.value > self._job.priority and each.key not in SYSTEM_PRIORITIES
        ]
        classes.sort(key=lambda each: (each.preemption_policy != "Never", each.value, each.key))
        path = ("spec", "priorityClassName")

        def rung(step: int) -> Proposal:
            name, owner = classes[step].key, self._job.owner
            edits = [Edit.of(owner or self._group, path, name)]
            edits += [] if owner else self._on_pods(path, lambda _: name)
            return Proposal("priority", f"use PriorityClass {name} ({classes[step].value})", edits)

        return Ladder(len(classes), rung)

    def _time_limit(self) -> Ladder:
        holds = self._cycle.holds.plans.values() if self._diagnosis.cause is Cause.HELD else ()
        gaps = {int(hold.start - self._now) for hold in holds if hold.start < FOREVER}

        def proposal(limit: str) -> Proposal:
            edits = self._on_pods(("metadata", "annotations", keys.TIME_LIMIT), lambda _: limit)
            text = f"give its pods a time limit of at most {limit} ({keys.TIME_LIMIT})"
            return Proposal("timeLimit", text, edits)

        longest_first = sorted((gap for gap in gaps if gap > 0), reverse=True)
        return Ladder.of(*(proposal(format_duration(gap)) for gap in longest_first))

    def _gang_actions(self) -> Iterator[Ladder]:
        """They evict a gang whole, where turning off the gang plugin's switch would break it."""
        config = self._cycle.session.policy.config
        for action in ("preempt", "reclaim"):
            if action in config.actions and f"gang{action}" not in config.actions:
                wider = replace(config, actions=[*config.actions, f"gang{action}"])
                text = f"add gang{action} to the scheduler's actions, to evict gangs whole"
                yield Ladder.of(Proposal("action", text, [], resubmit=False, config=wider))

    def _capability(self) -> Ladder:
        """Room for this job alone, or else for all that would go before it too."""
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
        return Ladder.of(*proposals)

    def _deserved(self) -> Ladder:
        """What a queue deserves, it may reclaim."""
        queue, config = self._demand.queue, self._cycle.session.policy.config
        reclaims = any(action.endswith("reclaim") for action in config.actions)
        needs = {name: queue.usage(name) + n for name, n in self._demand.amounts.items()}
        more = format_resources({k: n for k, n in needs.items() if n > queue.deserved.get(k, 0)})
        if not (reclaims and config.plugin("capacity") and queue.object and more):
            return Ladder.of()
        edits = [Edit.of(queue.object, ("spec", "deserved", k), n) for k, n in more.items()]
        amounts = ", ".join(f"{n} {name}" for name, n in more.items())
        text = f"raise what queue {queue.name} deserves to {amounts}"
        return Ladder.of(Proposal("quota", text, edits, resubmit=False))

    def _tolerations(self) -> Iterator[Ladder]:
        """One for each set of taints that keeps it off the most nodes that it selects."""
        nodes = self._cluster.nodes
        counts: Counter[tuple[Taint, ...]] = Counter()
        for rules in dict.fromkeys(run[0].shape for run in self._demand.pod_sets):
            by_code = untolerated(nodes, rules.node_rules, HARD_EFFECTS)
            codes = nodes.taints.codes[selected(nodes, rules.node_rules)].tolist()
            counts.update(tuple(by_code[code]) for code in codes if by_code[code])
        # Kubernetes' own taints say that a node is broken or being drained.
        usable = [
            taints
            for taints, _ in counts.most_common()
            if not any(taint.key.startswith("node.kubernetes.io/") for taint in taints)
        ]
        for taints in usable[:_ALTERNATIVES]:
            yield Ladder.of(self._tolerate(taints))

    def _tolerate(self, taints: Sequence[Taint]) -> Proposal:
        added = msgspec.to_builtins(list(taints))
        edits = self._on_pods(
            ("spec", "tolerations"), lambda spec: [*(spec.get("tolerations") or ()), *added]
        )
        named = ", ".join(f"{t.key}{'=' * bool(t.value)}{t.value}:{t.effect}" for t in taints)
        return Proposal("toleration", f"tolerate the taint {named}", edits)

    def _selectors(self) -> Iterator[Ladder]:
        pods = [run[0].pod for run in self._demand.pod_sets]
        labels = {key: value for p in pods for key, value in (p.spec.node_selector or {}).items()}
        drops: list[tuple[str, Path]] = [
            (f"the node selector {key}={value}", ("spec", "nodeSelector", key))
            for key, value in list(labels.items())[:_ALTERNATIVES]
        ]
        if any(run[0].shape.node_rules.required for run in self._demand.pod_sets):
            drops.append(("the required node affinity", _REQUIRED))
        for what, path in drops:
            edits = self._on_pods(path, lambda _: None)
            yield Ladder.of(Proposal("selector", f"drop {what}", edits))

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
