"""kube-scheduler's filters, for one pod on one node."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from lahar.api.core import Namespace, Node, Taint
from lahar.api.pod import Affinity, Pod, PodAffinityTerm, SpreadConstraint
from lahar.api.selectors import LabelSelector, matches
from lahar.scheduler.checker.record import Entry, Record

_CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")
_UNREADY = {
    "False": Taint("node.kubernetes.io/not-ready", "NoSchedule"),
    "Unknown": Taint("node.kubernetes.io/unreachable", "NoSchedule"),
}
_NO_AFFINITY = Affinity()


def objections(
    record: Record, pod: Pod, node: Node, others: Sequence[Entry], *, in_order: bool = True
) -> Iterator[str]:
    """Why the enabled filters, resources aside, reject `pod` on `node` with `others` in place.

    Affinity and spread depend on the order of placement, so they are checked only if `in_order`.
    """
    if not record.switched_on("predicates", "Predicate"):
        return

    def on(name: str) -> bool:
        return record.flag("predicates", f"predicate.{name}Enable", True)

    if node.spec.unschedulable and not _tolerates(pod, _CORDON):
        yield "the node is cordoned"
    if on("NodeAffinity") and not _selects(pod, node):
        yield "the node selector or affinity does not match"
    if on("TaintToleration") and not _tolerates_all(pod, node):
        yield "a taint is not tolerated"
    if on("NodePorts"):
        yield from _port_clashes(pod, [each.pod for each in others if each.node == node.key])
    if on("PodAffinity"):
        yield from _anti_affinity(record, pod, node, others)
        if in_order and not _affinity_is_met(record, pod, node, others):
            yield "its pod affinity is not met"
    if on("PodTopologySpread") and in_order:
        rules = pod.spec.topology_spread_constraints
        hard = [rule for rule in rules if rule.when_unsatisfiable == "DoNotSchedule"]
        for rule in hard:
            if not _spreads(record, pod, node, others, rule, hard):
                yield f"its spread over {rule.topology_key} is too skewed"


def host_ports(pod: Pod) -> list[tuple[str, int, str]]:
    """Protocol, port and address, which is empty for all of them."""
    spec, found = pod.spec, []
    sidecars = [each for each in spec.init_containers if each.restart_policy == "Always"]
    for container in (*spec.containers, *sidecars):
        for port in container.ports:
            if number := port.host_port or spec.host_network * port.container_port:
                address = "" if port.host_ip == "0.0.0.0" else port.host_ip
                found.append((port.protocol or "TCP", number, address))
    return found


def namespace_labels(record: Record, name: str) -> Mapping[str, str]:
    known = record.all(Namespace).get(name)
    return {"kubernetes.io/metadata.name": name, **(known.metadata.labels if known else {})}


def _port_clashes(pod: Pod, neighbours: list[Pod]) -> Iterator[str]:
    for protocol, port, address in host_ports(pod):
        for other in neighbours:
            for *taken, at in host_ports(other):
                if taken == [protocol, port] and (not address or not at or address == at):
                    yield f"{other.key} has host port {port}"


def _tolerates(pod: Pod, taint: Taint) -> bool:
    for toleration in pod.spec.tolerations:
        if toleration.effect and toleration.effect != taint.effect:
            continue
        if toleration.key and toleration.key != taint.key:
            continue
        if toleration.operator in ("Gt", "Lt"):
            with suppress(ValueError):
                above = int(taint.value) - int(toleration.value)
                if above > 0 if toleration.operator == "Gt" else above < 0:
                    return True
        elif toleration.operator == "Exists" or toleration.value == taint.value:
            return True
    return False


def _tolerates_all(pod: Pod, node: Node) -> bool:
    # The node controller puts these taints back if someone takes them off.
    ready = (each.status for each in node.status.conditions if each.type == "Ready")
    taints = (*node.spec.taints, *(_UNREADY[status] for status in ready if status in _UNREADY))
    return all(each.effect == "PreferNoSchedule" or _tolerates(pod, each) for each in taints)


def _selects(pod: Pod, node: Node) -> bool:
    labels = node.metadata.labels
    if not (pod.spec.node_selector or {}).items() <= labels.items():
        return False
    required = (pod.spec.affinity or _NO_AFFINITY).node_affinity.required
    return required is None or any(
        (term.match_expressions or term.match_fields)
        and matches(term.match_expressions, labels)
        and matches(term.match_fields, {"metadata.name": node.key})
        for term in required.node_selector_terms
    )


def _selector_matches(
    selector: LabelSelector | None, same: Sequence[str], owner: Pod, other: Pod
) -> bool:
    own, labels = owner.metadata.labels, other.metadata.labels
    return (
        selector is not None
        and selector.match_labels.items() <= labels.items()
        and matches(selector.match_expressions, labels)
        and all(labels.get(key) == own[key] for key in same if key in own)
    )


def _term_matches(record: Record, term: PodAffinityTerm, owner: Pod, other: Pod) -> bool:
    """Whether `owner`'s affinity term selects `other`."""
    namespace, own = other.metadata.namespace, owner.metadata.labels
    if term.namespace_selector is not None:
        selected = matches(term.namespace_selector.compile(), namespace_labels(record, namespace))
    else:
        selected = not term.namespaces and namespace == owner.metadata.namespace
    return (
        (selected or namespace in term.namespaces)
        and _selector_matches(term.label_selector, term.match_label_keys, owner, other)
        and all(
            other.metadata.labels.get(k) != own[k] for k in term.mismatch_label_keys if k in own
        )
    )


