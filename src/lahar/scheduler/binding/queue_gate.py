"""Removes the queue allocation gate from a placed pod, which cannot be bound while it has it."""

from collections.abc import Iterator

from lahar.api.pod import Pod
from lahar.api.queue_gate import GATE_REMOVAL
from lahar.scheduler.framework.precondition import Precondition, Subject, Unmet


class GateRemoved(Precondition):
    def check(self, now: float) -> Unmet | None:
        pod = self.assignment.task.pod
        if not pod.spec.scheduling_gates:
            return None
        return Unmet(f"the scheduling gate of pod {pod.key} is removed", (pod, GATE_REMOVAL))

    def subjects(self) -> Iterator[Subject]:
        yield Pod, self.assignment.task.key
