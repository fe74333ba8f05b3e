"""Random clusters: nodes, queues, HyperNodes, storage and quotas, as an operator sets them up."""

import json

from lahar.api import keys
from tests.builders import GPU, amounts, manifest, node, priority_class, queue
from tests.faults.features import Feature
from tests.scheduler.properties.worlds import CARD_MEMORY, CARDS, REQUIRED, ZONE
from tests.storage import bound, claim, csi_node, storage_class, volume

LEAVES = ("default", "a", "b")
PARENT = "division"
CLASSES = ("low", "normal", "high", "urgent")
RACK, MODEL = "example.com/rack", "nvidia.com/gpu.product"
LABELS = {ZONE: "xy", RACK: ("r1", "r2"), MODEL: ("old", "new"), keys.NODEGROUP: ("g1", "g2")}
VGPU_NUMBER, VGPU_MEMORY, VGPU_CORES = (
    f"volcano.sh/vgpu-{each}" for each in ("number", "memory", "cores")
)
VGPU_REGISTER = "volcano.sh/node-vgpu-register"
CARDS_A_NODE, CARD_SIZE = 2, 10
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def random_cluster(rng, features, *, contested):
    """A `contested` cluster is small, and its queue `a` has a tight capability."""
    count = rng.choice([1, 1, 2] if contested else [1, 2, 3])
    count += Feature.TOPOLOGY in features or Feature.NODE_GROUPS in features
    names = [f"n{number}" for number in range(1, count + 1)]
    objects = [priority_class(name, value) for value, name in enumerate(CLASSES, 1)]
    objects += [random_node(rng, features, name) for name in names]
    objects += _queues(rng, features, contested)
    if Feature.TOPOLOGY in features:
        objects += _hypernodes(rng)
    if Feature.VOLUMES in features:
        objects += _storage(rng, names)
    if Feature.QUOTA in features:
        objects.append(manifest("v1", "ResourceQuota", "quota", spec={"hard": random_quota(rng)}))
    if Feature.BUDGET in features:
        spec = {"selector": {"matchLabels": {"app": "red"}}, "minAvailable": rng.randint(1, 2)}
        objects.append(manifest("policy/v1", "PodDisruptionBudget", "budget", spec=spec))
    return objects


def random_node(rng, features, name):
    """Where it shares cards, `nvidia.com/gpu` mostly names those same cards."""
    labels = {key: rng.choice(values) for key, values in LABELS.items() if rng.random() < 0.9}
    if Feature.NODE_GROUPS not in features:
        labels.pop(keys.NODEGROUP, None)
    gpus, options = rng.choice([2, 4, 4, 4, 4]), {}
    if Feature.VGPU in features and (name == "n1" or rng.random() < 0.5):
        size = {VGPU_NUMBER: 3, VGPU_MEMORY: CARD_SIZE, VGPU_CORES: 100}
        options["resources"] = {key: CARDS_A_NODE * each for key, each in size.items()}
        options["annotations"] = {VGPU_REGISTER: vgpu_register(name)}
    elif Feature.CARDS in features:
        options["resources"] = {CARDS: CARDS_A_NODE, CARD_MEMORY: CARDS_A_NODE * CARD_SIZE}
    return node(
        name,
        cpu=rng.choice([4, 6, 8, 8]),
        gpus=CARDS_A_NODE if options and rng.random() < 0.7 else gpus,
        pods=rng.choice([3, 110, 110, 110]),
        labels=labels,
        taints=["special=yes"] if rng.random() < 0.07 else [],
        **options,
    )


def vgpu_register(name, broken=None):
    return "".join(
        f"GPU-{name}-{index},3,{CARD_SIZE},NVIDIA-T4,{str(index != broken).lower()},hami-core:"
        for index in range(CARDS_A_NODE)
    )


def random_quota(rng):
    limits = [{"pods": rng.randint(3, 8)}, {"requests.cpu": rng.randint(4, 12)}]
    return amounts(resources=rng.choice([*limits, {f"requests.{GPU}": rng.randint(2, 6)}]))


