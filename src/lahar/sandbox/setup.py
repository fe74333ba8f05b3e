"""Creates the CRDs, webhook configurations and nodes of a sandbox."""

import asyncio
from collections.abc import Iterable

from lahar.admission import review
from lahar.api.devices import DeviceClass, ResourceClaimTemplate, ResourceSlice
from lahar.api.keys import USER
from lahar.api.meta import Manifest, Object
from lahar.api.scheduling import PodGroup, Queue
from lahar.kube.client import Client
from lahar.web.server import Address

GPU_DRIVER = "gpu.nvidia.com"
_IN_FLIGHT = 16


async def install_crds(client: Client, crds: list[Manifest]) -> None:
    """Create or replace them, and wait until they are served."""
    for crd in crds:
        await client.apply(crd)
    async with asyncio.timeout(60):
        for spec in (crd["spec"] for crd in crds):
            version, kind = f"{spec['group']}/{spec['versions'][0]['name']}", spec["names"]["kind"]
            # Not `served`, which may remember an earlier CRD of the same name.
            while all(each.kind != kind for each in await client.resources(version)):
                await asyncio.sleep(0.05)


async def create_all(client: Client, manifests: Iterable[Manifest]) -> None:
    remaining = iter(manifests)

    async def work() -> None:
        for manifest in remaining:
            await client.create(manifest)

    await asyncio.gather(*(work() for _ in range(_IN_FLIGHT)))


_NEW_OR_ANOTHER_USER = {
    "name": "new-or-another-user",
    "expression": f"oldObject == null || object.metadata.?annotations[?'{USER}'] "
    f"!= oldObject.metadata.?annotations[?'{USER}']",
}


def webhook_configurations(name: str, address: Address) -> list[Manifest]:
    """Return the chart's webhook configurations, with a URL in place of a Service."""

    def hook(kind: type[Object], verb: str) -> Manifest:
        plural = kind.resource.plural
        group, version = kind.resource.api_version.split("/")
        operations = ["CREATE"] if (kind, verb) == (PodGroup, "validate") else ["CREATE", "UPDATE"]
        if kind is Queue:
            operations = [*operations, "DELETE"] if verb == "validate" else ["CREATE"]
        rule = {"apiGroups": [group], "apiVersions": [version], "resources": [plural]}
        return {
            "name": f"{verb}-{plural}.lahar.dev",
            "clientConfig": {"url": f"https://{address}/{plural}/{verb}"},
            "rules": [rule | {"operations": operations}],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "matchConditions": [_NEW_OR_ANOTHER_USER] if kind is PodGroup else [],
        }

    return [
        {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": f"{stage}WebhookConfiguration",
            "metadata": {"name": name},
            "webhooks": [hook(kind, verb) for kind in kinds],
        }
        for stage, verb, kinds in (
            ("Mutating", "mutate", review.MUTATED_KINDS),
            ("Validating", "validate", review.KINDS),
        )
    ]


def gpu_classes() -> list[Manifest]:
    """A class for the devices of `gpu_slice`, and a template `gpu` that asks for one of them."""
    selector = {"cel": {"expression": f"device.driver == '{GPU_DRIVER}'"}}
    spec = {"selectors": [selector], "extendedResourceName": "nvidia.com/gpu"}
    request = {"name": "gpu", "exactly": {"deviceClassName": GPU_DRIVER}}
    claim = {"spec": {"devices": {"requests": [request]}}}
    return [
        _manifest(DeviceClass, GPU_DRIVER, spec),
        _manifest(ResourceClaimTemplate, "gpu", claim),
    ]


def gpu_slice(index: int, gpus: int = 8) -> Manifest:
    """The cards of a node as a DRA driver publishes them, four to a PCIe root."""
    node = f"node-{index}"
    devices = [
        {
            "name": f"gpu-{card}",
            "attributes": {
                "type": {"string": "gpu"},
                "uuid": {"string": f"GPU-{index}-{card}"},
                "resource.kubernetes.io/pcieRoot": {"string": f"pci0000:{card // 4:02x}"},
            },
            "capacity": {"memory": {"value": "80Gi"}},
        }
        for card in range(gpus)
    ]
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": GPU_DRIVER, "nodeName": node, "pool": pool, "devices": devices}
    return _manifest(ResourceSlice, f"{node}-gpus", spec)


def _manifest(kind: type[Object], name: str, spec: Manifest) -> Manifest:
    head = {"apiVersion": kind.resource.api_version, "kind": kind.resource.kind}
    return head | {"metadata": {"name": name}, "spec": spec}


def gpu_node(index: int, gpus: int = 8) -> Manifest:
    """A ready node in one of three zones, whose cards can be asked for whole or by memory."""
    name = f"node-{index}"
    size = {"cpu": "64", "memory": "512Gi", "ephemeral-storage": "1Ti", "pods": "110"}
    if gpus:
        size |= {
            "nvidia.com/gpu": str(gpus),
            "volcano.sh/gpu-number": str(gpus),
            "volcano.sh/gpu-memory": str(gpus * 81920),
        }
    labels = {
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        "topology.kubernetes.io/zone": f"zone-{'abc'[index % 3]}",
    }
    ready = {"type": "Ready", "status": "True", "reason": "KubeletReady"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "status": {"capacity": size, "allocatable": size, "conditions": [ready]},
    }
