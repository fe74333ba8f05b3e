"""Creates HyperNodes from node labels."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator

import msgspec

from lahar.api.core import Node
from lahar.api.meta import Manifest, Ref
from lahar.api.scheduling import HyperNode, HyperNodeSpec
from lahar.api.writes import Delete
from lahar.controllers.config import Chain, Level
from lahar.controllers.objects import Index, creation, send_patch, suffix
from lahar.controllers.store import Store
from lahar.controllers.workqueue import WorkQueue

SOURCE = "volcano.sh/network-topology-source"
_NAME = re.compile(r"[a-z0-9]+((-+|\.)[a-z0-9]+)*")


class Discovery:
    """Keeps one HyperNode for each topology domain. Its keys are domains, written `label=value`."""

    def __init__(self, store: Store, workqueue: WorkQueue) -> None:
        self._workqueue = workqueue
        self._nodes = store.watch(Node, self._on_node)
        self._hypernodes = store.watch(HyperNode, self._on_hypernode)
        self._chains: tuple[Chain, ...] = ()
        self._levels: dict[str, Level] = {}
        self._members: dict[str, Counter[str]] = {}
        """By domain, its nodes and smaller domains, each with the number of links to it."""
        self._found: Index[HyperNode] = Index()
        """By domain, the HyperNodes that discovery has made, here or in Volcano."""
        self._names: dict[str, str] = {}
        self._taken: set[str] = set()

    def configure(self, chains: tuple[Chain, ...]) -> None:
        if chains == self._chains:
            return
        self._chains = chains
        self._levels = {level.label: level for chain in reversed(chains) for level in chain}
        self._members.clear()
        self._names.clear()
        self._taken.clear()
        for node in self._nodes.values():
            self._on_node(None, node)
        for domain in self._found:
            self._workqueue.enqueue(self, domain)

    def reconcile(self, key: str, now: float) -> None:
        if not self._chains:
            return  # with discovery off, the HyperNodes are the operator's
        name = self._name(key) if key in self._members else None
        for other in self._found[key].values():
            if other.key != name and not other.metadata.deletion_timestamp:
                self._workqueue.send(Delete(other.ref), other.ref)
        if name is None:
            self._taken.discard(self._names.pop(key, ""))
            return
        spec, hypernode = self._spec(key), self._found[key].get(name)
        if hypernode is None:
            label, _, value = key.partition("=")
            target, labels = Ref(HyperNode, "", name), {SOURCE: "label", label: value}
            self._workqueue.send(creation(target, {"labels": labels}, {"spec": spec}), target)
        elif hypernode.spec != msgspec.convert(spec, HyperNodeSpec):
            send_patch(self._workqueue, hypernode, {"spec": spec}, conditional=False)

    def _spec(self, domain: str) -> Manifest:
        level = self._levels[domain.partition("=")[0]]
        members = sorted(
            ("HyperNode", self._name(member)) if "=" in member else ("Node", member)
            for member in self._members[domain]
        )
        listed = [{"type": kind, "selector": {"exactMatch": {"name": n}}} for kind, n in members]
        return {"tier": level.tier, "tierName": level.label, "members": listed}

    def _name(self, domain: str) -> str:
        """Return the name of the domain's HyperNode.

        It never changes, as a parent may refer to it.
        """
        if domain not in self._names:
            level = self._levels[domain.partition("=")[0]]
            prefix = f"hypernode-{level.fabric}-tier{level.tier}-"
            known = sorted(name for name in self._found[domain] if name.startswith(prefix))
            fresh = (prefix + each for each in _name_suffixes(domain))
            free = (n for n in fresh if n not in self._taken and n not in self._hypernodes)
            self._names[domain] = next(itertools.chain(known, free))
            self._taken.add(self._names[domain])
        return self._names[domain]

    def _links(self, node: Node) -> list[tuple[str, str]]:
        """Return (domain, direct member) for each domain that contains `node`."""
        links = []
        for chain in self._chains:
            member, labels = node.key, node.metadata.labels
            for level in chain:
                if not labels.get(level.label):
                    break
                domain = f"{level.label}={labels[level.label]}"
                links.append((domain, member))
                member = domain
        return links

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        before = self._links(old) if old else []
        after = self._links(new) if new else []
        for domain, member in after:
            members = self._members.setdefault(domain, Counter())
            members[member] += 1
            if members[member] == 1:
                self._workqueue.enqueue(self, domain)
        for domain, member in before:
            members = self._members[domain]
            members[member] -= 1
            if not members[member]:
                del members[member]
                self._workqueue.enqueue(self, domain)
            if not members:
                del self._members[domain]

    def _on_hypernode(self, old: HyperNode | None, new: HyperNode | None) -> None:
        if old and (domain := _domain_of(old)):
            self._found.drop(domain, old.key)
            self._workqueue.enqueue(self, domain)
        if new and (domain := _domain_of(new)):
            self._found.put(domain, new.key, new)
            self._workqueue.enqueue(self, domain)


def _name_suffixes(domain: str) -> Iterator[str]:
    """Yield suffixes for the name of a domain's HyperNode, best first."""
    value = domain.partition("=")[2]
    if _NAME.fullmatch(value):
        yield value
    # With a hash, as Rack_1 and rack-1 are different racks.
    words = re.findall("[a-z0-9]+", value.lower())
    for attempt in itertools.count():
        yield "-".join((*words, suffix(f"{domain}/{attempt}", 5)))


def _domain_of(hypernode: HyperNode) -> str | None:
    labels = hypernode.metadata.labels
    if labels.get(SOURCE) != "label":
        return None
    # Older releases of Volcano wrote no tierName.
    candidates = (hypernode.spec.tier_name, *sorted(labels.keys() - {SOURCE}))
    return next((f"{label}={labels[label]}" for label in candidates if label in labels), None)
