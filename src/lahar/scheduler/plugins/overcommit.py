"""Admits jobs up to `overcommit-factor` times the capacity of the nodes that they can use."""

import numpy as np

from lahar.api.quantity import format_amount
from lahar.scheduler.framework.arguments import Arguments
from lahar.scheduler.framework.hooks import Admission, Admit, Plugin, Vote

_ADMITTED = Vote(admit=True)
_DEFAULT_FACTOR = 1.2
_ROUND = {"cpu": 1000, "memory": 2**30}
"""The units that a message rounds to."""


class Overcommit(Plugin, Admit):
    depends_on_queue = False

    def configure(self, arguments: Arguments) -> None:
        factor = arguments.number("overcommit-factor", _DEFAULT_FACTOR)
        self._factor = factor if factor >= 1 else _DEFAULT_FACTOR
        self._roomiest: dict[str, int] = {}
        """By resource, the row that had the most of it unused when all were last summed."""

    def admit(self, admission: Admission) -> Vote:
        nodes, usable = self.cluster.nodes, None
        unused = nodes.free if admission.must_wait else nodes.idle
        for name, wanted in admission.amounts.items():
            others, row = admission.promised.get(name, 0), self._roomiest.get(name)
            if row is not None and admission.nodes.item(row):
                if wanted + others <= unused[name].item(row):
                    continue
            usable = admission.nodes.astype(np.int64) if usable is None else usable
            # A node that has shrunk below its pods takes no room from the others.
            by_node = np.maximum(unused[name], 0)
            spare = int(by_node.dot(usable))
            if wanted + others <= spare:
                if spare:
                    self._roomiest[name] = int((by_node * usable).argmax())
                continue
            size = int(nodes.allocatable[name].dot(usable))
            used, releasable = size - spare, admission.releasable.get(self.cluster.queues.root, {})
            room = size * self._factor - max(used - releasable.get(name, 0), 0)
            if wanted + others > room * (1 + 1e-12):
                room -= room % _ROUND.get(name, 1) if room >= _ROUND.get(name, 1) else 0
                need, left, promised = (
                    format_amount(name, max(int(n), 0)) for n in (wanted, room, others)
                )
                return Vote(
                    False,
                    f"resource in cluster is overused: it declares {need} {name}, overcommit "
                    f"allows {left} more on its nodes, and admitted jobs are promised {promised}",
                    for_nodes=True,
                    resource=name,
                )
        return _ADMITTED


PLUGIN = Overcommit
