"""Random work: Volcano Jobs and CronJobs, operators' PodGroups, and Kubernetes' own workloads."""

from typing import NamedTuple

from lahar.api import keys
from lahar.api.quantity import add, format_resources, parse_resources
from tests.builders import amounts, gang, job, manifest, pod, task, workload
from tests.faults.clusters import CLASSES, LEAVES, VGPU_CORES, VGPU_MEMORY, VGPU_NUMBER
from tests.faults.features import Feature
from tests.scheduler.properties.worlds import APPS, CARD_MEMORY, CARDS, HOST, REQUIRED, ZONE
from tests.storage import claim_spec, ephemeral, mounts

LAST_INPUT = 100
MIN_MEMBER = "scheduling.volcano.sh/group-min-member"
TOPOLOGIES = (
    {"mode": "hard", "highestTierAllowed": 1},
    {"mode": "hard", "highestTierName": "rack"},
    {"mode": "hard", "highestTierAllowed": 2},
    {"mode": "soft"},
)


class Submission(NamedTuple):
    at: int
    manifests: list


class _Wish(NamedTuple):
    """What a user asks for, whatever the kind of workload."""

    name: str
    queue: str
    priority: str
    pods: int
    minimum: int
    run_for: int | None


def random_workloads(rng, features, endless, *, contested):
    """`endless` is the chance that work has no end. If `contested`, later work is more urgent."""
    crowded = rng.random() < (0.6 if contested else 0.2)
    makers = [_volcano_job] * 6 + [_pod_group] * 2 + [_lone_pod]
    makers += [_owner] * 9 * (Feature.OWNERS in features)
    submissions = []
    for index in range(rng.randint(3, 4)):
        fills = contested and index == 0
        pods = rng.choice([3, 4] if fills else [1, 1, 2] if contested else [1, 2, 2, 3, 4, 4])
        wish = _Wish(
            f"j{index}",
            "a" if crowded else rng.choice(LEAVES),
            CLASSES[index - rng.randint(0, index > 0)] if contested else rng.choice(CLASSES[:2]),
            pods,
            rng.choice([pods, pods, rng.randint(1, pods)]),
            None if rng.random() < endless else 70 if fills else rng.choice([10, 25, 40, 70]),
        )
        make = _cron_job if index == 2 and Feature.CRON in features else rng.choice(makers)
        at = 6 * index if contested else rng.choice([0, rng.randint(0, LAST_INPUT)])
        submissions.append(Submission(at, make(rng, features, wish)))
    return submissions


