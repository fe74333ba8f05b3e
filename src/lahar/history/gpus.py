"""Counts a pod's GPUs as a simulation's summary does, and tells their model."""

from collections.abc import Sequence

from lahar.api.core import Node
from lahar.api.device_claims import charge_per_device, least_charge
from lahar.api.devices import ResourceClaim, ResourceClaimTemplate, ResourceSlice, claim_names
from lahar.api.gpu_models import model_of
from lahar.api.meta import Object, key_of
from lahar.api.pod import Pod, PodSpec
from lahar.api.quantity import Resources, gpus_in


class Gpus:
    def __init__(self, model_labels: Sequence[str]) -> None:
        self._model_labels = model_labels
        self._labelled: dict[str, str] = {}
        self._published: dict[str, str] = {}
        """By node, the model as its labels have it, and as a DRA driver does."""
        self._least: dict[tuple[type[Object], str], int] = {}
        self._given: dict[str, dict[str, int]] = {}
        """By claim and then by the uid of a pod that it was reserved for, what that counts for."""

    def observe(self, obj: Object) -> None:
        if isinstance(obj, Node):
            self._labelled[obj.key] = model_of(obj.metadata.labels, self._model_labels)
        elif isinstance(obj, ResourceSlice):
            names = (each.attributes.get("productName") for each in obj.spec.devices)
            if product := next((each.string for each in names if each and each.string), ""):
                self._published[obj.spec.node_name] = product
        elif isinstance(obj, ResourceClaimTemplate):
            self._least[ResourceClaimTemplate, obj.key] = gpus_in(
                least_charge(obj.spec.spec.devices)
            )
        elif isinstance(obj, ResourceClaim):
            self._least[ResourceClaim, obj.key] = gpus_in(least_charge(obj.spec.devices))
            self._note_consumers(obj)

    def forget(self, obj: Object) -> None:
        if isinstance(obj, Node):
            self._labelled.pop(obj.key, None)
            self._published.pop(obj.key, None)
        elif isinstance(obj, Pod):
            for key in _claims_of(obj):
                self._given.get(key, {}).pop(obj.metadata.uid, None)
        else:
            self._least.pop((type(obj), obj.key), None)
            if isinstance(obj, ResourceClaim):
                self._given.pop(obj.key, None)

    def model(self, node: str) -> str:
        return self._labelled.get(node) or self._published.get(node, "")

    def knows_claims(self, pod: Pod) -> bool:
        return all(pod.metadata.uid in self._given.get(key, ()) for key in _claims_of(pod))

    def held(self, pod: Pod, requests: Resources) -> int:
        """Whole GPUs. A share of a card or a device is none, and a shared claim counts once."""
        claims = _claims_of(pod)
        if not (claims and self.knows_claims(pod)):
            return self.wanted(pod.spec, pod.metadata.namespace, requests)
        mappings = pod.status.extended_resource_claim_status.request_mappings
        served = {each.resource_name for each in mappings}
        plain = gpus_in({name: n for name, n in requests.items() if name not in served})
        return plain + sum(self._given[key][pod.metadata.uid] for key in claims)

    def wanted(self, spec: PodSpec, namespace: str, requests: Resources) -> int:
        """The least that a pod with this spec gets."""
        total = gpus_in(requests)
        for entry in spec.resource_claims:
            kind = ResourceClaim if entry.resource_claim_name else ResourceClaimTemplate
            name = entry.resource_claim_name or entry.resource_claim_template_name
            total += self._least.get((kind, key_of(namespace, name)), 0)
        return total

    def _note_consumers(self, claim: ResourceClaim) -> None:
        if claim.status.allocation is None:
            return
        requests = claim.spec.devices.alternatives
        whole = sum(
            gpus_in(charge_per_device(requests[each.request]))
            for each in claim.results
            if each.request in requests and not each.share_id
        )
        given = self._given.setdefault(claim.key, {})
        for place, consumer in enumerate(claim.status.reserved_for):
            given.setdefault(consumer.uid, 0 if place else whole)


def _claims_of(pod: Pod) -> list[str]:
    return [key_of(pod.metadata.namespace, name) for name in claim_names(pod)]
