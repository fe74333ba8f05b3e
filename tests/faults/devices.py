"""Devices and claims: what there is of them, what goes wrong, and that none leaks or is shared."""

from collections import Counter

from lahar.api.core import Node
from lahar.api.devices import (
    DeviceClass,
    DeviceTaintRule,
    ResourceClaim,
    ResourceClaimTemplate,
    ResourceSlice,
    claim_names,
)
from lahar.api.pod import Pod
from lahar.api.scheduling import Queue
from lahar.api.writes import Bind, Patch
from lahar.scheduler.checker.devices import overused
from tests.devices import (
    DEVICES,
    attribute,
    claim_template,
    device,
    device_class,
    exactly,
    resource_claim,
    resource_slice,
    taint_rule,
    uses,
)
from tests.faults.clusters import LEAVES, PARENT
from tests.faults.promises import require

EXTENDED = "example.com/gpu"
PARTS, SHARED, FABRIC = (f"{name}.example.com" for name in ("mig", "vf", "fabric"))
COUNTS = {"one": 1, "two": 2}
"""The templates that ask for nothing but a number of devices."""
_LARGE = exactly(1, attribute("large"))
_TEMPLATES = [
    *(claim_template(name, exactly(count)) for name, count in COUNTS.items()),
    claim_template("large", _LARGE),
    claim_template("either", [_LARGE, exactly(2)]),
    claim_template("all", exactly("All")),
    claim_template("part", exactly(of=PARTS)),
    claim_template("share", exactly(of=SHARED, memory="16Gi")),
    claim_template("link", exactly(of=FABRIC)),
]


def with_devices(objects, rng):
    """The cluster's objects, with slices for its nodes and with claims and templates."""
    more = [
        device_class(extendedResourceName=EXTENDED),
        *map(device_class, (PARTS, SHARED, FABRIC)),
    ]
    more += [*_TEMPLATES, resource_claim("common"), resource_claim("pipe", exactly(of=FABRIC))]
    more.append(resource_slice(None, 3, driver=FABRIC, pool="fabric", allNodes=True))
    halves = {"whole": {"a": 1, "b": 1}, "left": {"a": 1}, "right": {"b": 1}}
    parts = [device(name, draws={"card": each}) for name, each in halves.items()]
    for each in _manifests(objects):
        name = each["metadata"]["name"]
        if each["kind"] == "Node":
            more += [
                resource_slice(name, _cards(rng)),
                resource_slice(
                    name,
                    parts[:: rng.choice([1, -1])],
                    driver=PARTS,
                    counters={"card": halves["whole"]},
                ),
                resource_slice(name, [device("vf", memory="40Gi", policy={})], driver=SHARED),
            ]
        elif each["kind"] == "Queue" and name in LEAVES and rng.random() < 0.3:
            nested = each["spec"].get("parent") == PARENT
            limit = each["spec"].setdefault(
                rng.choice(["capability", "deserved"][: 2 - nested]), {}
            )
            limit[DEVICES] = str(rng.randint(1, 4))
    return [*objects, *more]


def with_claims(manifests, rng):
    """Give the pod specs in these manifests claims, mostly the same ones."""
    names = [*COUNTS, "one", "one", *(each["metadata"]["name"] for each in _TEMPLATES)]

    def draw():
        named = rng.choice([[]] * 5 + [["common"], ["pipe"]])
        return uses(*rng.sample(names, rng.choice([0, 1, 1, 1]) if named else 1), claims=named)

    usual, extended = draw(), rng.random() < 0.15
    for spec in _pod_specs(manifests) if rng.random() < 0.85 else ():
        if extended:
            spec["containers"][0].setdefault("resources", {}).setdefault("limits", {})[EXTENDED] = (
                "1"
            )
        else:
            spec |= usual if rng.random() < 0.8 else draw()


def republish(user):
    if entry := user.pick(ResourceSlice, lambda each: each.spec.driver.startswith("gpu")):
        pool = {"generation": entry.obj.spec.pool.generation + 1}
        user.edit(entry, {"spec": {"devices": _cards(user.rng), "pool": pool}})


