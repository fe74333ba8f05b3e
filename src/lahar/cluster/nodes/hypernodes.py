"""Network topology domains: the nodes under each HyperNode, as arrays for quick sums."""

from collections.abc import Iterator

import numpy as np
import re2

from lahar.api.errors import InputError, at
from lahar.api.members import member_matcher
from lahar.api.scheduling import HyperNode, Member
from lahar.cluster.nodes.arrays import Amounts, Mask, Rows, Scores
from lahar.cluster.state import Cluster

_PATTERN_MEMORY = 2**28


class Domains:
    """Arrays by domain, lowest tier first. The last is the root, which holds every node.

    A faulty member is left out and reported, and the rest of the tree stands.
    """

    def __init__(self, cluster: Cluster, patterns: "Patterns") -> None:
        self._cluster = cluster
        self._patterns = patterns
        stored = cluster.stored(HyperNode)
        hypernodes = sorted(stored.values(), key=lambda each: (each.spec.tier, each.key))
        self.tier_named = {each.spec.tier_name: each.spec.tier for each in reversed(hypernodes)}
        self.top = max((each.spec.tier for each in hypernodes), default=0) + 1

        self._beneath: dict[str, Rows] = {}
        self._parent: dict[str, HyperNode] = {}
        patterns.prepare(cluster)
        for hypernode in hypernodes:
            self._beneath[hypernode.key] = self._gather(hypernode)
        self._report_overlaps(hypernodes)

        kept = [each for each in hypernodes if len(self._beneath[each.key])]
        self._rows = [self._beneath[each.key] for each in kept]
        self._rows.append(cluster.nodes.present.nonzero()[0])
        self.names = [*(each.key for each in kept), ""]
        self.tiers: Amounts = np.array([*(each.spec.tier for each in kept), self.top])
        above = (self._parent.get(each.key) for each in kept)
        self.parent_tiers: Amounts = np.array(
            [*(each.spec.tier if each else self.top for each in above), self.top + 1]
        )
        self.sizes: Amounts = np.array([len(rows) for rows in self._rows])
        self._members = np.concatenate(self._rows)
        self._owners = np.arange(len(self.sizes)).repeat(self.sizes)

    def __len__(self) -> int:
        return len(self.tiers)

    def sums(self, by_node: Amounts | Scores) -> Scores:
        """The total over each domain's nodes."""
        totals = np.bincount(self._owners, by_node[self._members], minlength=len(self))
        return totals.astype(np.float64, copy=False)

    def summed_by_node(self, by_domain: Scores) -> Scores:
        """For each node, the total over the domains that it is in."""
        size = self._cluster.nodes.size
        totals = np.bincount(self._members, by_domain[self._owners], minlength=size)
        return totals.astype(np.float64, copy=False)

    def best_by_node(self, by_domain: Scores) -> Scores:
        """For each node, the highest value among the domains that it is in."""
        best = np.zeros(self._cluster.nodes.size)
        np.maximum.at(best, self._members, by_domain[self._owners])
        return best

    def mask(self, domain: int) -> Mask:
        mask = np.zeros(self._cluster.nodes.size, dtype=bool)
        mask[self._rows[domain]] = True
        return mask

    def _gather(self, hypernode: HyperNode) -> Rows:
        rows: list[int] = []
        for position, member in enumerate(hypernode.spec.members):
            try:
                with at(f"spec.members[{position}]"):
                    if member.type == "Node":
                        rows += self._nodes_of(member)
                    else:
                        for child in self._children(hypernode, member):
                            rows += self._beneath[child].tolist()
            except InputError as error:
                self._report(hypernode, f"{error}; the member is left out")
        found = np.unique(np.array(rows, dtype=np.intp))
        return found[self._cluster.nodes.present[found]]

    def _nodes_of(self, member: Member) -> list[int]:
        nodes, selector = self._cluster.nodes, member.selector
        if selector.exact_match:
            names = [selector.exact_match.name]
        elif selector.regex_match and selector.regex_match.pattern in self._patterns.matched:
            names = self._patterns.matched[selector.regex_match.pattern]
        else:
            member_matcher(selector)
            if selector.regex_match or selector.label_match is None:
                raise InputError("regexMatch: the HyperNodes' patterns are too large")
            rows: list[int] = nodes.matching(selector.label_match.compile()).nonzero()[0].tolist()
            return rows
        return [nodes.row_of[name] for name in names if name in nodes.row_of]

    def _children(self, parent: HyperNode, member: Member) -> Iterator[str]:
        if member.type != "HyperNode":
            raise InputError(f"the type {member.type[:40]!r} is not Node or HyperNode")
        stored = self._cluster.stored(HyperNode)
        if exact := member.selector.exact_match:
            if exact.name not in stored:
                raise InputError(f"HyperNode {exact.name} does not exist")
            # This also breaks every cycle.
            if stored[exact.name].spec.tier >= parent.spec.tier:
                raise InputError(f"HyperNode {exact.name} is not of a lower tier")
            names = [exact.name]
        else:
            matches = member_matcher(member.selector)
            lower = (stored[key] for key in self._beneath)
            names = [
                each.key
                for each in lower
                if each.spec.tier < parent.spec.tier and matches(each.key, each.metadata.labels)
            ]
        for name in names:
            self._parent.setdefault(name, parent)
            yield name

    def _report_overlaps(self, hypernodes: list[HyperNode]) -> None:
        nodes = self._cluster.nodes
        # They come in order of tier, so the last to hold a node is the one to compare with.
        holder = np.full(nodes.size, -1)
        tier_starts = 0
        for index, hypernode in enumerate(hypernodes):
            if hypernode.spec.tier != hypernodes[tier_starts].spec.tier:
                tier_starts = index
            rows = self._beneath[hypernode.key]
            if len(shared := rows[holder[rows] >= tier_starts]):
                row = min(shared.tolist(), key=nodes.names.__getitem__)
                other = hypernodes[holder[row]].key
                fault = f"node {nodes.names[row]} is also beneath {other}, of the same tier"
                self._report(hypernode, f"{fault}; it counts in both")
            holder[rows] = index

    def _report(self, hypernode: HyperNode, fault: str) -> None:
        self._cluster.changes.faults.append((hypernode.ref, fault))


class Patterns:
    """The node names that each `regexMatch` matches. All patterns are tried in one pass."""

    def __init__(self) -> None:
        self.matched: dict[str, list[str]] = {}
        """It lacks the patterns that do not compile."""
        self._asked: list[str] = []
        self._seen: set[str] = set()
        self._set: re2.Set | None = None

    def prepare(self, cluster: Cluster) -> None:
        names = cluster.nodes.row_of
        asked = sorted(
            {
                member.selector.regex_match.pattern
                for hypernode in cluster.stored(HyperNode).values()
                for member in hypernode.spec.members
                if member.type == "Node" and member.selector.regex_match
            }
        )
        if asked != self._asked or len(self._seen) > 2 * len(names):
            self._compile(asked)
        if self._set is not None and self.matched:
            lists = list(self.matched.values())
            for name in names.keys() - self._seen:
                self._seen.add(name)
                for index in self._set.Match(name) or ():
                    lists[index].append(name)

    def _compile(self, asked: list[str]) -> None:
        self._asked, self._seen, self.matched = asked, set(), {}
        options = re2.Options()
        options.log_errors, options.max_mem = False, _PATTERN_MEMORY
        self._set = re2.Set.SearchSet(options)
        for pattern in asked:
            try:
                self._set.Add(pattern)
            except re2.error:
                continue
            self.matched[pattern] = []
        try:
            self._set.Compile()
        except re2.error:
            self.matched = {}
