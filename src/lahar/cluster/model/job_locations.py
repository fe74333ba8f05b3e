"""Where the pods of each job are, for plugins that place its other pods near them."""

from collections.abc import Callable, Hashable, Iterable

import numpy as np

from lahar.cluster.model.peers import ByRow, bump
from lahar.cluster.model.task import LEAVING, Task
from lahar.cluster.nodes.arrays import Amounts
from lahar.cluster.state import Cluster


class JobLocations:
    """Counts each pod under the keys that `groups_of` gives it, unless it is leaving."""

    def __init__(self, cluster: Cluster, groups_of: Callable[[Task], Iterable[Hashable]]) -> None:
        self._groups_of = groups_of
        self._nodes = cluster.nodes
        self._rows: dict[Hashable, ByRow] = {}
        cluster.add_pod_counter(self)

    def __contains__(self, group: Hashable) -> bool:
        return group in self._rows

    def count(self, task: Task, row: int, sign: int) -> None:
        if task.job and task.state is not LEAVING:
            for group in self._groups_of(task):
                if group is not None:
                    by_row = self._rows.setdefault(group, {})
                    bump(by_row, row, sign)
                    if not by_row:
                        del self._rows[group]

    def pods(self, *groups: Hashable) -> Amounts:
        """How many of their pods each node has."""
        pods = np.zeros(self._nodes.size, dtype=np.int64)
        for group in groups:
            if by_row := self._rows.get(group):
                pods[list(by_row)] += list(by_row.values())
        return pods
