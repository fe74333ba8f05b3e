"""A decider forgets what is gone."""

import gc
from collections import deque
from types import FunctionType, ModuleType

from lahar.api.meta import Object
from lahar.cluster.model import job, task
from tests.faults.promises import require

_LEAVES = (str, int, float, type, ModuleType)


def check_nothing_is_kept(decider, store):
    """No path of references leads from the decider to an object that is gone."""
    alive = {entry.obj.ref for entry in store.entries()}
    parents, unseen = {id(decider): None}, deque([decider])
    while unseen:
        obj = unseen.popleft()
        if isinstance(obj, task.Task | job.Job) or (
            isinstance(obj, Object) and obj.ref not in alive
        ):
            path, holder = [], obj
            while (holder := parents[id(holder)]) is not None:
                path.insert(0, type(holder).__name__)
            require(False, f"{type(obj).__name__} {obj.key} is gone, but kept by {'.'.join(path)}")
        for each in (obj.__closure__ or ()) if type(obj) is FunctionType else gc.get_referents(obj):
            if id(each) not in parents and not isinstance(each, _LEAVES):
                parents[id(each)] = obj
                unseen.append(each)
