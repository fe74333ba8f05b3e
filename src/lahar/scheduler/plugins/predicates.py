"""kube-scheduler's filters. Those for volumes and devices are in allocators, which it sets."""

from collections.abc import Iterator

import numpy as np

from lahar.api.taints import HARD_EFFECTS, tolerates
from lahar.cluster.model.task import Task
from lahar.cluster.nodes.table import CORDON
from lahar.scheduler.allocators.devices.allocator import SWITCH, search_steps
from lahar.scheduler.allocators.volumes.allocator import VOLUME_FILTERS
from lahar.scheduler.allocators.volumes.scoring import read_curve
from lahar.scheduler.framework.arguments import Arguments
from lahar.scheduler.framework.config import bind_timeout
from lahar.scheduler.framework.hints import ANY_POD_IS_PLACED, ANY_POD_LEAVES, Hint
from lahar.scheduler.framework.hooks import Filter, Plugin, Restrict
from lahar.scheduler.framework.verdict import Rejection, Verdict
from lahar.scheduler.rules.node_rules import selected, untolerated
from lahar.scheduler.rules.pod_rules import PodRuleEvaluator
from lahar.scheduler.rules.proportional import Proportions

_FILTERS = (
    *("NodeAffinity", "NodePorts", "TaintToleration", "PodAffinity", "PodTopologySpread"),
    *VOLUME_FILTERS,
)


class Predicates(Plugin, Restrict, Filter):
    def configure(self, arguments: Arguments) -> None:
        self._on = {name for name in _FILTERS if arguments.flag(f"predicate.{name}Enable", True)}
        arguments.accept("predicate.CacheEnable")
        # These are for the allocators. Reading them here checks them.
        arguments.flag(SWITCH, True)
        search_steps(arguments)
        bind_timeout(arguments)
        read_curve(arguments)
        scarce = arguments.names("predicate.resources")
        proportions = Proportions(scarce, arguments, 1, "predicate.resources.")
        proportional = arguments.flag("predicate.ProportionalEnable", False)
        self._proportions = proportions if proportional else None
        self._pod_rules = PodRuleEvaluator(self.cluster)

    def restrict(self, task: Task) -> Iterator[Rejection]:
        nodes, rules = self.cluster.nodes, task.shape.node_rules
        if "NodeAffinity" in self._on and (rules.selector or rules.required):
            reason = "node selector or affinity"
            if rules.selector and not rules.required:
                reason = f"not {', '.join(f'{r.key}={r.values[0]}' for r in rules.selector)}"[:120]
            yield Rejection(~selected(nodes, rules), Verdict.NEVER, reason)
        if not tolerates(rules.tolerations, CORDON):
            yield Rejection(nodes.cordoned, Verdict.NEVER, "cordoned")
        codes_by_reason: dict[str, list[int]] = {}
        for code, taints in enumerate(untolerated(nodes, rules, HARD_EFFECTS)):
            for taint in taints:
                if taint.key == CORDON.key:
                    codes_by_reason.setdefault("cordoned", []).append(code)
                elif "TaintToleration" in self._on or taint.key.endswith(
                    ("/not-ready", "/unreachable")
                ):
                    codes_by_reason.setdefault(f"untolerated taint {taint.key}", []).append(code)
        for reason, codes in codes_by_reason.items():
            yield Rejection(np.isin(nodes.taints.codes, codes), Verdict.NEVER, reason)

    def filter(self, task: Task) -> Iterator[Rejection]:
        shape = task.shape
        if shape.ports and "NodePorts" in self._on:
            yield from self._ports(task)
        if (task.peers or shape.pod_rules) and "PodAffinity" in self._on:
            yield from self._pod_rules.affinity(task)
        if shape.pod_rules and "PodTopologySpread" in self._on:
            yield from self._pod_rules.spread(task)
        if self._proportions:
            yield from self._proportions.filter(self.cluster.nodes, task)

    def hints(self, task: Task) -> Iterator[Hint]:
        rules = task.shape.pod_rules
        if rules or task.peers:
            yield ANY_POD_LEAVES
        awaited = any(any(pods.kept_affinity.values()) for pods in task.peers)
        if awaited or (rules and (rules.affinity or rules.spread)):
            yield ANY_POD_IS_PLACED
        if self._proportions:
            yield from self._proportions.hints(task)

    def _ports(self, task: Task) -> Iterator[Rejection]:
        for protocol, port, address in task.shape.ports:
            taken = np.zeros(self.cluster.nodes.size, dtype=bool)
            for other, rows in self.cluster.ports.get((protocol, port), {}).items():
                if not address or other in ("", address):
                    taken[list(rows)] = True
            yield Rejection(taken, Verdict.BUSY, f"host port {port}/{protocol} in use")


PLUGIN = Predicates
