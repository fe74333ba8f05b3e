"""What hardware, other schedulers and commands do to a cluster. Edits have their own file."""

from lahar.api import keys
from lahar.api.batch import Job
from lahar.api.core import BatchJob, Deployment, Node, PriorityClass, ResourceQuota, StatefulSet
from lahar.api.cron import CronJob
from lahar.api.pod import Pod
from lahar.api.scheduling import HyperNode, PodGroup, Queue
from lahar.api.storage import PersistentVolumeClaim, StorageClass
from lahar.sim.inputs.script import KUBELET
from tests.builders import pod
from tests.faults.clusters import CLASSES, LEAVES, PARENT, random_node
from tests.faults.features import Feature

OWNERS = (CronJob, Job, Deployment, StatefulSet, BatchJob)
_UNREADY = "node.kubernetes.io/not-ready"


def delete_node(user):
    if entry := user.pick(Node):
        user.store.remove(entry)
        if user.rng.random() < 0.7:
            changes = _kubelet(None) | {"status": entry.manifest["status"]}
            user.later(lambda: user.recreate(entry, **changes))


def disturb_kubelet(user):
    """It rejects new pods, evicts those that run, or is down for a reboot."""
    if entry := user.pick(Node):
        user.edit(entry, _kubelet(user.rng.choice(["rejecting", "evicting", "down"])))
        user.later(lambda: user.edit(entry, _kubelet(None)), delays=(0, 2, 6, 12))


def cut_node_off(user):
    """For long enough that its pods may be deleted. Then it comes back, or is given up."""
    if entry := user.pick(Node):
        user.edit(entry, _kubelet("down"))
        endings = [lambda: user.edit(entry, _kubelet(None)), lambda: user.store.remove(entry)]
        user.later(user.rng.choice(endings), delays=(70, 420))


def add_node(user):
    name = f"n{user.rng.randint(1, 4)}"
    if name not in user.store.table(Node):
        user.submit(random_node(user.rng, user.features, name))


def cordon_node(user):
    _for_a_while(user, {"spec": {"unschedulable": True}}, {"spec": {"unschedulable": None}})


def taint_node(user):
    key, effect = user.rng.choice(
        [
            ("drain", "NoExecute"),
            ("special", "NoSchedule"),
            ("ToBeDeletedByClusterAutoscaler", "NoSchedule"),
            ("node.kubernetes.io/disk-pressure", "NoSchedule"),
        ]
    )
    _for_a_while(
        user, {"spec": {"taints": [{"key": key, "effect": effect}]}}, {"spec": {"taints": None}}
    )


def make_node_unready(user):
    def state(ready, taints):
        conditions = [{"type": "Ready", "status": ready}]
        return {"spec": {"taints": taints}, "status": {"conditions": conditions}}

    taints = [{"key": _UNREADY, "effect": each} for each in ("NoSchedule", "NoExecute")]
    _for_a_while(user, state("False", taints), state("True", None), undone=1)


def crowd_node(user):
    """Another scheduler's pod lands with no regard for ours."""
    if entry := user.pick(Node):
        user.submit(_foreign_pod(user, node=entry.obj.key))


def nominate_foreign_pod(user):
    """Another scheduler names a node for its pod. Later it binds the pod, or thinks again."""
    if node := user.pick(Node):
        status = {"nominatedNodeName": node.obj.key}
        entry = user.submit(_foreign_pod(user, priority=user.rng.choice(CLASSES), status=status))
        patch = {"status": {"nominatedNodeName": None}}
        if user.rng.random() < 0.7:
            patch["spec"] = {"nodeName": node.obj.key}
        if entry:
            user.later(lambda: user.edit(entry, patch))


def replace_pod(user):
    """With or without its grace period. Whoever made a bare pod makes it again, as a rule."""
    if entry := user.pick(Pod, lambda pod: not pod.finished):
        bare = not entry.obj.metadata.owner_references
        user.store.delete(entry, force=bare or user.rng.random() < 0.5)
        if bare and entry.obj.spec.scheduler_name == "volcano" and user.rng.random() < 0.8:
            group = entry.obj.metadata.annotations.get(keys.GROUP_NAME, "")
            marks = {keys.GROUP_NAME: None} if group.startswith("podgroup-") else {}
            changes = {"spec": {"nodeName": None}, "metadata": {"annotations": marks}}
            user.later(lambda: user.recreate(entry, **changes))


