"""A pod's affinity terms and spread constraints, resolved against its own namespace and labels."""

from collections.abc import Mapping
from typing import NamedTuple

from lahar.api.pod import Affinity, PodAffinityTerm, PodSpec, SpreadConstraint
from lahar.api.selectors import LabelSelector, Requirement, Selector

_NO_POD: Selector = (Requirement("", "In"),)


class Match(NamedTuple):
    """Pods that have these labels and are in a namespace that is named or selected."""

    selector: Selector
    namespaces: tuple[str, ...]
    namespace_selector: Selector | None = None


Query = tuple[Match, ...]
"""Pods that meet every match."""


class Term(NamedTuple):
    query: Query
    topology_key: str
    weight: int = 0


class Spread(NamedTuple):
    query: Query
    rule: SpreadConstraint


class PodRules(NamedTuple):
    affinity: tuple[Term, ...]
    """Required affinity. One pod must meet all these terms, so they share one query."""
    anti_affinity: tuple[Term, ...]
    preferred: tuple[Term, ...]
    """Anti-affinity has negative weights."""
    scoring: tuple[Term, ...]
    """How this pod, once placed, scores nodes for the pods that its terms match."""
    spread: tuple[Spread, ...]
    soft_spread: tuple[Spread, ...]

    @property
    def queries(self) -> tuple[Query, ...]:
        return tuple(dict.fromkeys(rule.query for rules in self for rule in rules))


def pod_rules(spec: PodSpec, namespace: str, labels: Mapping[str, str]) -> PodRules | None:
    def term(source: PodAffinityTerm, weight: int = 0) -> Term:
        selector = _selector(
            source.label_selector, labels, source.match_label_keys, source.mismatch_label_keys
        )
        if source.namespace_selector is None:
            match = Match(selector, source.namespaces or (namespace,))
        else:
            match = Match(selector, source.namespaces, source.namespace_selector.compile())
        return Term((match,), source.topology_key, weight)

    def spreads(when: str) -> tuple[Spread, ...]:
        return tuple(
            Spread(
                (Match(_selector(r.label_selector, labels, r.match_label_keys), (namespace,)),), r
            )
            for r in spec.topology_spread_constraints
            if r.when_unsatisfiable == when
        )

    affinity = spec.affinity or Affinity()
    liked, disliked = affinity.pod_affinity, affinity.pod_anti_affinity
    required = tuple(term(each, weight=1) for each in liked.required)
    together = tuple(each.query[0] for each in required)
    preferred = (
        *(term(each.pod_affinity_term, each.weight) for each in liked.preferred),
        *(term(each.pod_affinity_term, -each.weight) for each in disliked.preferred),
    )
    rules = PodRules(
        affinity=tuple(Term(together, each.topology_key) for each in required),
        anti_affinity=tuple(term(each) for each in disliked.required),
        preferred=preferred,
        scoring=required + preferred,
        spread=spreads("DoNotSchedule"),
        soft_spread=spreads("ScheduleAnyway"),
    )
    return rules if any(rules) else None


def label_keys(spec: PodSpec) -> list[str]:
    """The pod's own labels that its rules read."""
    named = [key for rule in spec.topology_spread_constraints for key in rule.match_label_keys]
    if spec.affinity:
        for side in (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity):
            for term in (*side.required, *(each.pod_affinity_term for each in side.preferred)):
                named += term.match_label_keys + term.mismatch_label_keys
    return named


def _selector(
    source: LabelSelector | None,
    labels: Mapping[str, str],
    same: tuple[str, ...],
    different: tuple[str, ...] = (),
) -> Selector:
    if source is None:
        return _NO_POD
    own = (
        Requirement(key, operator, (labels[key],))
        for operator, named in (("In", same), ("NotIn", different))
        for key in named
        if key in labels
    )
    return tuple(dict.fromkeys((*source.compile(), *own)))
