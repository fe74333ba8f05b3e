"""The objects of the live benchmark, and a check of where its pods ended up."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from lahar.api.batch import Job
from lahar.api.devices import ResourceClaim
from lahar.api.keys import GROUP_NAME
from lahar.api.meta import Manifest, Object
from lahar.api.pod import Pod
from lahar.api.scheduling import PodGroup, Queue
from lahar.sandbox.setup import gpu_classes, gpu_node, gpu_slice

SCHEDULER_NAME = "default-scheduler"  # so that every contender gets the very same pods
PODS_PER_NODE = 64  # each asks for one of a node's CPUs
_HOST, _ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"


def nodes(count: int) -> Iterator[Manifest]:
    return map(gpu_node, range(count))


def queues() -> Iterator[Manifest]:
    """As any cluster has them that has run Lahar or Volcano before."""
    yield manifest(Queue, "root", {"weight": 1, "reclaimable": False})
    yield manifest(Queue, "default", {"weight": 1, "parent": "root"})


def gangs(
    pods: int, size: int, *, rules: bool = False, running_on: int = 0, prefix: str = "gang"
) -> Iterator[Manifest]:
    """PodGroups and their pods: pending, or else bound round robin to `running_on` nodes."""
    for first in range(0, pods, size):
        name, members = f"{prefix}-{first // size}", range(first, min(first + size, pods))
        group = manifest(PodGroup, name, {"minMember": len(members), "queue": "default"})
        yield group | ({"status": {"phase": "Running"}} if running_on else {})
        for index in members:
            spec = _pod_spec() | (_rules(name) if rules else {})
            if running_on:
                spec["nodeName"] = f"node-{index % running_on}"
            pod = manifest(Pod, f"{name}-{index}", spec)
            pod["metadata"] |= {"labels": {"gang": name}, "annotations": {GROUP_NAME: name}}
            yield pod


def with_devices(node_count: int, work: Iterable[Manifest], claims: str) -> Iterator[Manifest]:
    """Nodes with 8 devices each, and `work` with a claim for each pod: "named" or "template"."""
    device_class, template = gpu_classes()
    yield from (device_class, template)
    for index in range(node_count):
        yield from (gpu_node(index, gpus=0), gpu_slice(index))
    for each in work:
        if each["kind"] == "Pod":
            name = each["metadata"]["name"]
            source = {"resourceClaimTemplateName": "gpu"}
            if claims == "named":
                source = {"resourceClaimName": name}
                yield manifest(ResourceClaim, name, template["spec"]["spec"])
            each["spec"]["resourceClaims"] = [{"name": "gpu"} | source]
        yield each


def device_violations(claims: Iterable[Manifest], placed: dict[str, str]) -> Iterator[str]:
    """What is wrong with the allocations of the claims of these bound pods."""
    devices = set()
    for claim in claims:
        (result,) = claim["status"]["allocation"]["devices"]["results"]
        (consumer,) = claim["status"]["reservedFor"]
        if placed[consumer["name"]] != result["pool"]:
            yield f"{consumer['name']} has a device of another node"
        devices.add((result["pool"], result["device"]))
    if len(devices) < len(placed):
        yield f"{len(placed)} pods have only {len(devices)} devices"


def lone_pod(name: str) -> Manifest:
    return manifest(Pod, name, _pod_spec())


def jobs(count: int, pods: int) -> Iterator[Manifest]:
    task = {"name": "worker", "replicas": pods, "template": {"spec": _pod_spec()}}
    spec = {"schedulerName": SCHEDULER_NAME, "minAvailable": pods, "tasks": [task]}
    return (manifest(Job, f"job-{index}", spec) for index in range(count))


def violations(placed: dict[str, str], node_count: int, *, rules: bool) -> Iterator[str]:
    """What is wrong with these placements, given as each pod's node by its name."""
    zones = {
        node["metadata"]["name"]: node["metadata"]["labels"][_ZONE] for node in nodes(node_count)
    }
    for node, count in Counter(placed.values()).items():
        if node not in zones:
            yield f"there is no {node}"
        if count > PODS_PER_NODE:
            yield f"{node} has {count} pods, and CPUs for {PODS_PER_NODE}"
    hosts = defaultdict(list)
    for pod, node in placed.items() if rules else ():
        hosts[pod.rpartition("-")[0]].append(node)
    every_zone = set(zones.values())
    for gang, used in hosts.items():
        if len(set(used)) < len(used):
            yield f"two pods of {gang} share a node"
        tally = Counter(map(zones.get, used))
        if max(tally.values()) - min(tally[zone] for zone in every_zone) > 1:
            yield f"{gang} is not spread over the zones: {dict(tally)}"


def manifest(kind: type[Object], name: str, spec: Manifest) -> Manifest:
    resource = kind.resource
    header = {"apiVersion": resource.api_version, "kind": resource.kind}
    return header | {"metadata": {"name": name}, "spec": spec}


def _pod_spec() -> Manifest:
    resources = {"requests": {"cpu": "1", "memory": "1Gi"}}
    return {
        "schedulerName": SCHEDULER_NAME,
        "restartPolicy": "Never",
        "containers": [{"name": "main", "image": "work", "resources": resources}],
    }


def _rules(gang: str) -> Manifest:
    peers = {"labelSelector": {"matchLabels": {"gang": gang}}}
    apart = {"requiredDuringSchedulingIgnoredDuringExecution": [peers | {"topologyKey": _HOST}]}
    spread = peers | {"topologyKey": _ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    return {"affinity": {"podAntiAffinity": apart}, "topologySpreadConstraints": [spread]}
