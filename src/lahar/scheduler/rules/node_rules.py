"""Evaluates a pod's node selector, node affinity and tolerations on all nodes at once."""

from collections.abc import Collection

import numpy as np

from lahar.api.core import Taint
from lahar.api.taints import tolerates
from lahar.cluster.model.shape import NodeRules
from lahar.cluster.nodes.arrays import Amounts, Mask
from lahar.cluster.nodes.table import NodeTable


def untolerated(nodes: NodeTable, rules: NodeRules, effects: Collection[str]) -> list[list[Taint]]:
    """For each distinct set of taints, by its code, those that the pod does not tolerate."""
    return [
        [
            each
            for each in taints or ()
            if each.effect in effects and not tolerates(rules.tolerations, each)
        ]
        for taints in nodes.taints.code_of
    ]


def count_untolerated(nodes: NodeTable, rules: NodeRules, effects: Collection[str]) -> Amounts:
    counts: Amounts = np.array([len(each) for each in untolerated(nodes, rules, effects)])
    return counts[nodes.taints.codes]


def selected(nodes: NodeTable, rules: NodeRules) -> Mask:
    """The nodes that match the node selector and the required node affinity."""
    matched = nodes.matching(rules.selector)
    if rules.required is not None:
        any_term = np.zeros(nodes.size, dtype=bool)
        for term in rules.required.node_selector_terms:
            any_term |= nodes.matching_term(term)
        matched &= any_term
    return matched