def random_affinity(rng):
    one, other = rng.sample(LABELS[keys.NODEGROUP], 2)
    return rng.choice(
        [
            {"nodeGroupAffinity": {REQUIRED: [one]}},
            {"nodeGroupAffinity": {REQUIRED: [one], _PREFERRED: [other]}},
            {
                "nodeGroupAffinity": {_PREFERRED: [one, other]},
                "nodeGroupAntiAffinity": {REQUIRED: [other]},
            },
            {
                "nodeGroupAffinity": {REQUIRED: [one]},
                "nodeGroupAntiAffinity": {_PREFERRED: [other]},
            },
        ]
    )


def random_model_limits(rng):
    limits = {MODEL: {rng.choice([*LABELS[MODEL], "*"]): {GPU: rng.randint(0, 3)}}}
    return {keys.CAPABILITY_BY_LABEL: json.dumps(limits)}


def random_members(rng, rack):
    """The nodes of a rack: by its label, by a pattern or by name."""
    selectors = [
        [{"labelMatch": {"matchLabels": {RACK: rack}}}],
        [{"labelMatch": {"matchLabels": {RACK: rack}}}],
        [{"regexMatch": {"pattern": "n[13]" if rack == "r1" else "n[24]"}}],
        [{"exactMatch": {"name": f"n{number}"}} for number in rng.sample(range(1, 5), 2)],
    ]
    return [{"type": "Node", "selector": each} for each in rng.choice(selectors)]


def _hypernodes(rng):
    def hypernode(name, tier, tier_name, members):
        spec = {"tier": tier, "tierName": tier_name, "members": members}
        return manifest("topology.volcano.sh/v1alpha1", "HyperNode", name, spec=spec)

    racks = [hypernode(each, 1, "rack", random_members(rng, each)) for each in LABELS[RACK]]
    below = [{"type": "HyperNode", "selector": {"exactMatch": {"name": n}}} for n in LABELS[RACK]]
    return racks + [hypernode("spine", 2, "spine", below)] * (rng.random() < 0.5)


def _queues(rng, features, contested):
    shares = {name: rng.randint(1, 3) for name in LEAVES[1:]}
    floors = {
        name: rng.randint(0, min(share, 2)) * (Feature.GUARANTEES in features)
        for name, share in shares.items()
    }
    ceiling = sum(shares.values()) + rng.randint(0, 2)
    specs = {name: {"weight": rng.randint(1, 3)} for name in ("default", *shares)}
    for name, share in shares.items():
        limits = amounts(gpus=max(rng.randint(share, ceiling), 2)) if rng.random() < 0.3 else {}
        if name == "a" and contested:
            limits |= amounts(cpu=rng.randint(5, 10))
        if Feature.VGPU in features and rng.random() < 0.5:
            limits[VGPU_MEMORY] = str(rng.choice([8, 12, 16]))
        specs[name] |= {
            "capability": limits,
            "deserved": amounts(gpus=share),
            "guarantee": amounts(gpus=floors[name]),
            "reclaimable": rng.random() < 0.9,
        }
    if Feature.TREE in features:
        for name in shares:
            specs[name]["parent"] = PARENT
        specs[PARENT] = {
            "capability": amounts(gpus=ceiling * (rng.random() < 0.7)),
            "deserved": amounts(gpus=sum(shares.values())),
            "guarantee": amounts(gpus=sum(floors.values())),
        }
    for spec in specs.values():
        if Feature.NODE_GROUPS in features and rng.random() < 0.8:
            spec["affinity"] = random_affinity(rng)
        if Feature.MODELS in features and rng.random() < 0.6:
            spec["annotations"] = random_model_limits(rng)
    return [queue(name, **spec) for name, spec in specs.items()]


def _storage(rng, nodes):
    return [
        storage_class("slow", takes="4s"),
        storage_class("zonal", takes="2s", zones=["x", "y"]),
        storage_class("local", provisioner=None),
        *(volume(f"disk-{each}", "local", near=("kubernetes.io/hostname", each)) for each in nodes),
        *bound("dataset", "ReadOnlyMany", near=(ZONE, rng.choice("xy"))),
        *bound("exclusive", "ReadWriteOncePod"),
        claim("checkpoints", rng.choice(["zonal", "local"])),
        *(csi_node(each, limit=rng.randint(1, 3)) for each in nodes if rng.random() < 0.4),
    ]
