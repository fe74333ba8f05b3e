"""The controller manager, which runs all the controllers on one cache and one work queue."""

from collections.abc import Collection

from lahar.api.batch import Job
from lahar.api.meta import Object
from lahar.api.scheduling import PodGroup
from lahar.api.writes import Refusal, Step, Write
from lahar.controllers.commands import Commands
from lahar.controllers.config import parse_discovery
from lahar.controllers.cronjobs import CronJobController
from lahar.controllers.discovery import Discovery
from lahar.controllers.flows import FlowController, TemplateController
from lahar.controllers.groups import GroupController
from lahar.controllers.hypernodes import HyperNodeController
from lahar.controllers.jobs.controller import JobController
from lahar.controllers.queues import QueueController
from lahar.controllers.stats import Stats
from lahar.controllers.store import Store
from lahar.controllers.workqueue import WorkQueue


class Controllers:
    """All the controllers, as one Decider: watch events go in, and writes come out.

    `write_status=False` leaves out Normal Events, and writes that no decision depends on.
    """

    def __init__(
        self,
        *,
        scheduler_names: Collection[str] = ("volcano",),
        inherit_owner_annotations: bool = True,
        write_status: bool = True,
    ) -> None:
        store = self._store = Store()
        workqueue = self._workqueue = WorkQueue(store.kinds, write_status=write_status)
        names = tuple(scheduler_names)
        commands = Commands(store, workqueue)
        self._queues = QueueController(store, workqueue, commands)
        self._jobs = JobController(store, workqueue, commands, names[0])
        GroupController(store, workqueue, names, inherit=inherit_owner_annotations)
        CronJobController(store, workqueue)
        self._flows = FlowController(store, workqueue)
        TemplateController(store, workqueue)
        self._discovery = Discovery(store, workqueue)
        HyperNodeController(store, workqueue)

    def configure(self, text: str) -> None:
        """Apply the text of volcano-controller.conf.

        A bad one raises InputError and changes nothing.
        """
        self._discovery.configure(parse_discovery(text))

    @property
    def watches(self) -> tuple[type[Object], ...]:
        return tuple(self._store.kinds)

    def observe(self, obj: Object, now: float) -> None:
        self._workqueue.now = now
        self._store.put(obj)
        self._workqueue.observe(obj, gone=False)

    def forget(self, obj: Object, now: float) -> None:
        self._workqueue.now = now
        self._store.remove(obj)
        self._workqueue.observe(obj, gone=True)

    def settle(self, write: Write, refusal: Refusal | None, now: float) -> None:
        self._workqueue.settle(write, refusal, now)

    def note_admitted(self, group: PodGroup) -> None:
        """The scheduler has admitted a Job's group, and will not write that. Call `step` next."""
        self._jobs.note_admitted(group)

    def step(self, now: float) -> Step:
        return self._workqueue.step(now)

    def phase_of(self, job: Job) -> str:
        """The Job's phase. Without `write_status`, its status may not say that it runs."""
        return self._jobs.phase_of(job)

    def stats(self) -> Stats:
        completed, failed = self._jobs.endings()
        return Stats(self._queues.group_counts(), completed, failed, dict(self._flows.endings))
