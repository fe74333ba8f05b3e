"""Each node's verdict on each pending pod, as if no other pod were waiting."""

from collections.abc import Iterable, Sequence
from typing import Literal

import msgspec
import numpy as np

from lahar.api.meta import Object
from lahar.api.pod import Pod
from lahar.cluster.model.task import Task
from lahar.scheduler.engine import Scheduler
from lahar.scheduler.framework.config import Config
from lahar.scheduler.framework.verdict import Verdict
from lahar.scheduler.search.session import Session


class NodeVerdict(msgspec.Struct, frozen=True):
    verdict: Literal["fits", "busy", "never"]
    reasons: tuple[str, ...] = ()
    """Every rule that rejects the node; those that say `never` come first."""


_FITS = NodeVerdict("fits")


def is_pending(pod: Pod) -> bool:
    return not pod.spec.node_name and not pod.finished


def judge_pods(
    objects: Sequence[Object], config: Config, now: float, pods: Iterable[Pod] | None = None
) -> dict[str, dict[str, NodeVerdict]]:
    """Verdicts by pod key and node name, for `pods` or else for every pending pod.

    Nothing is scheduled and no room is kept for anyone, whichever scheduler a pod names.
    Pods that are judged alike share one dictionary.
    """
    if pods is None:
        pods = (each for each in objects if isinstance(each, Pod) and is_pending(each))
    pods = list(pods)
    scheduler = Scheduler(config, scheduler_names={pod.spec.scheduler_name for pod in pods})
    for each in (*objects, *pods):
        if type(each) in scheduler.watches:
            scheduler.observe(each, now)
    session = scheduler.cycle.session
    session.cluster.queues.replant()
    session.refresh(now)

    judged: dict[object, dict[str, NodeVerdict]] = {}
    verdicts = {}
    for pod in pods:
        task = session.cluster.tasks[pod.key]
        alike = (task.shape, task.peers, task.job, task.role, held_back(task))
        if alike not in judged:
            judged[alike] = _judge(session, task)
        verdicts[pod.key] = judged[alike]
    return verdicts


def held_back(task: Task) -> str:
    """What keeps a pending pod off every node, whatever the nodes are like."""
    if task.pod.terminating:
        return "the pod is being deleted"
    if gates := task.pod.spec.scheduling_gates:
        return f"scheduling gate {', '.join(gate.name for gate in gates)}"
    return task.shape.fault


def _judge(session: Session, task: Task) -> dict[str, NodeVerdict]:
    nodes = session.cluster.nodes
    rows = sorted(np.flatnonzero(nodes.present).tolist(), key=nodes.names.__getitem__)
    if reason := held_back(task):
        return dict.fromkeys((nodes.names[row] for row in rows), NodeVerdict("never", (reason,)))
    found: dict[int, NodeVerdict] = {}
    for rejection in sorted(session.fit.rejections(task), key=lambda each: -each.verdict):
        first = NodeVerdict("never" if rejection.verdict is Verdict.NEVER else "busy")
        for row in np.flatnonzero(rejection.nodes).tolist():
            known = found.get(row, first)
            if rejection.reason not in known.reasons:
                found[row] = NodeVerdict(known.verdict, (*known.reasons, rejection.reason))
    return {nodes.names[row]: found.get(row, _FITS) for row in rows}
