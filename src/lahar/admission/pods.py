"""Rules for a pod template, in the fields that Lahar reads."""

from functools import lru_cache

import msgspec

from lahar.admission import fields
from lahar.admission.fields import deny
from lahar.api.errors import InputError
from lahar.api.meta import Manifest
from lahar.api.pod import Affinity, Container, PodSpec, PodTemplate, ResourceRequirements
from lahar.api.selectors import NodeSelectorTerm


def check_template(path: str, manifest: Manifest) -> PodSpec:
    template = fields.read(path, manifest, PodTemplate)
    fields.labels(f"{path}.metadata.labels", template.metadata.labels)
    fields.lahar_annotations(f"{path}.metadata", template.metadata)
    _check_spec(f"{path}.spec", msgspec.json.encode(template.spec))
    return template.spec


@lru_cache(maxsize=256)
def _check_spec(path: str, encoded: bytes) -> None:
    """Check a pod's spec, given as JSON. Cached, as many Jobs share one."""
    spec = msgspec.json.decode(encoded, type=PodSpec)
    if not spec.containers:
        deny(f"{path}.containers", "a pod needs at least one container")
    for index, container in enumerate(spec.containers):
        _container(f"{path}.containers[{index}]", container)
    for index, container in enumerate(spec.init_containers):
        _container(f"{path}.initContainers[{index}]", container)
    containers = spec.containers + spec.init_containers
    fields.distinct(path, "container name", (container.name for container in containers))
    fields.distinct(f"{path}.volumes", "volume name", (volume.name for volume in spec.volumes))
    _resources(f"{path}.resources", spec.resources)
    fields.resources(f"{path}.overhead", spec.overhead or {})
    policies = ("Always", "OnFailure", "Never", "")
    fields.one_of(f"{path}.restartPolicy", spec.restart_policy, policies)
    fields.within(f"{path}.activeDeadlineSeconds", spec.active_deadline_seconds, 1)
    _placement(path, spec)


def _container(path: str, container: Container) -> None:
    fields.dns_label(f"{path}.name", container.name)
    if not container.image:
        deny(f"{path}.image", "a container needs an image")
    for index, port in enumerate(container.ports):
        place = f"{path}.ports[{index}]"
        fields.within(f"{place}.containerPort", port.container_port, 1, 65535)
        fields.within(f"{place}.hostPort", port.host_port, 0, 65535)
        fields.one_of(f"{place}.protocol", port.protocol, ("TCP", "UDP", "SCTP", ""))
    _resources(f"{path}.resources", container.resources)


def _resources(path: str, wanted: ResourceRequirements | None) -> None:
    if wanted is None:
        return
    requests = fields.resources(f"{path}.requests", wanted.requests)
    limits = fields.resources(f"{path}.limits", wanted.limits)
    for name, limit in limits.items():
        request = requests.get(name, limit)
        # Only Kubernetes' own resources can be overcommitted.
        exact = "/" in name and "kubernetes.io/" not in name
        if request > limit or (exact and request != limit):
            rule = "equal" if exact else "not exceed"
            deny(
                f"{path}.requests",
                f"{name}: {wanted.requests[name]} must {rule} the limit, {wanted.limits[name]}",
            )


def _placement(path: str, spec: PodSpec) -> None:
    fields.labels(f"{path}.nodeSelector", spec.node_selector or {})
    for index, toleration in enumerate(spec.tolerations):
        place = f"{path}.tolerations[{index}]"
        fields.one_of(f"{place}.operator", toleration.operator, ("Equal", "Exists", "Gt", "Lt", ""))
        effects = ("NoSchedule", "PreferNoSchedule", "NoExecute", "")
        fields.one_of(f"{place}.effect", toleration.effect, effects)
        if toleration.operator == "Exists" and toleration.value:
            deny(f"{place}.value", "operator Exists takes no value")
        if toleration.operator != "Exists" and not toleration.key:
            deny(f"{place}.operator", "a toleration with no key needs operator Exists")
    for index, spread in enumerate(spec.topology_spread_constraints):
        place = f"{path}.topologySpreadConstraints[{index}]"
        fields.within(f"{place}.maxSkew", spread.max_skew, 1)
        fields.within(f"{place}.minDomains", spread.min_domains, 1)
        choices = ("DoNotSchedule", "ScheduleAnyway")
        fields.one_of(f"{place}.whenUnsatisfiable", spread.when_unsatisfiable, choices)
        fields.selector(f"{place}.labelSelector", spread.label_selector)
    if spec.affinity:
        _affinity(f"{path}.affinity", spec.affinity)


def _affinity(path: str, affinity: Affinity) -> None:
    nodes, place = affinity.node_affinity, f"{path}.nodeAffinity"
    if nodes.required and not nodes.required.node_selector_terms:
        deny(place, "nodeSelectorTerms needs at least one term")
    for node_term in nodes.required.node_selector_terms if nodes.required else ():
        _node_term(place, node_term)
    for preferred in nodes.preferred:
        fields.within(f"{place}: weight", preferred.weight, 1, 100)
        _node_term(place, preferred.preference)
    for place, pods in (
        (f"{path}.podAffinity", affinity.pod_affinity),
        (f"{path}.podAntiAffinity", affinity.pod_anti_affinity),
    ):
        for weighted in pods.preferred:
            fields.within(f"{place}: weight", weighted.weight, 1, 100)
        for term in (*pods.required, *(each.pod_affinity_term for each in pods.preferred)):
            if not term.topology_key:
                deny(place, "a term needs a topologyKey")
            fields.selector(f"{place}: labelSelector", term.label_selector)
            fields.selector(f"{place}: namespaceSelector", term.namespace_selector)


def _node_term(path: str, term: NodeSelectorTerm) -> None:
    try:
        for requirement in term.match_expressions + term.match_fields:
            requirement.check(numeric=True)
    except InputError as error:
        deny(path, str(error))
