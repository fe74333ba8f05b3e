"""An independent check of the scheduler's state and promises.

It keeps its own record of the objects that the scheduler was shown and of the writes that it
returned, and works from that with plain loops. It shares the `api` package with the engine, and
none of its accounting or filters.
"""

from lahar.scheduler.checker.audit import Checker
from lahar.scheduler.checker.record import Record
from lahar.scheduler.framework.violation import ViolationError

__all__ = ["Checker", "Record", "ViolationError"]
