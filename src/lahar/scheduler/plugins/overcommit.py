"""Admits jobs up to `overcommit-factor` times the capacity of the nodes that they can use."""

from lahar.api.quantity import format_amount
from lahar.scheduler.framework.arguments import Arguments
from lahar.scheduler.framework.hooks import Admission, Admit, Plugin, Vote

_DEFAULT_FACTOR = 1.2
_ROUND = {"cpu": 1000, "memory": 2**30}
"""The units that a message rounds to."""


class Overcommit(Plugin, Admit):
    depends_on_queue = False

    def configure(self, arguments: Arguments) -> None:
        factor = arguments.number("overcommit-factor", _DEFAULT_FACTOR)
        self._factor = factor if factor >= 1 else _DEFAULT_FACTOR

    def admit(self, admission: Admission) -> Vote:
        nodes, usable = self.cluster.nodes, admission.nodes.astype("int64")
        unused = nodes.free if admission.must_wait else nodes.idle
        releasable = admission.releasable.get(self.cluster.queues.root, {})
        for name, wanted in admission.amounts.items():
            spare, others = int(unused[name].dot(usable)), admission.promised.get(name, 0)
            if wanted + others <= spare:
                continue
            # A node that has shrunk below its pods takes no room from the others.
            spare = int(unused[name].clip(0).dot(usable))
            size = int(nodes.allocatable[name].dot(usable))
            used = size - spare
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
        return Vote(admit=True)


PLUGIN = Overcommit
