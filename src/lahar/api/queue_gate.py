"""Volcano's queue allocation gate, which hides a pod from autoscalers while it lacks quota."""

from lahar.api.meta import Manifest
from lahar.api.pod import Pod

QUEUE_GATE = "scheduling.volcano.sh/queue-allocation-gate"
"""The name of the scheduling gate, and the annotation with which a pod asks for it."""
GATE_REMOVAL: Manifest = {"spec": {"schedulingGates": None}}
"""A patch that is safe once this is the only gate, as none can be added to a pod that exists."""


def is_gated(pod: Pod) -> bool:
    """Whether the pod has a scheduling gate that is not the scheduler's to remove."""
    gates = pod.spec.scheduling_gates
    return bool(gates) and not (
        len(gates) == 1
        and gates[0].name == QUEUE_GATE
        and pod.metadata.annotations.get(QUEUE_GATE) == "true"
    )
