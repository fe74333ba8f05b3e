"""Edits of the fields that can be changed on an object that exists."""

import json

from lahar.api import keys
from lahar.api.batch import Job
from lahar.api.core import (
    BatchJob,
    Deployment,
    Node,
    PodDisruptionBudget,
    PriorityClass,
    ResourceQuota,
    StatefulSet,
)
from lahar.api.cron import CronJob
from lahar.api.pod import Pod
from lahar.api.scheduling import HyperNode, PodGroup, Queue
from lahar.api.storage import CSINode
from lahar.sim.apiserver.patches import merged
from tests.builders import GPU, amounts
from tests.faults import clusters
from tests.faults.clusters import CLASSES, LABELS, LEAVES, PARENT
from tests.faults.features import Feature
from tests.faults.workloads import MIN_MEMBER, TOPOLOGIES
from tests.scheduler.properties.worlds import APPS, CARDS
from tests.storage import DRIVER


def edit_job(user):
    if entry := user.pick(Job):
        rng, tasks = user.rng, list(entry.manifest["spec"]["tasks"])
        replicas = rng.choice([tasks[0]["replicas"], rng.randint(1, 4)])
        tasks[0] = tasks[0] | {"replicas": replicas, "minAvailable": rng.randint(1, replicas)}
        minimum = sum(task["minAvailable"] for task in tasks)
        _one_of(
            user,
            entry,
            *_spec(priorityClassName=rng.choice(CLASSES), minAvailable=rng.randint(1, 3)),
            *[{"spec": {"tasks": tasks, "minAvailable": minimum}}] * 2,
            *_marks(rng),
        )


def edit_group(user):
    """Not an automatic group, which is its pods' to describe."""
    if entry := user.pick(PodGroup, lambda group: not group.metadata.name.startswith("podgroup-")):
        rng = user.rng
        edits = _spec(
            minMember=rng.randint(1, 4), queue=rng.choice(LEAVES), priorityClassName=_class(rng)
        )
        if not entry.obj.metadata.owner_references:
            policy = {"name": "app", "matchLabelKeys": ["app"], "subGroupSize": rng.randint(1, 2)}
            edits += _spec(
                minResources=amounts(cpu=rng.randint(1, 6)),
                minTaskMember=rng.choice([None, {"w": 1}]),
                subGroupPolicy=[policy],
            )
        if Feature.TOPOLOGY in user.features:
            edits += _spec(networkTopology=_replacing(rng.choice(TOPOLOGIES))) * 2
        _one_of(user, entry, *edits, *_marks(rng))


def edit_pod(user):
    if entry := user.pick(Pod, lambda pod: not pod.finished):
        rng, spec = user.rng, entry.manifest["spec"]
        edits = [{"metadata": {"labels": {"app": rng.choice(APPS)}}}, *_marks(rng)[:4]]
        edits += _spec(
            tolerations=[*spec.get("tolerations", ()), {"operator": "Exists"}],
            activeDeadlineSeconds=min(
                rng.choice([20, 200]), spec.get("activeDeadlineSeconds", 200)
            ),
        )
        if keys.POD_QUEUE in entry.obj.metadata.annotations and not entry.obj.metadata.controller:
            edits += [{"metadata": {"annotations": {keys.POD_QUEUE: rng.choice(LEAVES)}}}] * 2
        if entry.obj.spec.node_name and "cpu" in _limits(spec):
            edits += _spec(containers=_resized(spec, cpu=rng.randint(1, 3)))
        _one_of(user, entry, *edits)


def ungate_pods(user):
    for entry in user.all(Pod, lambda pod: pod.spec.scheduling_gates):
        user.edit(entry, {"spec": {"schedulingGates": None}})


def edit_queue(user):
    if entry := user.pick(Queue, lambda queue: queue.key in (*LEAVES, PARENT)):
        rng, features = user.rng, user.features
        edits = _spec(
            weight=rng.randint(1, 5),
            reclaimable=not entry.obj.spec.reclaimable,
            priority=rng.randint(0, 2),
            capability=rng.choice([None, amounts(gpus=rng.randint(2, 6)), amounts(cpu=4)]),
            deserved=amounts(gpus=rng.randint(1, 4)),
            dequeueStrategy=rng.choice(["fifo", "traverse"]),
        )
        if Feature.GUARANTEES in features:
            edits += _spec(guarantee={"resource": amounts(gpus=rng.randint(0, 2)) or None}) * 3
        if Feature.TREE in features:
            edits += _spec(parent=rng.choice([PARENT, "root", "default"])) * 3
        if Feature.NODE_GROUPS in features:
            cleared = dict.fromkeys(["nodeGroupAffinity", "nodeGroupAntiAffinity"])
            limits = json.dumps({rng.choice(LABELS[keys.NODEGROUP]): {"cpu": rng.randint(2, 5)}})
            edits += _spec(affinity=cleared | clusters.random_affinity(rng)) * 3
            edits.append({"metadata": {"annotations": {keys.NODEGROUP_LIMITS: limits}}})
        if Feature.MODELS in features:
            edits += [{"metadata": {"annotations": clusters.random_model_limits(rng)}}] * 3
        _one_of(user, entry, *edits)


