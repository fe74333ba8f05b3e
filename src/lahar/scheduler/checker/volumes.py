"""Checks a pod's claims: their volumes' node affinity, their other users, and attach limits."""

from collections.abc import Iterator, Sequence

from lahar.api.core import Node
from lahar.api.meta import key_of
from lahar.api.pod import Pod
from lahar.api.selectors import matches
from lahar.api.storage import (
    CSINode,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    claim_from,
    default_class,
)
from lahar.scheduler.checker.record import Entry, Record

_ZONE_LABELS = ("topology.kubernetes.io/zone", "topology.kubernetes.io/region")


def objections(record: Record, pod: Pod, node: Node, others: Sequence[Entry]) -> Iterator[str]:
    """Why the pod's claims rule out `node`. WaitForFirstConsumer claims may still be unbound."""
    if not pod.spec.volumes or not record.switched_on("predicates", "Predicate"):
        return
    # An ephemeral claim may be created a moment after its pod.
    for key in sorted(_named(pod) - record.all(PersistentVolumeClaim).keys()):
        yield f"claim {key} does not exist"
    for claim in _claims_to_come(record, pod) if _on(record, "VolumeBinding") else ():
        if not _may_bind(record, claim, node):
            yield f"claim {claim.key} cannot be bound for the node"
    for claim in _claims(record, pod):
        volume = record.all(PersistentVolume).get(claim.spec.volume_name)
        if _on(record, "VolumeBinding"):
            if claim.metadata.deletion_timestamp:
                yield f"claim {claim.key} is being deleted"
            if claim.bound:
                yield from _out_of_reach(claim, volume, node)
            elif claim.key in _named(pod) and not _may_bind(record, claim, node):
                yield f"claim {claim.key} cannot be bound for the node"
        if volume and claim.key in _named(pod) and _on(record, "VolumeZone"):
            yield from _outside_zone(volume, node)
        if "ReadWriteOncePod" in claim.spec.access_modes:
            if any(claim in _claims(record, other.pod) for other in others):
                yield f"another pod uses the ReadWriteOncePod claim {claim.key}"
    if _on(record, "NodeVolumeLimits"):
        yield from _over_attach_limit(record, pod, node, others)


def unready(record: Record, pod: Pod, node: Node) -> Iterator[str]:
    """Why the pod's bind may not be sent yet."""
    if pod.spec.volumes and record.switched_on("predicates", "Predicate"):
        for claim in _claims(record, pod) if _on(record, "VolumeBinding") else ():
            if claim.bound:
                volume = record.all(PersistentVolume).get(claim.spec.volume_name)
                yield from _out_of_reach(claim, volume, node)
            else:
                yield f"claim {claim.key} is not bound"


def _on(record: Record, name: str) -> bool:
    return record.flag("predicates", f"predicate.{name}Enable", True)


def _named(pod: Pod) -> set[str]:
    sources = (volume.persistent_volume_claim for volume in pod.spec.volumes)
    return {key_of(pod.metadata.namespace, each.claim_name) for each in sources if each}


def _claims(record: Record, pod: Pod) -> list[PersistentVolumeClaim]:
    """The pod's existing claims, less ephemeral ones left by an earlier pod of the same name."""
    claims, named = record.all(PersistentVolumeClaim), _named(pod)
    found = (claims[key] for key in sorted(named | pod.claim_templates.keys()) if key in claims)
    return [
        claim
        for claim in found
        if claim.key in named
        or any(owner.uid == pod.metadata.uid for owner in claim.metadata.owner_references)
    ]


def _claims_to_come(record: Record, pod: Pod) -> Iterator[PersistentVolumeClaim]:
    """Its ephemeral claims that are yet to be made or bound, where their class waits for a node."""
    classes, made = record.all(StorageClass), {each.key: each for each in _claims(record, pod)}
    for key, template in pod.claim_templates.items():
        claim = made.get(key) or claim_from(key, template, default_class(classes.values()))
        late = claim.class_name in classes and classes[claim.class_name].binds_late
        if late and not claim.spec.volume_name:
            yield claim


def _reaches(volume: PersistentVolume, node: Node) -> bool:
    required = volume.spec.node_affinity.required
    return required is None or any(
        (term.match_expressions or term.match_fields)
        and matches(term.match_expressions, node.metadata.labels)
        and matches(term.match_fields, {"metadata.name": node.key})
        for term in required.node_selector_terms
    )


def _out_of_reach(
    claim: PersistentVolumeClaim, volume: PersistentVolume | None, node: Node
) -> Iterator[str]:
    if volume is None or not _reaches(volume, node):
        yield f"the volume of claim {claim.key} is out of reach"


def _outside_zone(volume: PersistentVolume, node: Node) -> Iterator[str]:
    for label in _ZONE_LABELS:
        zones, zone = volume.metadata.labels.get(label), node.metadata.labels.get(label)
        if zones and zone and all(zones.split("__")) and zone not in zones.split("__"):
            yield f"the node is outside the zone of volume {volume.key}"


def _may_bind(record: Record, claim: PersistentVolumeClaim, node: Node) -> bool:
    """Whether its class waits for a node, and has or could make a volume that this one reaches."""
    storage_class, labels = record.all(StorageClass).get(claim.class_name), node.metadata.labels
    if storage_class is None or not storage_class.binds_late:
        return False
    terms = [term.match_label_expressions for term in storage_class.allowed_topologies] or [()]
    allowed = any(all(labels.get(each.key) in each.values for each in term) for term in terms)
    return (storage_class.provisions and allowed) or any(
        (volume.is_for(claim) or (volume.available and volume.suits(claim)))
        and volume.class_name == claim.class_name
        and _reaches(volume, node)
        for volume in record.all(PersistentVolume).values()
    )


def _over_attach_limit(
    record: Record, pod: Pod, node: Node, others: Sequence[Entry]
) -> Iterator[str]:
    registered = record.all(CSINode).get(node.key)
    for driver in (registered.spec.drivers or ()) if registered else ():
        near = (other.pod for other in others if other.node == node.key)
        attached = {disk for each in near for disk in _disks(record, each, driver.name)}
        new, limit = _disks(record, pod, driver.name) - attached, driver.allocatable.count
        if new and limit is not None and len(attached) + len(new) > limit:
            yield f"the attach limit of {driver.name} is exceeded"


def _disks(record: Record, pod: Pod, driver: str) -> set[str]:
    """The pod's volumes from one CSI driver. An unbound claim stands for the volume to come."""
    disks = set()
    for claim in _claims(record, pod):
        if volume := record.all(PersistentVolume).get(claim.spec.volume_name):
            if volume.spec.csi and volume.spec.csi.driver == driver:
                disks.add(volume.spec.csi.volume_handle)
        elif storage_class := record.all(StorageClass).get(claim.class_name):
            if storage_class.provisioner == driver:
                disks.add(claim.key)
    return disks
