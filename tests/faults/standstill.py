"""What must be true whenever the cluster has stood still for a while."""

from itertools import takewhile

from lahar.api import keys
from lahar.api.core import Node, ResourceQuota
from lahar.api.pod import Pod
from lahar.api.quantity import CPU, GPU, parse_resources
from lahar.api.requests import pod_requests
from lahar.api.scheduling import PodGroup
from lahar.api.writes import Bind, Delete, Evict
from lahar.sim.apiserver.patches import merged
from tests.faults.bookings import group_key
from tests.faults.features import Feature
from tests.faults.promises import require
from tests.faults.workloads import MIN_MEMBER


def held_groups(trial):
    """Those that wait for room which another job holds. Which room is the scheduler's choice."""
    scheduler, now = trial.scheduler.decider, trial.clock.now
    groups = trial.store.table(PodGroup)
    return {key for key in groups if "held for" in (scheduler.reason(key, now) or "")}


def check_automatic_groups(store):
    """Each describes its newest pod, and has the size that its owner asks for."""
    pods = (entry.obj for entry in store.table(Pod).values())
    ours = (pod for pod in pods if pod.spec.scheduler_name == "volcano" and not pod.finished)
    for key, pod in {group_key(pod): pod for pod in ours}.items():
        if not key.startswith("default/podgroup-"):
            continue
        require(key in store.table(PodGroup), f"{pod.key} has no PodGroup")
        spec, owner = store.table(PodGroup)[key].obj.spec, store.controller_of(pod)
        size = int(owner.obj.metadata.annotations.get(MIN_MEMBER, 1)) if owner else 1
        has = (spec.queue, spec.priority_class_name, spec.min_member)
        wanted = (pod.metadata.annotations[keys.POD_QUEUE], pod.spec.priority_class_name, size)
        if not pod.spec.node_name:  # or else it may have been resized
            has += (parse_resources(spec.min_resources).get(CPU, 0),)
            wanted += (size * pod_requests(pod.spec).get(CPU, 0),)
        require(has == wanted, f"the PodGroup of {pod.key} is stale: {has}, not {wanted}")


def check_a_restart_changes_nothing(trial, held):
    """What new processes do at once, the old ones overlooked."""
    done = len(trial.audit.applied)
    for link in trial.links:
        link.crash()
    trial.run_for(1)
    writes = trial.audit.applied[done:]
    # Which of the waiting Jobs are admitted, and so get pods, depends on the order they came in.
    deeds = [each for each in writes if type(each) in (Bind, Evict, Delete)]
    if deeds and not held:
        what = f"{type(deeds[0]).__name__} {deeds[0].target.key}"
        require(False, f"it took a restart to send {what}")


def check_an_autoscaler_is_called(trial):
    """Adds nodes. Whatever starts on them should have asked for them."""
    store = trial.store
    waiting = {e.obj.ref: e.obj for e in store.table(Pod).values() if not e.obj.spec.node_name}
    asking = {group_key(pod) for pod in waiting.values() if _reason(pod) == "Unschedulable"}
    # A Job that is not admitted has no pods to ask with. That is allowed while a ResourceQuota
    # might be used up, or the nodes are busy by `overcommit` or beside what is guaranteed.
    busy = trial.user.all(Pod, lambda pod: pod.spec.node_name and not pod.finished)
    bounded = trial.config.plugin("overcommit") or Feature.GUARANTEES in trial.features
    podless = store.table(ResourceQuota) or (busy and bounded)
    unadmitted = trial.user.all(PodGroup, lambda group: group.status.phase == "Pending")
    over_quota = {entry.obj.key for entry in unadmitted if store.table(ResourceQuota)}
    # An autoscaler knows nothing of limits by GPU model, so it is not called for a job that they
    # keep off every node in use.
    unused = trial.user.all(Node, lambda node: node.spec.unschedulable or node.spec.taints)
    unasked = {f"new-{entry.obj.key}" for entry in unused if Feature.MODELS in trial.features}
    done = len(trial.audit.applied)
    for entry in list(store.table(Node).values()):
        name, size = f"new-{entry.obj.key}", {"cpu": "64", "pods": "110", GPU: "16"}
        labels = entry.obj.metadata.labels | {"kubernetes.io/hostname": name}
        meta = {"name": name, "labels": labels, "annotations": entry.obj.metadata.annotations}
        status = {"allocatable": size, "capacity": size, "conditions": None}
        clone = entry.manifest | {"metadata": meta, "spec": {}}
        trial.user.submit(merged(clone, {"status": status}))
    trial.run_for(1)
    # What follows a deletion, as in a rolling update, may have waited for the quota it frees.
    writes = takewhile(lambda each: type(each) is not Delete, trial.audit.applied[done:])
    writes = list(writes)
    if any(type(each) is Evict for each in writes):
        # A larger cluster changes shares, and with them who may evict whom on the old nodes.
        unasked |= {name for name in store.table(Node) if not name.startswith("new-")}
    for bind in [each for each in writes if type(each) is Bind and each.node not in unasked]:
        if pod := waiting.get(bind.target):
            lacking = f"{pod.key} lacked nodes, but was {_reason(pod)}"
            # Pods that must sit beside others may have waited for those.
            asked = group_key(pod) in asking or (asking and pod.spec.affinity)
            require(asked or group_key(pod) in over_quota, lacking)
        else:
            require(asking or podless, f"{bind.target.key} lacked nodes, and no pod asked for any")


def _reason(pod):
    condition = pod.status.condition("PodScheduled")
    return condition and condition.reason
