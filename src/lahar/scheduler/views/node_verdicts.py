"""What the filters say of a pending pod on each node, with every reason."""

from collections.abc import Iterable
from typing import Literal

import msgspec
import numpy as np

from lahar.api.queue_gate import is_gated
from lahar.cluster.model.task import Task
from lahar.scheduler.framework.verdict import Verdict
from lahar.scheduler.search.session import Session


class NodeVerdict(msgspec.Struct, frozen=True):
    verdict: Literal["fits", "busy", "never"]
    reasons: tuple[str, ...] = ()
    """Every rule that rejects the node; those that say `never` come first."""


_FITS = NodeVerdict("fits")


def node_verdicts(session: Session, tasks: Iterable[Task]) -> dict[str, dict[str, NodeVerdict]]:
    """By pod key and node name. Pods that the filters cannot tell apart share one dictionary."""
    judged: dict[object, dict[str, NodeVerdict]] = {}
    verdicts = {}
    for task in tasks:
        key = (task.shape, task.peers, task.job, task.role, _unschedulable_anywhere(task))
        if key not in judged:
            judged[key] = _filter(session, task)
        verdicts[task.key] = judged[key]
    return verdicts


def _unschedulable_anywhere(task: Task) -> str:
    """What keeps a pending pod off every node, whatever the nodes are like."""
    if task.pod.terminating:
        return "the pod is being deleted"
    if is_gated(task.pod):
        return f"scheduling gate {', '.join(gate.name for gate in task.pod.spec.scheduling_gates)}"
    return task.shape.fault


def _filter(session: Session, task: Task) -> dict[str, NodeVerdict]:
    nodes = session.cluster.nodes
    rows = sorted(np.flatnonzero(nodes.present).tolist(), key=nodes.names.__getitem__)
    if reason := _unschedulable_anywhere(task):
        return dict.fromkeys((nodes.names[row] for row in rows), NodeVerdict("never", (reason,)))
    found: dict[int, NodeVerdict] = {}
    for rejection in sorted(session.fit.rejections(task), key=lambda each: -each.verdict):
        first = NodeVerdict("never" if rejection.verdict is Verdict.NEVER else "busy")
        for row in np.flatnonzero(rejection.nodes).tolist():
            known = found.get(row, first)
            if rejection.reason not in known.reasons:
                found[row] = NodeVerdict(known.verdict, (*known.reasons, rejection.reason))
    return {nodes.names[row]: found.get(row, _FITS) for row in rows}
