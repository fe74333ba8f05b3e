"""Builds the actions that a configuration names, in the order in which a job tries them."""

from lahar.scheduler.actions.action import Action
from lahar.scheduler.actions.admission import Admissions
from lahar.scheduler.actions.consolidate import Consolidate, Guarantee
from lahar.scheduler.actions.overrun import Overrun
from lahar.scheduler.actions.preemption import Preemption
from lahar.scheduler.actions.together import PreemptAndReclaim
from lahar.scheduler.framework.config import ACTIONS, EVICTING_ACTIONS
from lahar.scheduler.holds.table import Holds
from lahar.scheduler.search.session import Session

_CLASSES: dict[str, type[Action]] = {
    **dict.fromkeys(EVICTING_ACTIONS, Preemption),
    "consolidate": Consolidate,
}


def register_action(name: str, action: type[Action]) -> None:
    """Register an extra action by name. It is tried for jobs that allocate cannot place."""
    _CLASSES[name] = action
    ACTIONS.add(name)


def unregister_action(name: str) -> None:
    del _CLASSES[name]
    ACTIONS.remove(name)


def after_allocate(session: Session, holds: Holds, admissions: Admissions) -> list[Action]:
    """The actions for a job that free room does not start."""
    names = (name for name in session.policy.config.actions if name in _CLASSES)
    actions = [_CLASSES[name](name, session, holds, admissions) for name in names]
    preemptions = [each for each in actions if isinstance(each, Preemption)]
    actions += [
        PreemptAndReclaim(preempt, reclaim)
        for preempt in preemptions
        for reclaim in preemptions
        if reclaim.rules.reclaim and not preempt.rules.reclaim
    ]
    if any(each.name.endswith(("reclaim", "consolidate")) for each in actions):
        actions.append(Guarantee("guarantee", session, holds, admissions))
    return [Overrun("overrun", session, holds, admissions), *actions]
