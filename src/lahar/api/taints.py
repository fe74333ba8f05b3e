"""Taints and tolerations, by Kubernetes' rules."""

import operator
import re
from collections.abc import Collection

from lahar.api.core import Taint
from lahar.api.pod import Toleration

HARD_EFFECTS = ("NoSchedule", "NoExecute")
_REMOVAL_KEYS = (
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupted",
    "karpenter.sh/disruption",
)
_COMPARISONS = {"Gt": operator.gt, "Lt": operator.lt}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


def tolerates(tolerations: Collection[Toleration], taint: Taint) -> bool:
    return any(
        each.effect in ("", taint.effect) and each.key in ("", taint.key) and _accepts(each, taint)
        for each in tolerations
    )


def closes_node(taint: Taint) -> bool:
    """Return True if the taint means that the node is out of service, not just dedicated."""
    return taint.key in _REMOVAL_KEYS or taint.key.startswith(
        ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/")
    )


def _accepts(toleration: Toleration, taint: Taint) -> bool:
    if compare := _COMPARISONS.get(toleration.operator):
        numbers = _INTEGER.fullmatch(taint.value) and _INTEGER.fullmatch(toleration.value)
        return bool(numbers and compare(int(taint.value), int(toleration.value)))
    return toleration.operator == "Exists" or (
        toleration.operator in ("", "Equal") and toleration.value == taint.value
    )