def fail_pod(user):
    if entry := user.pick(Pod, lambda pod: pod.status.phase == "Running"):
        user.store.patch(entry, {"status": {"phase": "Failed"}})


def clear_finished_pods(user):
    for entry in user.all(Pod, lambda pod: pod.finished):
        user.store.delete(entry)


def delete_owner(user):
    if entry := user.pick(OWNERS, lambda obj: not obj.metadata.owner_references):
        user.store.delete(entry, foreground=user.rng.random() < 0.3)
        if user.rng.random() < 0.6:
            user.later(lambda: user.recreate(entry))


def delete_group(user):
    """An operator takes the pods away with its group, or else makes the group again."""
    if entry := user.pick(PodGroup):
        user.store.remove(entry)
        if entry.obj.metadata.owner_references:
            return
        if user.rng.random() < 0.5:
            user.later(lambda: user.recreate(entry))
            return
        for member in user.all(Pod):
            if member.obj.metadata.annotations.get(keys.GROUP_NAME) == entry.obj.metadata.name:
                user.store.delete(member)


def suspend_job(user):
    if entry := user.pick(Job):
        user.command(entry, "AbortJob")
        if user.rng.random() < 0.9:
            user.later(lambda: user.command(entry, "ResumeJob"))


def command_job(user):
    if entry := user.pick(Job):
        user.command(entry, user.rng.choice(["RestartJob", "TerminateJob", "CompleteJob"]))


def close_queue(user):
    if entry := user.pick(Queue, lambda queue: queue.key in (*LEAVES, PARENT)):
        user.command(entry, "CloseQueue")
        user.later(lambda: user.command(entry, "OpenQueue"))


def replace_queue(user):
    _replace(user, user.pick(Queue, lambda queue: queue.key in LEAVES[1:]))


def replace_hypernode(user):
    _replace(user, user.pick(HyperNode))


def replace_quota(user):
    _replace(user, user.pick(ResourceQuota))


def replace_claim(user):
    """Kubernetes keeps a claim that a running pod uses."""
    running = user.all(Pod, lambda pod: pod.spec.node_name and pod.spec.volumes)
    if not running:
        entry = user.pick(PersistentVolumeClaim, lambda claim: claim.ref.name == "checkpoints")
        _replace(user, entry, spec={"volumeName": None}, metadata={"annotations": None})


def replace_storage_class(user):
    _replace(user, user.pick(StorageClass))


def replace_priority_class(user):
    """The only way to change its value."""
    _replace(user, user.pick(PriorityClass), value=user.rng.randint(0, 5))


def upsets_for(features):
    """Each is listed as often as it should be drawn."""
    particular = {
        Feature.OTHERS: [crowd_node, nominate_foreign_pod] * 4,
        Feature.TOPOLOGY: [replace_hypernode] * 2,
        Feature.VOLUMES: [replace_claim, replace_storage_class] * 2,
        Feature.QUOTA: [replace_quota],
        Feature.GUARANTEES: [cordon_node, taint_node] * 2,
    }
    return [
        *(delete_node, add_node, cordon_node, taint_node, make_node_unready),
        *(disturb_kubelet, disturb_kubelet, disturb_kubelet, cut_node_off),
        *(replace_pod, replace_pod, fail_pod, clear_finished_pods),
        *(delete_owner, delete_owner, delete_group, suspend_job, suspend_job, command_job),
        *(close_queue, replace_queue, replace_priority_class),
        *(upset for feature in features for upset in particular.get(feature, ())),
    ]


def _for_a_while(user, change, undo, undone=0.7):
    if entry := user.pick(Node):
        user.edit(entry, change)
        if user.rng.random() < undone:
            user.later(lambda: user.edit(entry, undo))


def _kubelet(state):
    return {"metadata": {"annotations": {KUBELET: state}}}


def _replace(user, entry, **changes):
    if entry:
        user.store.remove(entry)
        user.later(lambda: user.recreate(entry, **changes))


def _foreign_pod(user, **options):
    rng = user.rng
    needs = {"cpu": 3, "gpus": rng.choice([0, 1]), "run_for": rng.choice([40, 40, None])}
    return pod(f"other-{rng.getrandbits(24)}", schedulerName="other", **needs, **options)
