"""Evaluates inter-pod affinity and topology spread on all nodes, by kube-scheduler's rules."""

from collections.abc import Iterator
from functools import lru_cache, partial

import numpy as np

from lahar.api.taints import HARD_EFFECTS
from lahar.cluster.model.shape import NodeRules
from lahar.cluster.model.task import NOWHERE, Task
from lahar.cluster.model.terms import Spread
from lahar.cluster.nodes.arrays import Amounts, Mask, Scores
from lahar.cluster.state import Cluster
from lahar.scheduler.framework.verdict import Rejection, Verdict
from lahar.scheduler.rules.node_rules import count_untolerated, selected


class PodRuleEvaluator:
    def __init__(self, cluster: Cluster) -> None:
        self._nodes = cluster.nodes
        self._sets = cluster.peers.sets
        self._counted_at = lru_cache(256)(self._find_counted)

    def affinity(self, task: Task) -> Iterator[Rejection]:
        nodes, rules = self._nodes, task.shape.pod_rules
        for pods in task.peers:
            for key, repelling in pods.anti_affinity.items():
                if repelling:
                    near = nodes.label(key).near(repelling)
                    obstacles = partial(self._near, pods.referrers, key)
                    yield Rejection(near, Verdict.BUSY, "another pod's anti-affinity", obstacles)
            # A nominated pod that is the first of its kind could not follow one to other nodes.
            for key, kept in () if pods.staying else pods.kept_affinity.items():
                if kept:
                    apart = ~nodes.label(key).near(kept)
                    yield Rejection(apart, Verdict.BUSY, "a nominated pod's affinity")
        if rules is None:
            return
        for term in rules.anti_affinity:
            pods = self._sets[term.query]
            near = nodes.label(term.topology_key).near(pods.blocking)
            obstacles = partial(self._near, pods.members, term.topology_key)
            yield Rejection(near, Verdict.BUSY, "pod anti-affinity", obstacles)
        if rules.affinity:
            pods = self._sets[rules.affinity[0].query]
            columns = [nodes.label(term.topology_key) for term in rules.affinity]
            near_each = [column.near(pods.present) for column in columns]
            if pods in task.peers and not any(each.any() for each in near_each):
                # The first pod with affinity to itself may go to any node with the labels.
                near_each = [column.codes > 0 for column in columns]
            yield Rejection(~np.logical_and.reduce(near_each), Verdict.NEVER, "pod affinity")

    def spread(self, task: Task) -> Iterator[Rejection]:
        constraints = task.shape.pod_rules.spread if task.shape.pod_rules else ()
        for constraint in constraints:
            rule, pods = constraint.rule, self._sets[constraint.query]
            codes = self._nodes.label(rule.topology_key).codes
            yield Rejection(
                codes == 0, Verdict.NEVER, f"no label {rule.topology_key} to spread over"
            )
            counts, domains = self._per_domain(task, constraint, constraints)
            least = counts[domains].min() if len(domains) >= max(rule.min_domains, 1) else 0
            skewed = counts > rule.max_skew + least - (pods in task.peers)
            skewed[0] = False
            obstacles = partial(self._near, pods.members, rule.topology_key)
            yield Rejection(skewed.take(codes), Verdict.BUSY, "topology spread", obstacles)

    def score_affinity(self, task: Task, fits: Mask) -> Scores | None:
        """The pod affinity score, scaled from 0 to 100 over the nodes that fit."""
        rules, label = task.shape.pod_rules, self._nodes.label
        parts = [
            label(term.topology_key).domain_sums(self._sets[term.query].present) * term.weight
            for term in (rules.preferred if rules else ())
        ]
        parts += [
            label(key).domain_sums(weights)
            for pods in task.peers
            for key, weights in pods.weights.items()
            if weights
        ]
        if not parts:
            return np.zeros(len(fits)) if rules and rules.scoring else None
        total = sum(parts[1:], parts[0])
        low, high = total[fits].min(), total[fits].max()
        scores: Scores = (total - low) * (100 / max(high - low, 1))
        return scores

    def score_spread(self, task: Task, fits: Mask) -> Scores | None:
        """100 for the least crowded of the nodes that fit; 0 for those that lack a label."""
        constraints = task.shape.pod_rules.soft_spread if task.shape.pod_rules else ()
        if not constraints:
            return None
        columns = [self._nodes.label(each.rule.topology_key).codes for each in constraints]
        scored = np.logical_and.reduce([fits, *(codes > 0 for codes in columns)])
        crowding = np.zeros(len(fits))
        if not scored.any():
            return crowding
        for constraint, codes in zip(constraints, columns, strict=True):
            counts, _ = self._per_domain(task, constraint, constraints)
            domains = np.count_nonzero(np.bincount(codes[scored]))
            # Where there are few domains, one pod more or less means little.
            crowding += counts[codes] * np.log(domains + 2) + constraint.rule.max_skew - 1
        crowding = np.round(crowding)
        low, high = crowding[scored].min(), crowding[scored].max()
        return np.where(scored, 100 * (high + low - crowding) / high if high else 100, 0)

    def _per_domain(
        self, task: Task, constraint: Spread, constraints: tuple[Spread, ...]
    ) -> tuple[Amounts, Amounts]:
        """The matching pods in each domain, by its code, and the codes of the eligible domains."""
        rule = constraint.rule
        keys = tuple(each.rule.topology_key for each in constraints)
        policies = (rule.node_affinity_policy, rule.node_taints_policy)
        codes, domains = self._counted_at(
            self._nodes.epoch, task.shape.node_rules, keys, rule.topology_key, *policies
        )
        counts = np.zeros(len(self._nodes.label(rule.topology_key).code_of), dtype=np.int64)
        # Kubernetes counts no pod for an empty selector.
        if constraint.query[0].selector and (staying := self._sets[constraint.query].staying):
            np.add.at(counts, codes.take(list(staying)), list(staying.values()))
        return counts, domains

    def _find_counted(
        self,
        _epoch: int,
        rules: NodeRules,
        keys: tuple[str, ...],
        key: str,
        affinity: str,
        taints: str,
    ) -> tuple[Amounts, Amounts]:
        """Each node's domain, or 0 if its pods do not count; and the distinct domains."""
        nodes = self._nodes
        counted = selected(nodes, rules) if affinity == "Honor" else nodes.present.copy()
        if taints == "Honor":
            counted &= count_untolerated(nodes, rules, HARD_EFFECTS) == 0
        for each in keys:
            counted &= nodes.label(each).codes > 0
        codes = nodes.label(key).codes * counted
        return codes, np.unique(codes[counted])

    def _near(self, tasks: dict[Task, None], key: str, row: int) -> list[Task]:
        codes = self._nodes.label(key).codes
        return [task for task in tasks if task.row != NOWHERE and codes[task.row] == codes[row]]
