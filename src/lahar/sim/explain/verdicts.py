"""Each node's verdict on each pending pod, as if no other pod were waiting."""

from collections.abc import Iterable, Sequence

from lahar.api.core import ConfigMap
from lahar.api.meta import Object
from lahar.api.pod import Pod
from lahar.scheduler.engine import Scheduler
from lahar.scheduler.framework.config import Config
from lahar.scheduler.views.node_verdicts import NodeVerdict


def is_pending(pod: Pod) -> bool:
    return not pod.spec.node_name and not pod.finished


def judge_pods(
    objects: Sequence[Object], config: Config, now: float, pods: Iterable[Pod] | None = None
) -> dict[str, dict[str, NodeVerdict]]:
    """Verdicts by pod key and node name, for `pods` or else for every pending pod.

    Nothing is scheduled and no room is kept for anyone, whichever scheduler a pod names.
    Pods that the filters cannot tell apart share one dictionary.
    """
    if pods is None:
        pods = (each for each in objects if isinstance(each, Pod) and is_pending(each))
    pods = list(pods)
    scheduler = Scheduler(config, scheduler_names={pod.spec.scheduler_name for pod in pods})
    for each in (*objects, *pods):
        if type(each) in (ConfigMap, *scheduler.watches):
            scheduler.observe(each, now)
    return scheduler.inspect(now).node_verdicts([pod.key for pod in pods])
