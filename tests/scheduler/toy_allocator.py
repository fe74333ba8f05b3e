"""An allocator that Lahar knows nothing of: adjacent lanes of a bus, numbered on each node.

A ConfigMap with the node's name lists its lanes. A pod asks for some in an annotation, and is told
which in another. No resource stands for lanes, so only the allocator can keep pods apart.
"""

from collections import Counter

from lahar.api.core import ConfigMap
from lahar.api.errors import InputError
from lahar.scheduler.framework.allocator import Allocator
from lahar.scheduler.framework.verdict import Rejection, Verdict

WANTED = "example.com/lanes"
GIVEN = "example.com/given-lanes"


class Lanes(Allocator):
    """A request is a number of lanes, and a grant is a range of them."""

    watches = (ConfigMap,)
    annotations = (WANTED,)

    def __init__(self, cluster):
        super().__init__(cluster)
        self.taken = Counter()

    def request(self, pod):
        text = pod.metadata.annotations.get(WANTED)
        if text is not None and not text.isdecimal():
            raise InputError(f"{WANTED}: {text!r} is not a number")
        return int(text or 0) or None

    def notice(self, obj):
        return [obj.metadata.name]

    def recover(self, task, row):
        first = task.pod.metadata.annotations.get(GIVEN)
        return None if first is None else range(int(first), int(first) + self.request_of(task))

    def count(self, task, row, grant, sign):
        self.taken.update({(row, lane): sign for lane in grant})

    def restrict(self, task):
        yield self._reject(lambda row: self._ranges(task, row), Verdict.NEVER, "too few lanes")

    def filter(self, task):
        yield self._reject(
            lambda row: self._free(task, row), Verdict.BUSY, "no adjacent lanes free"
        )

    def choose(self, task, row, earlier, prefer):
        free = self._free(task, row)
        return prefer if prefer in free else free[0]

    def prebind(self, assignment, bind, now):
        bind.annotations[GIVEN] = str(self.grant_in(assignment.grants).start)
        return ()

    def _reject(self, options, verdict, reason):
        nodes = self.cluster.nodes
        rows = (row for row in nodes.row_of.values() if not options(row))
        return Rejection(nodes.mask(rows), verdict, reason)

    def _ranges(self, task, row):
        listed = self.cluster.stored(ConfigMap).get(f"default/{self.cluster.nodes.names[row]}")
        lanes, size = int(listed.data["lanes"]) if listed else 0, self.request_of(task)
        return [range(first, first + size) for first in range(lanes - size + 1)]

    def _free(self, task, row):
        ranges = self._ranges(task, row)
        return [each for each in ranges if not any(self.taken[row, lane] for lane in each)]
