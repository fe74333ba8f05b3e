"""Where the pods of each job are, for plugins that place its other pods near them."""

from collections.abc import Hashable

import numpy as np

from lahar.cluster.model.peers import ByRow, bump
from lahar.cluster.model.task import State, Task
from lahar.cluster.nodes.arrays import Amounts
from lahar.cluster.state import Cluster


class JobLocations:
    """A ledger by job, by subgroup and by (job, role). Pods that are leaving do not count."""

    def __init__(self, cluster: Cluster) -> None:
        self._nodes = cluster.nodes
        self._rows: dict[Hashable, ByRow] = {}
        cluster.add_pod_counter(self)

    def __contains__(self, group: Hashable) -> bool:
        return group in self._rows

    def count(self, task: Task, row: int, sign: int) -> None:
        if task.job and task.state is not State.LEAVING:
            for group in filter(None, (task.job, task.subgroup, (task.job, task.role))):
                bump(self._rows.setdefault(group, {}), row, sign)
                if not self._rows[group]:
                    del self._rows[group]

    def pods(self, *groups: Hashable) -> Amounts:
        """How many of their pods each node has."""
        pods = np.zeros(self._nodes.size, dtype=np.int64)
        for group in groups:
            if by_row := self._rows.get(group):
                pods[list(by_row)] += list(by_row.values())
        return pods