def _domain(record: Record, node: str, key: str) -> str | None:
    return record.all(Node)[node].metadata.labels.get(key) if node in record.sizes else None


def _anti_affinity(record: Record, pod: Pod, node: Node, others: Sequence[Entry]) -> Iterator[str]:
    for other in others:
        for owner, target in ((pod, other.pod), (other.pod, pod)):
            for term in (owner.spec.affinity or _NO_AFFINITY).pod_anti_affinity.required:
                here = node.metadata.labels.get(term.topology_key)
                near = here is not None and here == _domain(record, other.node, term.topology_key)
                if near and _term_matches(record, term, owner, target):
                    yield f"{owner.key} has anti-affinity to {target.key}"


def _affinity_is_met(record: Record, pod: Pod, node: Node, others: Sequence[Entry]) -> bool:
    terms = (pod.spec.affinity or _NO_AFFINITY).pod_affinity.required
    if not terms:
        return True
    wanted = {(term.topology_key, node.metadata.labels.get(term.topology_key)) for term in terms}
    if any(value is None for _, value in wanted):
        return False
    occupied = {
        (key, value)
        for other in others
        if all(_term_matches(record, term, pod, other.pod) for term in terms)
        for key, _ in wanted
        if (value := _domain(record, other.node, key)) is not None
    }
    if not occupied:
        return all(_term_matches(record, term, pod, pod) for term in terms)
    return wanted <= occupied


def _spreads(
    record: Record,
    pod: Pod,
    node: Node,
    others: Sequence[Entry],
    rule: SpreadConstraint,
    rules: Sequence[SpreadConstraint],
) -> bool:
    key = rule.topology_key
    if key not in node.metadata.labels:
        return False
    eligible = {
        each.key: each.metadata.labels[key]
        for each in record.nodes()
        if all(other.topology_key in each.metadata.labels for other in rules)
        and (rule.node_affinity_policy != "Honor" or _selects(pod, each))
        and (rule.node_taints_policy != "Honor" or _tolerates_all(pod, each))
    }
    selector = rule.label_selector
    own_keys = any(name in pod.metadata.labels for name in rule.match_label_keys)
    counts = Counter(
        eligible[other.node]
        for other in (others if own_keys or selector != LabelSelector() else ())
        if other.node in eligible
        and not other.leaving
        and other.pod.metadata.namespace == pod.metadata.namespace
        and _selector_matches(selector, rule.match_label_keys, pod, other.pod)
    )
    domains = set(eligible.values())
    enough = len(domains) >= max(rule.min_domains, 1)
    least = min(counts[each] for each in domains) if enough else 0
    itself = _selector_matches(selector, rule.match_label_keys, pod, pod)
    return counts[node.metadata.labels[key]] + itself - least <= rule.max_skew
