"""Volumes, claims and the kinds that limit where they attach."""

from collections.abc import Iterable

from msgspec import field
from msgspec.structs import replace

from lahar.api.meta import Manifest, Model, Object, ObjectMeta, Resource, key_of, seconds
from lahar.api.quantity import Quantity, amount
from lahar.api.selectors import LabelSelector, NodeSelector, matches

SELECTED_NODE = "volume.kubernetes.io/selected-node"
BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"

_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"
_DEFAULT_CLASS = (
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
)
_VERSION = "storage.k8s.io/v1"


class ClaimResources(Model, frozen=True):
    requests: dict[str, Quantity] = {}


class ClaimSpec(Model, frozen=True):
    volume_name: str = ""
    storage_class_name: str | None = None
    """None asks for the default class, and the empty string for no class."""
    access_modes: tuple[str, ...] = ()
    resources: ClaimResources = ClaimResources()
    selector: LabelSelector | None = None
    volume_mode: str = "Filesystem"
    volume_attributes_class_name: str = ""


class ClaimTemplate(Model, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: ClaimSpec = ClaimSpec()


class EphemeralVolume(Model, frozen=True):
    volume_claim_template: ClaimTemplate = ClaimTemplate()


class StorageStatus(Model, frozen=True):
    phase: str = ""


class PersistentVolumeClaim(Object, frozen=True):
    resource = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
    spec: ClaimSpec = ClaimSpec()
    status: StorageStatus = StorageStatus()

    @property
    def class_name(self) -> str:
        return self.metadata.annotations.get(_OLD_CLASS, self.spec.storage_class_name or "")

    @property
    def size(self) -> int:
        return amount("storage", self.spec.resources.requests.get("storage", 0))

    @property
    def bound(self) -> bool:
        completed = BIND_COMPLETED in self.metadata.annotations or self.status.phase == "Bound"
        return completed and bool(self.spec.volume_name)

    @property
    def selected_node(self) -> str:
        return self.metadata.annotations.get(SELECTED_NODE, "")

    @property
    def reference(self) -> Manifest:
        """The `claimRef` to put in a volume that is bound to this claim."""
        meta = self.metadata
        kind = {"apiVersion": "v1", "kind": "PersistentVolumeClaim"}
        return kind | {"namespace": meta.namespace, "name": meta.name, "uid": meta.uid}


class ClaimReference(Model, frozen=True):
    namespace: str = ""
    name: str = ""
    uid: str = ""

    @property
    def key(self) -> str:
        return key_of(self.namespace, self.name)


class CSISource(Model, frozen=True):
    driver: str = ""
    volume_handle: str = ""


class BuiltInDisk(Model, frozen=True):
    """An in-tree cloud disk. Each cloud keeps the disk's id in a different field."""

    volume_id: str = field(default="", name="volumeID")
    disk_uri: str = field(default="", name="diskURI")
    pd_name: str = ""


class VolumeAffinity(Model, frozen=True):
    required: NodeSelector | None = None


class VolumeSpec(Model, frozen=True):
    capacity: dict[str, Quantity] = {}
    storage_class_name: str = ""
    access_modes: tuple[str, ...] = ()
    volume_mode: str = "Filesystem"
    volume_attributes_class_name: str = ""
    claim_ref: ClaimReference | None = None
    node_affinity: VolumeAffinity = VolumeAffinity()
    reclaim_policy: str = field(default="Retain", name="persistentVolumeReclaimPolicy")
    csi: CSISource | None = None
    aws_elastic_block_store: BuiltInDisk | None = None
    azure_disk: BuiltInDisk | None = None
    cinder: BuiltInDisk | None = None
    gce_persistent_disk: BuiltInDisk | None = None


class PersistentVolume(Object, frozen=True):
    resource = Resource("v1", "PersistentVolume", "persistentvolumes", namespaced=False)
    spec: VolumeSpec = VolumeSpec()
    status: StorageStatus = StorageStatus()

    @property
    def class_name(self) -> str:
        return self.metadata.annotations.get(_OLD_CLASS, self.spec.storage_class_name)

    @property
    def size(self) -> int:
        return amount("storage", self.spec.capacity.get("storage", 0))

    @property
    def available(self) -> bool:
        """Whether any claim may bind to it. Only a hand-written manifest has no phase."""
        spare = self.spec.claim_ref is None and self.metadata.deletion_timestamp is None
        return spare and self.status.phase in ("Available", "")

    def is_for(self, claim: PersistentVolumeClaim) -> bool:
        """Return True if its `claimRef` names `claim`."""
        named = self.spec.claim_ref
        return (
            named is not None and named.key == claim.key and named.uid in ("", claim.metadata.uid)
        )

    def holds(self, claim: PersistentVolumeClaim) -> bool:
        """Return True if its size, mode and attributes class fit, as even a pre-bound one must."""
        return (
            self.size >= claim.size
            and self.spec.volume_mode == claim.spec.volume_mode
            and self.spec.volume_attributes_class_name == claim.spec.volume_attributes_class_name
        )

    def suits(self, claim: PersistentVolumeClaim) -> bool:
        """Return True if it meets all of the claim's requirements, storage class apart."""
        selector = claim.spec.selector
        return (
            self.holds(claim)
            and all(mode in self.spec.access_modes for mode in claim.spec.access_modes)
            and (selector is None or matches(selector.compile(), self.metadata.labels))
        )


class TopologyLabel(Model, frozen=True):
    key: str
    values: tuple[str, ...] = ()


class TopologyTerm(Model, frozen=True):
    match_label_expressions: tuple[TopologyLabel, ...] = ()


class StorageClass(Object, frozen=True):
    resource = Resource(_VERSION, "StorageClass", "storageclasses", False, False)
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[TopologyTerm, ...] = ()
    reclaim_policy: str = "Delete"

    @property
    def binds_late(self) -> bool:
        return self.volume_binding_mode == "WaitForFirstConsumer"

    @property
    def provisions(self) -> bool:
        return self.provisioner not in ("", "kubernetes.io/no-provisioner")


class AttachLimit(Model, frozen=True):
    count: int | None = None


class NodeDriver(Model, frozen=True):
    name: str = ""
    topology_keys: tuple[str, ...] | None = None
    allocatable: AttachLimit = AttachLimit()


class CSINodeSpec(Model, frozen=True):
    drivers: tuple[NodeDriver, ...] | None = None


class CSINode(Object, frozen=True):
    resource = Resource(_VERSION, "CSINode", "csinodes", False, False)
    spec: CSINodeSpec = CSINodeSpec()


class CSIDriverSpec(Model, frozen=True):
    storage_capacity: bool = False


class CSIDriver(Object, frozen=True):
    resource = Resource(_VERSION, "CSIDriver", "csidrivers", False, False)
    spec: CSIDriverSpec = CSIDriverSpec()


class CSIStorageCapacity(Object, frozen=True):
    resource = Resource(_VERSION, "CSIStorageCapacity", "csistoragecapacities", True, False)
    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: Quantity | None = None
    maximum_volume_size: Quantity | None = None


STORAGE_KINDS: tuple[type[Object], ...] = (
    *(StorageClass, CSIDriver, CSINode, CSIStorageCapacity),
    *(PersistentVolume, PersistentVolumeClaim),
)


def default_class(classes: Iterable[StorageClass]) -> str | None:
    """The newest of the classes that are marked as the default."""
    marked = [
        (-seconds(each.metadata.creation_timestamp), each.key)
        for each in classes
        if any(each.metadata.annotations.get(key) == "true" for key in _DEFAULT_CLASS)
    ]
    return min(marked)[1] if marked else None


def claim_from(key: str, template: ClaimTemplate, default: str | None) -> PersistentVolumeClaim:
    """The claim that an ephemeral volume's template will become."""
    namespace, _, name = key.partition("/")
    spec = template.spec
    if spec.storage_class_name is None:
        spec = replace(spec, storage_class_name=default)
    meta = ObjectMeta(name, namespace, annotations=template.metadata.annotations)
    return PersistentVolumeClaim(meta, spec)
