"""A simulated cluster: the real scheduler and controllers, a store, a kubelet and a clock."""

import math
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from lahar.api.errors import InputError, at
from lahar.api.meta import Object
from lahar.api.pod import Pod
from lahar.api.reservation import Reservation, terms_of
from lahar.api.scheduling import DEFAULT_QUEUE, PodGroup
from lahar.api.writes import Decider
from lahar.controllers.manager import Controllers
from lahar.scheduler.engine import Scheduler
from lahar.scheduler.framework.config import DEFAULT_CONFIG, Config, parse_config
from lahar.sim.apiserver.clock import Clock
from lahar.sim.apiserver.link import Link, settle
from lahar.sim.apiserver.server import ApiServer
from lahar.sim.apiserver.store import Entry, Store
from lahar.sim.fakes.budgets import Budgets
from lahar.sim.fakes.device_plugin import DevicePlugin
from lahar.sim.fakes.device_taints import DeviceTaints
from lahar.sim.fakes.kubelet import Kubelet
from lahar.sim.fakes.outages import Outages
from lahar.sim.fakes.resource_claims import ResourceClaims
from lahar.sim.fakes.volumes import Volumes
from lahar.sim.fakes.workloads import Workloads
from lahar.sim.history import History
from lahar.sim.inputs.files import Input, Inputs, Setting
from lahar.sim.inputs.saved_state import restore_state
from lahar.sim.inputs.timeline import Timeline, start_of
from lahar.sim.recurrence import Recurrence

IDLE_LIMIT = 24 * 3600.0
"""A run with no set end stops after this long with only recurring activity, such as CronJobs."""


