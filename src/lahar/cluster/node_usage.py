"""The nodes' measured use of CPU and memory, as a driver last fetched it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from lahar.api.node_usage import STALE_AFTER, Sample
from lahar.api.quantity import CPU, MEMORY
from lahar.cluster.model.task import FOREVER
from lahar.cluster.nodes.arrays import Scores
from lahar.cluster.nodes.table import NodeTable


class LoadChange(NamedTuple):
    """The load that a move took off a node or put on it, which samples show only by degrees."""

    time: float
    node: str
    percent: Scores
    """Of CPU and of memory."""


class NodeUsage:
    def __init__(self, nodes: NodeTable) -> None:
        self.samples: dict[str, Sample] = {}
        """By node name. None of them was stale at the last call of `expire`."""
        self.revision = 0
        self.expires = FOREVER
        """When the oldest sample goes stale."""
        self.interval = 0.0
        """The time between a driver's fetches."""
        self.period = 0.0
        """The time over which a sample is the mean."""
        self.changes: list[LoadChange] = []
        """They are kept here to outlast a change of configuration."""
        self.is_frozen = False
        """No further samples will come, so these say nothing of what a move does."""
        self._nodes = nodes
        self._columns: dict[str, Scores] = {}
        self._columns_of = (-1, -1)

    def replace(self, samples: Mapping[str, Sample], now: float) -> None:
        self.samples = {name: each for name, each in samples.items() if each.is_fresh(now)}
        oldest = min((each.time for each in self.samples.values()), default=FOREVER)
        self.expires = oldest + STALE_AFTER
        self.revision += 1

    def freeze_as(self, other: "NodeUsage") -> None:
        """Take another's samples, to hold for ever."""
        self.replace({name: each._replace(time=FOREVER) for name, each in other.samples.items()}, 0)
        self.is_frozen = True

    def expire(self, now: float) -> None:
        if self.expires <= now:
            self.replace(self.samples, now)

    def percent(self, resource: str) -> Scores:
        """Each node's use of `cpu` or `memory`; NaN where that is unknown. Do not change it."""
        nodes = self._nodes
        if self._columns_of != (self.revision, nodes.epoch):
            self._columns_of = (self.revision, nodes.epoch)
            cpu, memory = np.full((2, nodes.size), np.nan)
            for name, sample in self.samples.items():
                if (row := nodes.row_of.get(name)) is not None:
                    cpu[row], memory[row] = sample.cpu, sample.memory
            self._columns = {CPU: cpu, MEMORY: memory}
        return self._columns[resource]
