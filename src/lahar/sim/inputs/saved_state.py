"""Gives a simulated scheduler what a real one had learned, if the input has it."""

from collections.abc import Iterable

from lahar.api.core import ConfigMap
from lahar.scheduler.engine import Scheduler
from lahar.sim.inputs.files import Input


def restore_state(scheduler: Scheduler, objects: Iterable[Input], now: float) -> list[str]:
    """Returns warnings."""
    return [
        f"{each.place}: {warning}"
        for each in objects
        if each.kind is ConfigMap
        for warning in scheduler.saved_state.restore(each.manifest.get("data", {}), now)
    ]
