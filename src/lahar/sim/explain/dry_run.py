"""Runs the scheduler and the controllers on a copy of a cluster, with the clock stopped."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from lahar.controllers.manager import Controllers
from lahar.scheduler.engine import Scheduler
from lahar.scheduler.framework.config import Config
from lahar.sim.apiserver.clock import Clock
from lahar.sim.apiserver.link import Link, settle
from lahar.sim.apiserver.server import ApiServer
from lahar.sim.apiserver.store import Store
from lahar.sim.fakes.budgets import Budgets
from lahar.sim.fakes.workloads import Workloads
from lahar.sim.inputs.files import Input
from lahar.sim.inputs.saved_state import restore_state
from lahar.sim.inputs.timeline import Timeline


@dataclass(frozen=True)
class DryRunOptions:
    """What all dry runs of one question share."""

    config: Config
    now: float
    scheduler_names: Sequence[str] = ("volcano",)


class DryRun:
    """There is no kubelet, so no pod ends: not even one that is stuck terminating."""

    def __init__(self, objects: Sequence[Input], options: DryRunOptions) -> None:
        self.options = options
        names = options.scheduler_names
        clock = Clock(options.now)
        self.store = store = Store(clock)
        self.server = server = ApiServer(store, clock, names[0])
        Workloads(store, server, clock)
        Budgets(store, clock)
        scheduler = Scheduler(options.config, scheduler_names=names, write_status=False)
        restore_state(scheduler, objects, options.now)
        controllers = Controllers(scheduler_names=names, write_status=False)
        links = [Link(each, store, server) for each in (controllers, scheduler)]
        Timeline(store, server, clock, []).apply([replace(o, delete_at=None) for o in objects])
        settle(clock, store, links)
        self.state = scheduler.inspect_dry_run(options.now)
        """The scheduler, once it has done all that it can."""

    def objects(self) -> list[Input]:
        """The cluster as it has become, to start another dry run from."""
        entries = sorted(self.store.entries(), key=lambda entry: entry.rank)
        return [Input(type(entry.obj), entry.manifest, "the dry run") for entry in entries]