def _volcano_job(rng, features, wish):
    def options():
        return _pod_options(rng, features, wish)

    tasks, spec = [task("w", wish.pods, minimum=wish.minimum, **options())], {}
    if wish.pods == 4 and wish.minimum % 2 == 0 and rng.random() < 0.5:
        policy = {"totalPartitions": 2, "partitionSize": 2, "minPartitions": wish.minimum // 2}
        if Feature.TOPOLOGY in features:
            policy["networkTopology"] = rng.choice(TOPOLOGIES)
        tasks[0]["partitionPolicy"] = policy
    depends = Feature.DEPENDS_ON in features and rng.random() < 0.7
    if depends or rng.random() < 0.25:
        tasks.append(task("m", 1, **options()))
    if depends:
        later, earlier = rng.sample(tasks, 2)
        later["dependsOn"] = {"name": [earlier["name"]]}
    if rng.random() < 0.4:
        event = rng.choice(["PodEvicted", "PodEvicted", "PodFailed"])
        action = rng.choice(["RestartJob", "RestartJob", "RestartTask", "RestartPod"])
        spec["policies"] = [{"event": event, "action": action}]
    spec["maxRetry"] = rng.choice([1, 2, 3])
    if Feature.TOPOLOGY in features and rng.random() < 0.7:
        spec["networkTopology"] = rng.choice(TOPOLOGIES)
    if Feature.VOLUMES in features and rng.random() < 0.3:
        shared = claim_spec("slow", mode="ReadWriteMany")
        spec["volumes"] = [{"mountPath": "/data", "volumeClaim": shared}]
    made = job(
        wish.name,
        *tasks,
        queue=wish.queue,
        priority=wish.priority,
        limit=rng.choice([None, wish.run_for, 15]),
        annotations={"sla-waiting-time": "20s"} if rng.random() < 0.3 else None,
        spec=spec,
    )
    return [made]


def _cron_job(rng, features, wish):
    wish = wish._replace(pods=min(wish.pods, 2), minimum=1, run_for=rng.choice([25, 70]))
    spec = {
        "schedule": "* * * * *",
        "concurrencyPolicy": rng.choice(["Allow", "Forbid", "Replace"]),
        "successfulJobsHistoryLimit": rng.choice([0, 3]),
        "jobTemplate": {"spec": _volcano_job(rng, features, wish)[0]["spec"]},
    }
    return [manifest("batch.volcano.sh/v1alpha1", "CronJob", wish.name, spec=spec)]


def _pod_group(rng, features, wish):
    """As an operator such as Kubeflow's makes it, with what its minimum needs declared."""
    options = _pod_options(rng, features, wish)
    if rng.random() < 0.1:
        options["schedulingGates"] = [{"name": "example.com/gate"}]
    common = {"minimum": wish.minimum, "queue": wish.queue, "priority": wish.priority}
    group, *pods = gang(wish.name, wish.pods, **common, **options)
    if rng.random() < 0.7:
        declared = {}
        each = parse_resources(amounts(cpu=options["cpu"], gpus=options["gpus"]))
        add(declared, each, wish.minimum)
        group["spec"]["minResources"] = format_resources(declared)
    if Feature.TOPOLOGY in features and rng.random() < 0.7:
        group["spec"]["networkTopology"] = rng.choice(TOPOLOGIES)
    return [group, *pods]


def _lone_pod(rng, features, wish):
    options = _pod_options(rng, features, wish)
    return [pod(wish.name, queue=wish.queue, priority=wish.priority, **options)]


def _owner(rng, features, wish):
    kind = rng.choice(["Deployment", "StatefulSet", "Job"])
    wish = wish._replace(run_for=(wish.run_for or 70) if kind == "Job" else None)
    options = _pod_options(rng, features, wish)
    labels, marks = options.pop("labels"), options.pop("annotations")
    spec = {
        "Deployment": {"replicas": wish.pods},
        "StatefulSet": {"replicas": wish.pods, "podManagementPolicy": "Parallel"},
        "Job": {"parallelism": wish.pods, "completions": wish.pods},
    }[kind]
    made = workload(
        kind,
        wish.name,
        spec=spec,
        annotations={MIN_MEMBER: str(wish.minimum)} if rng.random() < 0.5 else None,
        priorityClassName=wish.priority,
        **options,
    )
    meta = made["spec"]["template"]["metadata"]
    meta["annotations"] = meta.get("annotations", {}) | marks | {keys.POD_QUEUE: wish.queue}
    meta["labels"] = labels | {"owner": wish.name}
    if "selector" in made["spec"]:
        made["spec"]["selector"] = {"matchLabels": {"owner": wish.name}}
    return [made]


def _pod_options(rng, features, wish):
    """Keywords for `template`."""
    marks = [{}] * 8 + [{keys.PREEMPTABLE: "false"}, {keys.COOLDOWN_TIME: "20s"}]
    options = {
        "cpu": rng.choice([1, 1, 1, 2] if wish.pods > 2 else [1, 2, 2, 3]),
        "gpus": rng.choice([0, 1, 1, 1] if wish.pods > 2 else [0, 1, 1, 2, 2]),
        "run_for": wish.run_for,
        "labels": {"app": rng.choice(APPS)},
        "annotations": rng.choice(marks),
        "terminationGracePeriodSeconds": rng.choice([0, 5, 30]),
    }
    if rng.random() < 0.2:  # it shuts down cleanly, which is no success
        options["annotations"] = options["annotations"] | {"lahar.dev/exit-code-on-term": "0"}
    if rng.random() < 0.05:
        options |= {"cpu": 0, "gpus": 0}
    if rng.random() < 0.1:
        options["tolerations"] = [rng.choice([{"key": "special"}, {}]) | {"operator": "Exists"}]
    for feature, draw in _NEEDS.items():
        if feature in features and rng.random() < 0.55:
            options |= draw(rng)
    return options


def _rule(rng):
    term = {
        "labelSelector": {"matchLabels": {"app": rng.choice(APPS)}},
        "topologyKey": rng.choice([HOST, ZONE]),
    }
    spread = term | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    return rng.choice(
        [
            {"host_port": 80},
            {"nodeSelector": {ZONE: rng.choice("xy")}},
            {"affinity": {"podAntiAffinity": {REQUIRED: [term]}}},
            {"affinity": {"podAffinity": {REQUIRED: [term]}}},
            {"topologySpreadConstraints": [spread]},
        ]
    )


def _share_of_a_card(rng):
    if rng.random() < 0.25:
        return {"gpus": 0, "resources": {CARDS: 1}}
    options = {"gpus": 0, "resources": {CARD_MEMORY: rng.choice([3, 4, 6])}}
    if rng.random() < 0.25:
        limits = {"limits": {CARD_MEMORY: "3"}}
        sidecar = {"name": "side", "image": "work", "restartPolicy": "Always", "resources": limits}
        options["initContainers"] = [sidecar]
    return options


def _virtual_gpu(rng):
    memory = rng.choice([{VGPU_MEMORY: 4}, {VGPU_MEMORY: 4}, {f"{VGPU_MEMORY}-percentage": 50}, {}])
    count = {VGPU_NUMBER: rng.choice([1, 1, 2]), VGPU_CORES: rng.choice([0, 0, 40, 100])}
    return {"gpus": 0, "resources": count | memory}


def _volume(rng):
    named = [mounts(each) for each in ("dataset", "exclusive", "checkpoints")]
    return {"volumes": rng.choice([*named, ephemeral("slow"), ephemeral("zonal")])}


_NEEDS = {
    Feature.RULES: _rule,
    Feature.CARDS: _share_of_a_card,
    Feature.VGPU: _virtual_gpu,
    Feature.VOLUMES: _volume,
}