def replace_object(user):
    """A driver restarts, or someone deletes a class, a template or a claim and puts it back."""
    kind = user.rng.choice([ResourceSlice, DeviceClass, ResourceClaimTemplate, ResourceClaim])
    if entry := user.pick(kind):
        user.store.delete(entry)
        if not entry.obj.metadata.owner_references:
            user.later(lambda: user.recreate(entry))


def taint_devices(user):
    if entry := user.pick(Node):
        effect = user.rng.choice(["NoSchedule", "NoExecute"])
        rule = user.submit(taint_rule(f"t{user.rng.getrandbits(16)}", effect, pool=entry.obj.key))
        user.later(lambda: user.store.delete(rule))


def limit_devices(user):
    if entry := user.pick(Queue, lambda queue: queue.key in LEAVES):
        user.edit(entry, {"spec": {"capability": {DEVICES: user.rng.choice([None, "1", "3"])}}})


CHANGES = [republish, replace_object, replace_object, taint_devices, limit_devices]


def check_write(store, write):
    """For a write that the API server has accepted, which checks none of this itself."""
    claims = store.table(ResourceClaim)
    if type(write) is Patch and write.patch.get("status", {}).get("allocation"):
        own = claims[write.target.key]
        others = [r for entry in claims.values() if entry is not own for r in entry.obj.results]
        slices = [entry.obj for entry in store.table(ResourceSlice).values()]
        fault = next(overused(slices, own.obj.results, others), None)
        require(fault is None, f"by the claim {write.target.key}, {fault}")
    elif type(write) is Bind:
        pod = store.find(write.target).obj
        for name in claim_names(pod):
            entry = claims.get(f"{pod.metadata.namespace}/{name}")
            is_ready = entry and entry.obj.status.allocation and entry.obj.is_reserved_for(pod)
            require(is_ready, f"{pod.key} is bound without its claim {name}")


def check_no_device_leaks(store):
    """The cluster must be still."""
    pods = (entry.obj for entry in store.table(Pod).values())
    bound = {pod.metadata.uid for pod in pods if pod.spec.node_name and not pod.finished}
    for claim in (entry.obj for entry in store.table(ResourceClaim).values()):
        consumers = {each.uid for each in claim.status.reserved_for}
        in_use = consumers and consumers <= bound
        require(in_use or not claim.status.allocation, f"{claim.key} has devices for no pod")


def has_devices(record, entry, node, placed):
    """Whether the pod surely gets its devices, beside the `placed` pods. Only plain counts are
    tried, and only where no queue limits them."""
    wanted = [
        _count(each.pod) for each in (entry, *placed) if each is entry or placed[each] == node
    ]
    if not wanted[0] and wanted[0] is not None:
        return True
    queues = (record.all(Queue)[name] for name in record.queues_of(entry.group))
    names = {each.resource_claim_template_name for each in entry.pod.spec.resource_claims}
    if (
        None in wanted
        or any(DEVICES in queue.spec.capability for queue in queues)
        or any(f"default/{name}" not in record.all(ResourceClaimTemplate) for name in names)
        or record.all(DeviceTaintRule)
        or DEVICES.partition("/")[2] not in record.all(DeviceClass)
    ):
        return False
    taken = Counter(
        (r.driver, r.pool, r.device) for c in record.all(ResourceClaim).values() for r in c.results
    )
    specs = (each.spec for each in record.all(ResourceSlice).values())
    own = (spec for spec in specs if spec.node_name == node and spec.driver.startswith("gpu"))
    return sum(wanted) <= sum((s.driver, node, d.name) not in taken for s in own for d in s.devices)


def _count(pod):
    """How many devices it asks for; None if it asks for more than a number."""
    counts = [COUNTS.get(each.resource_claim_template_name) for each in pod.spec.resource_claims]
    resources = pod.spec.containers[0].resources
    return (
        None if None in counts else sum(counts) + bool(resources and EXTENDED in resources.limits)
    )


def _cards(rng):
    return [device(f"gpu-{n}", {"large": rng.random() < 0.4}) for n in range(rng.randint(1, 4))]


def _manifests(objects):
    for each in objects:
        yield from _manifests(each) if isinstance(each, list | tuple) else [each]


def _pod_specs(data):
    if isinstance(data, dict) and "containers" in data:
        yield data
    elif isinstance(data, dict | list):
        for each in data.values() if isinstance(data, dict) else data:
            yield from _pod_specs(each)
