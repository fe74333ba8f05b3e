"""Random small clusters, workloads and configurations. A seed decides everything."""

from random import Random
from typing import NamedTuple

from tests.builders import (
    amounts,
    config,
    gang,
    job,
    manifest,
    node,
    plugin,
    pod,
    queue,
    task,
)

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
CARD_MEMORY, CARDS = "volcano.sh/gpu-memory", "volcano.sh/gpu-number"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
QUEUES = ("default", "a", "b")
APPS = ("red", "blue")
EVICTING = ("preempt", "reclaim", "gangpreempt", "gangreclaim")
SHARING = plugin(
    "deviceshare",
    {f"deviceshare.{kind}Enable": True for kind in ("GPUSharing", "GPUNumber", "VGPU")},
)
LAST_INPUT = 100


class World(NamedTuple):
    objects: list
    config: str


def random_nodes(rng, count, **options):
    return [
        node(
            f"n{number}",
            cpu=rng.choice([4, 6, 8]),
            gpus=rng.choice([2, 4, 4]),
            pods=rng.choice([3, 110, 110]),
            resources={CARDS: 2, CARD_MEMORY: 20},
            labels={ZONE: rng.choice("xy")} if rng.random() < 0.9 else {},
            taints=["special=yes"] if rng.random() < 0.1 else [],
            **options,
        )
        for number in range(1, count + 1)
    ]


def vgpu_node():
    cards = "".join(f"GPU-{index},3,10,NVIDIA-T4,true,hami-core:" for index in range(2))
    size = {"number": 6, "memory": 20, "cores": 200}
    return node(
        "virtual",
        cpu=4,
        gpus=2,
        labels={"nvidia.com/gpu.count": "4"},
        resources={f"volcano.sh/vgpu-{name}": n for name, n in size.items()},
        annotations={"volcano.sh/node-vgpu-register": cards},
    )


def random_needs(rng, rules=0.4):
    """Keywords for `template`. `rules` is the chance of more than plain resources."""
    needs = {"cpu": rng.choice([1, 1, 2, 3]), "gpus": rng.choice([0, 1, 1, 2])}
    needs["labels"] = {"app": rng.choice(APPS)}
    while rng.random() < rules:
        term = {
            "labelSelector": {"matchLabels": {"app": rng.choice(APPS)}},
            "topologyKey": rng.choice([HOST, ZONE]),
        }
        needs |= rng.choice(
            [
                {"host_port": 80},
                {"resources": {CARD_MEMORY: rng.choice([3, 4, 6])}},
                {"resources": {CARDS: 1}},
                {"nodeSelector": {ZONE: rng.choice("xy")}},
                {"tolerations": [{"key": "special", "operator": "Exists"}]},
                {"affinity": {"podAntiAffinity": {REQUIRED: [term]}}},
                {"affinity": {"podAffinity": {REQUIRED: [term]}}},
                {
                    "topologySpreadConstraints": [
                        term | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
                    ]
                },
            ]
        )
    return needs


def random_config(rng, *, evicting=False):
    actions = ["enqueue"] * (rng.random() < 0.8) + ["allocate", "backfill"]
    actions += rng.sample(EVICTING, rng.choice([int(evicting), 1, 1, 2]))
    first = [
        "priority",
        plugin("gang", enablePreemptable=rng.random() < 0.5),
        *("conformance", "pdb", "cdp"),
    ]
    second = ["overcommit"] * (rng.random() < 0.5)
    second += [plugin("drf", enablePreemptable=rng.random() < 0.3)] * (rng.random() < 0.7)
    second += [
        "predicates",
        SHARING,
        rng.choice(["proportion", "capacity"]),
        *rng.sample(["nodeorder", "binpack"], rng.randint(0, 2)),
    ]
    holds = rng.random() < 0.6
    return config(", ".join(actions), first, second, allocate={"holds": holds})


def random_queues(rng):
    def some(chance, most):
        if rng.random() < chance:
            return amounts(gpus=rng.randint(1, most), cpu=rng.choice([0, 2 * most]))
        return None

    made = []
    for name in QUEUES[1:]:
        spec = {"weight": rng.randint(1, 3), "reclaimable": rng.random() < 0.9}
        if capability := some(0.3, 6):
            spec["capability"] = capability
        elif deserved := some(0.8, 5):
            spec["deserved"] = deserved
            spec["guarantee"] = amounts(gpus=1) if rng.random() < 0.2 else None
        made.append(queue(name, **spec))
    return made


