"""Turns a policy's action into a phase change: which pods restart, and whether it uses a retry."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from lahar.api.batch import Job
from lahar.api.pod import Pod
from lahar.controllers.jobs import phases
from lahar.controllers.jobs.indexes import ascending, from_text, to_text
from lahar.controllers.jobs.job_pods import JobPods
from lahar.controllers.jobs.record import DelayedAction, Restart


class Decision(NamedTuple):
    """A change of a Job's phase, with the action and cause behind it."""

    path: list[str]
    """The phases to pass through."""
    action: str = ""
    cause: str = ""
    restart: Restart | None = None
    command: str = ""
    free: bool = False
    """Whether a restart uses no retry, as the Job is not at fault."""


def decide_action(job: Job, job_pods: JobPods, delayed: DelayedAction) -> Decision:
    """Return the phase change for a policy's action that has come due."""
    task = job_pods.info.tasks.get(delayed.task)
    index = next(ascending(job_pods.history.delayed_actions[delayed]), 0)
    origin = f"pod {job.metadata.name}-{delayed.task}-{index}" if task else "the PodGroup"
    action, cause = delayed.action, f"{delayed.event} of {origin}"
    # A pod often fails because a peer was disrupted. So a restart is free if it replaces any
    # disrupted pod, and each of those can excuse only one.
    disrupted = job_pods.history.disrupted
    if task is None or action not in phases.PARTIAL_RESTARTS:
        phase = phases.STOPS.get(action, phases.RESTARTING)
        return Decision([phase], action, cause, free=any(disrupted.values()))
    pods = {
        phases.RESTART_TASK: task.wanted,
        phases.RESTART_PARTITION: task.partition_of(index),
        phases.RESTART_POD: 1 << index,
    }[action]
    restart = Restart(task.name, to_text(pods), job.status.retry_count + job_pods.free_restarts + 1)
    free = bool(disrupted.get(task.name, 0) & pods)
    return Decision([phases.RESTARTING], action, cause, restart, free=free)


def lost_pods(
    job: Job, restart: Restart | None, pods: Collection[Pod], is_down: Callable[[str], bool]
) -> list[Pod]:
    """The live pods on nodes that are down, among those that a restart replaces.

    Their peers fail long before Kubernetes gives up on the node and evicts them.
    """
    if restart:
        prefix = f"{job.metadata.name}-{restart.task}"
        names = {f"{prefix}-{index}" for index in ascending(from_text(restart.pods))}
        pods = [pod for pod in pods if pod.metadata.name in names]
    live = (pod for pod in pods if not (pod.finished or pod.terminating))
    return [pod for pod in live if is_down(pod.spec.node_name)]
