"""Builders of storage manifests."""

from tests.builders import manifest

ZONE = "topology.kubernetes.io/zone"
HOST = "kubernetes.io/hostname"
DRIVER = "disk.example.com"
_STORAGE = "storage.k8s.io/v1"


def storage_class(name, *, late=True, provisioner=DRIVER, zones=None, takes=None, **rest):
    """With `provisioner=None` it has only the volumes that exist."""
    return manifest(
        _STORAGE,
        "StorageClass",
        name,
        annotations=rest.pop("annotations", takes and {"lahar.dev/provision-time": takes}),
        provisioner=provisioner or "kubernetes.io/no-provisioner",
        volumeBindingMode="WaitForFirstConsumer" if late else "Immediate",
        allowedTopologies=zones and [{"matchLabelExpressions": [{"key": ZONE, "values": zones}]}],
        **rest,
    )


def claim_spec(storage_class="", size="10Gi", mode="ReadWriteOnce", **spec):
    asked = {"accessModes": [mode], "resources": {"requests": {"storage": size}}}
    return asked | {"storageClassName": storage_class} | spec


def claim(name, *spec, at=None, annotations=None, **fields):
    body = claim_spec(*spec, **fields)
    return manifest("v1", "PersistentVolumeClaim", name, at=at, annotations=annotations, spec=body)


def volume(name, storage_class="", size="10Gi", mode="ReadWriteOnce", *, near=None, **rest):
    """`near` is a label that the nodes within reach have: (key, value, ...)."""
    meta = {key: rest.pop(key, None) for key in ("labels", "at")}
    spec = {
        "storageClassName": storage_class,
        "capacity": {"storage": size},
        "accessModes": [mode],
        "csi": {"driver": DRIVER, "volumeHandle": name},
    }
    if near:
        term = {"matchExpressions": [{"key": near[0], "operator": "In", "values": [*near[1:]]}]}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    spec = {key: value for key, value in (spec | rest).items() if value is not None}
    return manifest("v1", "PersistentVolume", name, spec=spec, **meta)


def bound(name, mode="ReadWriteOnce", namespace="default", **options):
    """A claim and its volume, both called `name`."""
    owner = {"namespace": namespace, "name": name}
    done = {"pv.kubernetes.io/bind-completed": "yes"}
    return [
        volume(name, mode=mode, claimRef=owner, **options),
        claim(f"{namespace}/{name}", mode=mode, annotations=done, volumeName=name),
    ]


def csi_node(name, *, limit=None, keys=None, driver=DRIVER):
    entry = {"name": driver, "nodeID": name, "topologyKeys": keys or []}
    if limit is not None:
        entry["allocatable"] = {"count": limit}
    return manifest(_STORAGE, "CSINode", name, spec={"drivers": [entry]})


def capacity_driver(name=DRIVER):
    return manifest(_STORAGE, "CSIDriver", name, spec={"storageCapacity": True})


def capacity(name, storage_class, size, labels, **rest):
    fields = {"storageClassName": storage_class, "nodeTopology": {"matchLabels": labels}}
    return manifest(_STORAGE, "CSIStorageCapacity", name, capacity=size, **fields, **rest)


def mounts(*claims):
    """A pod's `volumes`."""
    return [
        {"name": f"v{number}", "persistentVolumeClaim": {"claimName": name}}
        for number, name in enumerate(claims)
    ]


def ephemeral(*spec, name="scratch", **fields):
    template = {"spec": claim_spec(*spec, **fields)}
    return [{"name": name, "ephemeral": {"volumeClaimTemplate": template}}]