class Simulation:
    """A simulated cluster that runs `inputs`. `config` overrides their scheduler configurations."""

    def __init__(
        self,
        inputs: Inputs,
        config: Setting | None = None,
        *,
        scheduler_names: Sequence[str] = ("volcano",),
        default_queue: str = DEFAULT_QUEUE,
        node_selector: Collection[tuple[str, str]] = (),
        inherit_owner_annotations: bool = True,
        start: float | None = None,
        write_status: bool = False,
        validate: bool = False,
        link: Callable[[Decider, Store, ApiServer], Link] = Link,
    ) -> None:
        self.scheduler_names = tuple(scheduler_names)
        self.warnings = list(inputs.warnings)
        self.clock = Clock(start_of(inputs.objects) if start is None else start)
        self.store = Store(self.clock)
        self.server = ApiServer(self.store, self.clock, self.scheduler_names[0])
        self.history = History(self.store, self.clock)
        self.end = self.clock.start
        """When the last run ended: at `until` if given, else at the last change or input."""
        self.cut_short = False
        """Whether a run with no set end was stopped although something was still recurring."""
        self.interrupted = False
        self.until: float | None = None
        """The end that the last run was given."""
        self.idle_gpus = [(0.0, 0)]
        """From each time on, counted from the start, how many GPUs holds kept idle."""
        self._kubelet = Kubelet(self.store, self.clock)
        self._timeline = Timeline(self.store, self.server, self.clock, self.warnings)
        self._awaited = self.clock.start
        self._recurrence = Recurrence(self.store, self.clock)
        self._running: set[Entry[Pod]] = set()
        Workloads(self.store, self.server, self.clock)
        Outages(self.store, self.clock)
        Budgets(self.store, self.clock)
        Volumes(self.store, self.clock, self._await)
        DevicePlugin(self.store, self.clock)
        ResourceClaims(self.store, self.clock, self.server.generate_name)
        DeviceTaints(self.store, self.clock)
        self.store.watch(Pod, self._await_end)
        self.store.watch(Reservation, self._await_reservation)

        self.inputs = inputs
        self.configs = _configs([config] if config else inputs.scheduler_confs, self.warnings)
        """The scheduler's configurations, each with the time at which it takes effect."""
        first, *later = self.configs
        names = self.scheduler_names
        scheduler = Scheduler(
            first[1],
            scheduler_names=names,
            default_queue=default_queue,
            node_selector=node_selector,
            write_status=write_status,
            validate=validate,
            tell_controllers=self.tell_controllers,
        )
        self.warnings += restore_state(scheduler, inputs.objects, self.clock.start)
        controllers = Controllers(
            scheduler_names=names,
            inherit_owner_annotations=inherit_owner_annotations,
            write_status=write_status,
        )
        self.links = [link(each, self.store, self.server) for each in (controllers, scheduler)]
        for offset, parsed in later:
            self._at(offset, partial(self._configure_scheduler, parsed))
        for setting in inputs.controller_confs:
            self._at(setting.at, partial(self._configure_controllers, setting))
        self.submit(inputs.objects)
        self.clock.soon(self.server.ensure_queues)

    @property
    def controllers(self) -> Controllers:
        decider = self.links[0].decider
        assert isinstance(decider, Controllers)
        return decider

    @property
    def scheduler(self) -> Scheduler:
        decider = self.links[1].decider
        assert isinstance(decider, Scheduler)
        return decider

    @property
    def horizon(self) -> float:
        """The time of the last known input or pod exit, from the start. It grows as pods start."""
        return max(self._awaited, self._timeline.last) - self.clock.start

    def submit(self, objects: Sequence[Input]) -> None:
        self._timeline.schedule(objects)

    def run(
        self,
        until: float | None = None,
        tick: Callable[[], None] | None = None,
        stopping: Callable[[], bool] | None = None,
    ) -> None:
        """Run to `until`, in seconds from the start, or else until all work has finished.

        `tick` is called after each instant. The run is interrupted once `stopping` returns True.
        """
        clock, self.until = self.clock, until
        while True:
            self.interrupted = not settle(clock, self.store, self.links, stopping)
            if self.interrupted:
                self.end = clock.now
                return
            if (idle := self.scheduler.idle_gpus()) != self.idle_gpus[-1][1]:
                self.idle_gpus.append((clock.elapsed, idle))
            if self.history.devices_changed:
                self.history.note_devices(self.scheduler.devices_by_node())
            if tick is not None:
                tick()
            coming = min(clock.next_time(), *(link.wake_at for link in self.links))
            if coming > clock.start + (self.horizon + IDLE_LIMIT if until is None else until):
                break
            clock.advance(coming)
        if until is not None:
            clock.advance(max(clock.start + until, clock.now))
        self.end = (
            max(self.history.last_change, self._timeline.last) if until is None else clock.now
        )
        self.cut_short = until is None and coming < math.inf

    def tell_controllers(self, group: PodGroup) -> None:
        self.controllers.note_admitted(group)
        self.links[0].wake()

    def _await_end(self, entry: Entry[Pod]) -> None:
        """Make a run with no set end wait for this pod, unless such pods recur for ever."""
        pod = entry.obj
        if entry.gone or pod.status.phase != "Running" or not pod.spec.node_name:
            self._running.discard(entry)
        elif entry not in self._running:
            self._running.add(entry)
            end = self._kubelet.end_of(pod)
            if self._awaited < end < math.inf and not self._recurrence.recurs(entry):
                self._awaited = end

    def _await_reservation(self, entry: Entry[Reservation]) -> None:
        with suppress(InputError):
            self._await(terms_of(entry.obj).end)

    def _at(self, offset: float, action: Callable[[], None]) -> None:
        self.clock.at(self.clock.start + offset, action)
        self._await(self.clock.start + offset)

    def _await(self, time: float) -> None:
        self._awaited = max(self._awaited, time)

    def _configure_scheduler(self, config: Config) -> None:
        self.scheduler.configure(config)
        self.links[1].wake_at = self.clock.now

    def _configure_controllers(self, setting: Setting) -> None:
        with at(setting.place):
            self.controllers.configure(setting.text)
        self.links[0].wake_at = self.clock.now


class InitialState(NamedTuple):
    objects: list[Object]
    config: Config
    now: float
    warnings: list[str]


def initial_state(inputs: Inputs, config: Setting | None = None) -> InitialState:
    """Return the objects as an API server would store them, in file order, without running.

    Times are ignored: every object is applied, so the last version of each is returned.
    """
    clock = Clock(start_of(inputs.objects))
    store = Store(clock)
    warnings = list(inputs.warnings)
    Timeline(store, ApiServer(store, clock), clock, warnings).apply(inputs.objects)
    _, latest = _configs([config] if config else inputs.scheduler_confs, warnings)[-1]
    entries = sorted(store.entries(), key=lambda entry: entry.rank)
    return InitialState([entry.obj for entry in entries], latest, clock.now, warnings)


def _configs(settings: Sequence[Setting], warnings: list[str]) -> list[tuple[float, Config]]:
    """Each configuration with the time it takes effect, from 0 on. At one time, the last wins."""
    by_time = {0.0: Setting(DEFAULT_CONFIG, "the default configuration")}
    by_time |= {setting.at: setting for setting in settings}
    configs = []
    for offset, setting in sorted(by_time.items()):
        with at(setting.place):
            config = parse_config(setting.text, skip_unknown_plugins=setting.skip_unknown_plugins)
        warnings += (f"{setting.place}: {warning}" for warning in config.warnings)
        configs.append((offset, config))
    return configs
