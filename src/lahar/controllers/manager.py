"""All the controllers, as one Decider."""

from collections.abc import Collection

from lahar.api.meta import Object
from lahar.api.writes import Refusal, Step, Write
from lahar.controllers.agenda import Agenda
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


class Controllers:
    """`narrate=False` leaves out routine Events and writes that only inform."""

    def __init__(
        self,
        *,
        scheduler_names: Collection[str] = ("volcano",),
        inherit_owner_annotations: bool = True,
        narrate: bool = True,
    ) -> None:
        store = self._store = Store()
        agenda = self._agenda = Agenda(store.kinds, narrate=narrate)
        names = tuple(scheduler_names)
        commands = Commands(store, agenda)
        self._queues = QueueController(store, agenda, commands)
        self._jobs = JobController(store, agenda, commands, names[0])
        GroupController(store, agenda, names, inherit=inherit_owner_annotations)
        CronJobController(store, agenda)
        self._flows = FlowController(store, agenda)
        TemplateController(store, agenda)
        self._discovery = Discovery(store, agenda)
        HyperNodeController(store, agenda)

    def configure(self, text: str) -> None:
        """Take the text of volcano-controller.conf. A bad one raises InputError, to no effect."""
        self._discovery.configure(parse_discovery(text))

    @property
    def watches(self) -> tuple[type[Object], ...]:
        return tuple(self._store.kinds)

    def observe(self, obj: Object, now: float) -> None:
        self._agenda.now = now
        self._store.put(obj)
        self._agenda.witness(obj, gone=False)

    def forget(self, obj: Object, now: float) -> None:
        self._agenda.now = now
        self._store.remove(obj)
        self._agenda.witness(obj, gone=True)

    def settle(self, write: Write, refusal: Refusal | None, now: float) -> None:
        self._agenda.settle(write, refusal, now)

    def step(self, now: float) -> Step:
        return self._agenda.step(now)

    def stats(self) -> Stats:
        completed, failed = self._jobs.endings()
        return Stats(self._queues.group_counts(), completed, failed, dict(self._flows.endings))
