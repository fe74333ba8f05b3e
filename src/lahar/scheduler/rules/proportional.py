"""Keeps CPU and memory on a node for each idle unit of its scarce resources, such as GPUs."""

from collections.abc import Iterable, Iterator

from lahar.api.quantity import CPU, MEMORY
from lahar.cluster.model.task import Task
from lahar.cluster.nodes.table import NodeTable
from lahar.scheduler.framework.arguments import Arguments
from lahar.scheduler.framework.hints import ANY_POD_IS_PLACED, Hint
from lahar.scheduler.framework.verdict import Rejection, Verdict

_UNITS = {CPU: 1000, MEMORY: 10**9}


class Proportions:
    def __init__(
        self, scarce: Iterable[str], given: Arguments, default: float, prefix: str = ""
    ) -> None:
        """`given` has cores and GB, under `<prefix><resource>.cpu` and `.memory`."""
        self._kept = {
            name: {
                key: given.number(f"{prefix}{name}.{key}", default) * unit
                for key, unit in _UNITS.items()
            }
            for name in scarce
        }

    def __bool__(self) -> bool:
        return bool(self._kept)

    def filter(self, nodes: NodeTable, task: Task) -> Iterator[Rejection]:
        free, request = nodes.free, task.shape.request
        if self._kept.keys().isdisjoint(request):
            for scarce, amounts in self._kept.items():
                for name in (name for name in amounts if name in request):
                    kept = free[scarce] * amounts[name]
                    short = (kept > 0) & (free[name] - request[name] < kept)
                    yield Rejection(short, Verdict.BUSY, f"{name} is kept for idle {scarce}")

    def hints(self, task: Task) -> Iterator[Hint]:
        if self._kept.keys().isdisjoint(task.shape.request):
            yield ANY_POD_IS_PLACED  # one that takes a scarce unit frees what was kept for it
