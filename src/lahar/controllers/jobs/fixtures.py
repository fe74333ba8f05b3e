"""The objects that a Job's plugins need, of kinds that are too many and too secret to watch.

What is known of them comes from the answers to writes, and from the Job's `controlledResources`.
"""

from functools import partial

from lahar.api.batch import Job
from lahar.api.meta import Ref
from lahar.api.writes import Create, Delete, Failure, Patch
from lahar.controllers.agenda import Agenda, Ticket
from lahar.controllers.jobs.plan import Plan
from lahar.controllers.jobs.plugins.base import Fixture
from lahar.controllers.objects import creation, owned_by


def sizes_of(plan: Plan) -> str:
    return ",".join(str(task.replicas) for task in plan.spec.tasks) if plan.plugins else ""


class Fixtures:
    def __init__(self, agenda: Agenda, job: Job, plan: Plan, sizes: str) -> None:
        self._agenda = agenda
        self._written: dict[Ref, str | None] = {}
        """The objects that may exist, with the sizes they are known to be written for."""
        self._taken: set[Ref] = set()
        """Those that do exist."""
        for plugin in plan.plugins:
            if f"plugin-{plugin.name}" in job.status.controlled_resources:
                for fixture in plugin.fixtures():
                    target = _target(job, fixture)
                    self._written[target] = sizes
                    self._taken.add(target)

    def provide(self, job: Job, plan: Plan) -> bool:
        """Whether they are all in place, and up to date with the Job's size."""
        sizes, ready = sizes_of(plan), True
        for plugin in plan.plugins:
            for fixture in plugin.fixtures():
                target = _target(job, fixture)
                written = self._written.get(target)
                if written == sizes or (written is not None and not fixture.follows_size):
                    continue
                ready = False
                if not self._agenda.busy(target) and self._agenda.afford(fixture.cost):
                    self._write(job, fixture, target, sizes)
        return ready

    def withdraw(self, job: Job) -> bool:
        """Whether they are all gone."""
        for target in self._written:
            self._agenda.send(Delete(target), job.ref, reason="PluginError", then=self._deleted)
        return not self._written

    def _write(self, job: Job, fixture: Fixture, target: Ref, sizes: str) -> None:
        metadata = {"ownerReferences": owned_by(job)}
        write: Create | Patch
        if target in self._taken:
            # It may be left from an earlier Job of this name, and about to be collected.
            write = Patch(target, {"metadata": metadata, **fixture.update()})
        else:
            write = creation(target, metadata, fixture.body())
        self._written.setdefault(target, None)
        then = partial(self._answered, sizes)
        self._agenda.send(write, job.ref, reason="PluginError", then=then)

    def _answered(self, sizes: str, ticket: Ticket) -> None:
        if ticket.failure is None:
            self._written[ticket.target] = sizes
        if ticket.failure in (None, Failure.ALREADY_EXISTS):
            self._taken.add(ticket.target)
        elif ticket.failure is Failure.NOT_FOUND:
            self._taken.discard(ticket.target)

    def _deleted(self, ticket: Ticket) -> None:
        self._taken.discard(ticket.target)
        self._written[ticket.target] = None
        if ticket.failure in (None, Failure.NOT_FOUND):
            del self._written[ticket.target]


def _target(job: Job, fixture: Fixture) -> Ref:
    return Ref(fixture.kind, job.metadata.namespace, fixture.name)