def random_job(rng, name, *, endless, rules):
    """A Volcano Job, whose evicted pods come back, or else a group of bare pods."""
    run_for = None if rng.random() < endless else rng.choice([10, 25, 40, 70])
    marks = rng.choice(
        [{}] * 8 + [{"volcano.sh/preemptable": "false"}, {"volcano.sh/cooldown-time": "20s"}]
    )

    def options():
        own = {"run_for": run_for, "terminationGracePeriodSeconds": rng.choice([0, 5, 30])}
        needs = random_needs(rng, rules)
        if rng.random() < 0.06:
            needs |= {"cpu": 0, "gpus": 0}
        if rng.random() < rules / 4:
            sizes = {
                "number": rng.choice([1, 1, 2]),
                "memory": 4,
                "cores": rng.choice([0, 40, 100]),
            }
            needs["resources"] = {f"volcano.sh/vgpu-{name}": n for name, n in sizes.items()}
        return needs | own | {"annotations": marks}

    pods = rng.choice([1, 1, 2, 3, 4])
    common = {
        "queue": rng.choice(QUEUES),
        "priority": rng.choice([1, 1, 2, 3]),
        "at": rng.choice([0, rng.randint(0, LAST_INPUT)]),
        "minimum": rng.choice([pods, pods, rng.randint(1, pods)]),
    }
    if rng.random() < 0.25:
        return gang(name, pods, **common, **options())
    tasks = [task("w", pods, minimum=common["minimum"], **options())]
    if pods == 4 and common["minimum"] % 2 == 0 and rng.random() < 0.5:
        tasks[0]["partitionPolicy"] = {
            "totalPartitions": 2,
            "partitionSize": 2,
            "minPartitions": common["minimum"] // 2,
        }
    if rng.random() < 0.3:
        tasks.append(task("m", 1, **options()))
        common["minimum"] += 1
    return job(
        name,
        *tasks,
        **common,
        limit=rng.choice([None, run_for, 15]),
        delete_at=rng.randint(common["at"] + 1, LAST_INPUT + 1) if rng.random() < 0.1 else None,
        annotations={"sla-waiting-time": "20s"} if rng.random() < 0.3 else None,
    )


def random_edits(rng):
    """Later versions of objects, as an operator might apply them at any time."""

    def at():
        return rng.randint(1, LAST_INPUT)

    edits = [
        node("n1", cpu=rng.choice([2, 8]), gpus=4, labels={ZONE: "y"}, at=at()),
        node("n2", cpu=8, gpus=2, resources={CARDS: 1, CARD_MEMORY: 10}, at=at()),
        node("n3", cpu=6, gpus=4, unschedulable=True, at=at()),
        queue("a", weight=4, capability=amounts(gpus=rng.randint(1, 8)), at=at()),
        queue("b", deserved=amounts(gpus=rng.randint(1, 6)), at=at()),
    ]
    return [each for each in edits if rng.random() < 0.15]


def random_world(seed, *, endless=None, evicting=False):
    """Nothing is submitted, changed or deleted after LAST_INPUT.

    An `evicting` world is crowded and has an action that evicts.
    """
    rng = Random(seed)
    endless = rng.choice([0, 0.5, 1]) if endless is None else endless
    rules = rng.choice([0, 0.3, 0.5])
    objects = [random_nodes(rng, rng.randint(1, 2 if evicting else 4)), random_queues(rng)]
    for index in range(rng.randint(7 if evicting else 3, 9)):
        objects.append(random_job(rng, f"j{index}", endless=endless, rules=rules))
    objects.append(vgpu_node() if rules else [])
    later = rng.randint(1, LAST_INPUT)
    budget = {"selector": {"matchLabels": {"app": "red"}}, "minAvailable": rng.randint(1, 2)}
    extras = [
        node("late", cpu=4, gpus=2, labels={ZONE: "x"}, at=later),
        node("brief", cpu=4, gpus=2, labels={ZONE: "y"}, delete_at=later),
        pod("foreign", node="n1", schedulerName="other", cpu=2, at=later, run_for=30),
        gang("kube-system/dns", 1, cpu=1, run_for=60),
        manifest("policy/v1", "PodDisruptionBudget", "budget", spec=budget),
    ]
    objects += [each for each in extras if rng.random() < 0.2]
    configuration = random_config(rng, evicting=evicting)
    if "capacity" in configuration and rng.random() < 0.4:
        configuration = configuration.replace(
            "name: capacity", "{name: capacity, enableHierarchy: true}"
        )
        size = amounts(gpus=10, cpu=24)
        objects.insert(
            0, queue("division", capability=size, deserved=size, guarantee=amounts(gpus=2))
        )
        for each in objects[2]:
            each["spec"]["parent"] = "division"
    else:
        objects += random_edits(rng)
    return World(objects, configuration)