def edit_node(user):
    if entry := user.pick(Node):
        rng, node = user.rng, entry.obj
        size = rng.choice([{GPU: str(rng.choice([0, 1, 3, 6]))}, {"cpu": str(rng.randint(2, 9))}])
        edits = [{"status": {"allocatable": size, "capacity": size}}] * 2
        for key, values in LABELS.items():
            if key in node.metadata.labels:
                edits.append({"metadata": {"labels": {key: rng.choice(values)}}})
        broken, marks = rng.choice([None, 0, 1]), {}
        if clusters.VGPU_REGISTER in node.metadata.annotations:
            marks[clusters.VGPU_REGISTER] = clusters.vgpu_register(node.key, broken)
        elif CARDS in node.status.allocatable:
            marks["volcano.sh/gpu-unhealthy-ids"] = None if broken is None else str(broken)
        _one_of(user, entry, *edits, *[{"metadata": {"annotations": marks}}] * 2 * bool(marks))


def edit_hypernode(user):
    if entry := user.pick(HyperNode):
        rng = user.rng
        members = _spec(members=clusters.random_members(rng, rng.choice(LABELS[clusters.RACK])))
        # Tiers that share a name would be ambiguous.
        tier, name = rng.choice([(1, "rack"), (2, "spine"), (3, "core")])
        _one_of(user, entry, *members * 2, {"spec": {"tier": tier, "tierName": name}})


def edit_quota(user):
    if entry := user.pick(ResourceQuota):
        hard = dict.fromkeys(entry.obj.spec.hard) | clusters.random_quota(user.rng)
        user.edit(entry, {"spec": {"hard": hard}})


def edit_budget(user):
    if entry := user.pick(PodDisruptionBudget):
        selector = {"matchLabels": {"app": user.rng.choice(APPS)}}
        _one_of(user, entry, *_spec(minAvailable=user.rng.randint(0, 3), selector=selector))


def edit_attach_limit(user):
    if entry := user.pick(CSINode):
        driver = {"name": DRIVER, "allocatable": {"count": user.rng.randint(1, 4)}}
        user.edit(entry, {"spec": {"drivers": [driver]}})


def edit_default_priority(user):
    if entry := user.pick(PriorityClass):
        user.edit(entry, {"globalDefault": not entry.obj.global_default})


def edit_service(user):
    if entry := user.pick((Deployment, StatefulSet)):
        rng, spec = user.rng, entry.manifest["spec"]["template"]["spec"]
        templates = [
            {"spec": {"containers": _resized(spec, cpu=rng.choice([1, 2, 40]))}},
            {"spec": {"priorityClassName": rng.choice(CLASSES)}},
            {"metadata": {"annotations": {keys.POD_QUEUE: rng.choice(LEAVES)}}},
        ]
        edits = [{"spec": {"template": each}} for each in templates]
        _one_of(user, entry, *edits, *_spec(replicas=rng.randint(0, 4)), _gang_size(rng))


def edit_batch_job(user):
    if entry := user.pick(BatchJob):
        rng = user.rng
        suspend = _spec(suspend=not entry.manifest["spec"].get("suspend"))
        limits = _spec(parallelism=rng.randint(0, 3), activeDeadlineSeconds=20)
        _one_of(user, entry, *suspend * 3, *limits, _gang_size(rng))
        if rng.random() < 0.5:
            user.later(lambda: user.edit(entry, {"spec": {"suspend": False}}))


def edit_cron_job(user):
    if entry := user.pick(CronJob):
        rng = user.rng
        edits = _spec(
            suspend=not entry.obj.spec.suspend,
            schedule=rng.choice(["*/2 * * * *", "@every 70s"]),
            concurrencyPolicy=rng.choice(["Allow", "Forbid", "Replace"]),
            startingDeadlineSeconds=10,
            successfulJobsHistoryLimit=0,
            jobTemplate={"spec": {"queue": rng.choice(LEAVES)}},
        )
        _one_of(user, entry, *edits)


def edits_for(features):
    """Each is listed as often as it should be drawn."""
    particular = {
        Feature.TOPOLOGY: [edit_hypernode] * 3,
        Feature.QUOTA: [edit_quota] * 3,
        Feature.BUDGET: [edit_budget] * 2,
        Feature.VOLUMES: [edit_attach_limit],
        Feature.OWNERS: [edit_service] * 6 + [edit_batch_job] * 4,
    }
    return [
        *[edit_job, edit_group, edit_pod, edit_queue, edit_node] * 3,
        *(ungate_pods, edit_default_priority),
        *(edit for feature in features for edit in particular.get(feature, ())),
    ]


def _one_of(user, entry, *patches):
    user.edit(entry, user.rng.choice(patches))


def _spec(**fields):
    """A patch for each field."""
    return [{"spec": {field: value}} for field, value in fields.items()]


def _marks(rng):
    marks = {
        keys.PREEMPTABLE: rng.choice(["true", "false"]),
        keys.TIME_LIMIT: rng.choice([None, "10s", "1h"]),
        keys.COOLDOWN_TIME: rng.choice([None, "30s"]),
        "sla-waiting-time": rng.choice([None, "5s"]),
    }
    labelled = {"metadata": {"labels": {keys.PREEMPTABLE: marks[keys.PREEMPTABLE]}}}
    return [
        labelled,
        *({"metadata": {"annotations": {key: value}}} for key, value in marks.items()),
    ]


def _class(rng):
    return rng.choice([*CLASSES, None])


def _gang_size(rng):
    return {"metadata": {"annotations": {MIN_MEMBER: str(rng.randint(1, 3))}}}


def _replacing(topology):
    return {"highestTierAllowed": None, "highestTierName": None} | topology


def _limits(spec):
    return spec["containers"][0].get("resources", {}).get("limits", {})


def _resized(spec, **size):
    wanted = dict.fromkeys(("limits", "requests"), amounts(**size))
    return [merged(spec["containers"][0], {"resources": wanted})]
