"""Keeps a gang, and each of its subgroups, inside the smallest network domain that takes it."""

from collections import Counter
from collections.abc import Iterator
from operator import attrgetter

import numpy as np

from lahar.api.scheduling import HyperNode, NetworkTopology
from lahar.cluster.model.job import Job, Subgroup
from lahar.cluster.model.job_locations import JobLocations
from lahar.cluster.model.shape import Shape
from lahar.cluster.model.task import Task
from lahar.cluster.nodes.arrays import Amounts, Mask, Scores
from lahar.cluster.nodes.hypernodes import Domains, Patterns
from lahar.scheduler.framework.arguments import Arguments
from lahar.scheduler.framework.hooks import Confine, Plugin, Score, Validate
from lahar.scheduler.plugins.binpack import resource_weights

_TIE = 1e-3


class NetworkTopologyAware(Plugin, Validate, Confine, Score):
    def configure(self, arguments: Arguments) -> None:
        self._weight = 100 * arguments.number("weight", 1)
        self._weights = resource_weights(arguments, "hypernode.binpack")
        self._packs_others = arguments.flag("hypernode.binpack.normal-pod.enable", True)
        self._fading = arguments.number("hypernode.binpack.normal-pod.fading", 0.8)
        # Every domain is searched for victims.
        arguments.accept("hypernode.gradient.evict.max-hypernodes")
        self._placed = JobLocations(self.cluster, attrgetter("job", "subgroup"))
        self._patterns = Patterns()
        self._built: tuple[tuple[int, int], Domains] | None = None

    @property
    def tree(self) -> Domains:
        version = (self.cluster.nodes.epoch, self.cluster.revisions[HyperNode])
        if self._built is None or self._built[0] != version:
            self._built = (version, Domains(self.cluster, self._patterns))
        return self._built[1]

    def refresh(self, now: float) -> bool:
        _ = self.tree  # so that faults are reported before any job meets them
        return False

    def fault(self, job: Job) -> str:
        of_parts = (policy.network_topology for policy in job.spec.sub_group_policy)
        for topology in (job.spec.network_topology, *of_parts):
            name = topology.highest_tier_name if topology and topology.mode != "soft" else ""
            if name and name not in self.tree.tier_named:
                known = ", ".join(sorted(filter(None, self.tree.tier_named))[:8]) or "none"
                return f"no HyperNode has the tierName {name!r} of its hard limit (known: {known})"
        return ""

    def domains(
        self,
        job: Job,
        part: Subgroup | None,
        slots: Amounts,
        count: int,
        *,
        widest: bool,
        ordered: bool,
    ) -> Iterator[Mask] | None:
        topology = (part.policy if part else job.spec).network_topology
        if topology is None:
            return None
        tree, limit = self.tree, self._highest_tier(topology)
        allowed = tree.tiers <= limit
        if (part or job) in self._placed and allowed.any():
            # Keep the domains with all its placed pods, or the most of them if the tree changed.
            held = tree.sums(self._placed.pods(part or job))
            allowed &= held == held[allowed].max()
        room = tree.sums(slots)
        allowed &= room >= count
        if widest:
            allowed &= tree.parent_tiers > limit
        found = allowed.nonzero()[0]
        if len(found) > 1 and ordered:
            shape, wanted = _commonest_shape(job, part)
            # The last criterion counts most. Room for the pods beyond the minimum comes first,
            # as they will have to follow the gang.
            criteria = [room, -self._fullness(shape, count).round(6)]
            if part and job.spec.network_topology and job in self._placed:
                criteria.append(-(tree.sums(self._closeness(job)) / tree.sizes).round(1))
            order = np.lexsort([each[found] for each in (*criteria, tree.tiers, room < wanted)])
            found = found[order]
        return map(tree.mask, found.tolist())

    def score(self, task: Task, fits: Mask) -> Scores | None:
        tree, job, part = self.tree, task.job, task.subgroup
        if len(tree) == 1 or job is None or not self._weight:
            return None
        confined = part is not None and part.policy.network_topology is not None
        if part and confined and (part in self._placed or not job.spec.network_topology):
            return self._weight * self._closeness(part)
        if job.spec.network_topology:
            return self._weight * self._closeness(job)
        if not self._packs_others or self._weights.keys().isdisjoint(task.shape.request):
            return None
        # Other pods fill domains that are in use, which keeps whole ones free for gangs.
        tiers, ranks = np.unique(tree.tiers[:-1], return_inverse=True)
        fading = self._fading ** np.arange(len(tiers))
        fullness = self._fullness(task.shape, 1)
        spared = np.append((1 - fullness[:-1]) * fading[ranks], 0)
        # A node outside every domain fragments none, so it counts as full.
        return self._weight * (1 - tree.summed_by_node(spared) / float(fading.sum()))

    def _highest_tier(self, topology: NetworkTopology) -> int:
        tree = self.tree
        if topology.mode != "soft" and topology.highest_tier_name:
            return tree.tier_named.get(topology.highest_tier_name, int(tree.tiers[0]) - 1)
        if topology.mode != "soft" and topology.highest_tier_allowed is not None:
            return min(topology.highest_tier_allowed, tree.top)
        return tree.top

    def _closeness(self, group: Job | Subgroup) -> Scores:
        """From 0 to 1 for each node. Sharing a low tier with the group's pods scores high."""
        tree = self.tree
        held = tree.sums(self._placed.pods(group))
        lowness = (tree.top - tree.tiers) / max(tree.top - tree.tiers[0], 1)
        return tree.best_by_node(lowness * (held > 0) + _TIE * held / max(held[-1], 1))

    def _fullness(self, shape: Shape, copies: int) -> Scores:
        """From 0 to 1 for each domain, with `copies` such pods added."""
        tree, nodes = self.tree, self.cluster.nodes
        weights = {name: w for name, w in self._weights.items() if w and name in shape.request}
        fullness = np.zeros(len(tree))
        for name, weight in weights.items():
            left = np.maximum(tree.sums(nodes.free[name]) - shape.request[name] * copies, 0)
            size = np.maximum(tree.sums(nodes.allocatable[name]), 1)
            fullness += (1 - left / size) * weight / sum(weights.values())
        return fullness


def _commonest_shape(job: Job, part: Subgroup | None) -> tuple[Shape, int]:
    """The commonest shape among the pods that are still to be placed, and their number."""
    counts: Counter[Shape] = Counter()
    for task_class in job.pending_classes():
        if part in (None, task_class.subgroup):
            counts[task_class.shape] += len(job.pending[task_class])
    shape, count = counts.most_common(1)[0] if counts else (Shape(), 0)
    if job.placeholders and job.owner and part is None:
        # Placeholders cover only the minimum.
        count = max(count, *(task.replicas - job.ready for task in job.owner.spec.tasks))
    return shape, count


PLUGIN = NetworkTopologyAware
