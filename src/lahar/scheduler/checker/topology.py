"""Hard limits on network topology, for a gang and for each of its subgroups."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from lahar.api.errors import InputError
from lahar.api.members import member_matcher
from lahar.api.scheduling import HyperNode, NetworkTopology, PodGroup
from lahar.api.selectors import LabelSelector, matches
from lahar.scheduler.checker.record import Entry, Record


def objections(record: Record, entry: Entry, node: str, others: Sequence[Entry]) -> Iterator[str]:
    """Why `node` is too far from those of `others` that are in the pod's gang."""
    group = record.all(PodGroup).get(entry.group)
    if group is None or not record.switched_on("network-topology-aware", "HyperNodeGradient"):
        return
    gang = [each for each in others if each.group == entry.group and not each.leaving]
    if not _within(record, group.spec.network_topology, node, gang):
        yield "it is beyond the topology limit of its gang"
    if subgroup := _subgroup(group, entry):
        peers = [each for each in gang if _subgroup(group, each) == subgroup]
        if not _within(
            record, group.spec.sub_group_policy[subgroup[0]].network_topology, node, peers
        ):
            yield "it is beyond the topology limit of its subgroup"


def _within(record: Record, limit: NetworkTopology | None, node: str, peers: list[Entry]) -> bool:
    """If the HyperNodes have changed so that none holds all `peers`, one with the most will do."""
    if limit is None or limit.mode == "soft":
        return True
    specs = [each.spec for each in record.all(HyperNode).values()]
    highest = limit.highest_tier_allowed
    if name := limit.highest_tier_name:
        highest = min((spec.tier for spec in specs if spec.tier_name == name), default=-1)
    # A root above the highest tier holds every node.
    if highest is None or highest > max((spec.tier for spec in specs), default=0):
        return True
    allowed = (each for each in record.all(HyperNode).values() if each.spec.tier <= highest)
    domains = [nodes for each in allowed if (nodes := _beneath(record, each))]
    held = [sum(peer.node in nodes for peer in peers) for nodes in domains]
    return any(node in nodes and n == max(held) for nodes, n in zip(domains, held, strict=True))


def _beneath(record: Record, hypernode: HyperNode) -> set[str]:
    nodes: set[str] = set()
    for member in hypernode.spec.members:
        if member.selector.label_match == LabelSelector():
            continue
        with suppress(InputError):
            takes = member_matcher(member.selector)
            if member.type == "Node":
                nodes |= {n.key for n in record.nodes() if takes(n.key, n.metadata.labels)}
            for child in record.all(HyperNode).values() if member.type == "HyperNode" else ():
                lower = child.spec.tier < hypernode.spec.tier
                if lower and takes(child.key, child.metadata.labels):
                    nodes |= _beneath(record, child)
    return nodes


def _subgroup(group: PodGroup, entry: Entry) -> tuple[int, list[str]] | None:
    """The index of the first policy that takes the pod, and the pod's values for its keys."""
    labels = entry.pod.metadata.labels
    for index, policy in enumerate(group.spec.sub_group_policy):
        selector = policy.label_selector.compile() if policy.label_selector else ()
        named = policy.match_label_keys
        if named and matches(selector, labels) and labels.keys() >= set(named):
            return index, [labels[key] for key in named]
    return None
