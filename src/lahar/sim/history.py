"""What happened in a simulation, noted as cheaply as it can be; `report` makes sense of it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from lahar.api.batch import Job
from lahar.api.core import Node
from lahar.api.device_claims import charge_per_device, least_charge
from lahar.api.devices import (
    DeviceClass,
    ResourceClaim,
    ResourceClaimTemplate,
    ResourceSlice,
    claim_names,
)
from lahar.api.disruptions import Cause, cause_of, disruption_of
from lahar.api.meta import Object, key_of, seconds
from lahar.api.pod import Pod, PodSpec
from lahar.api.quantity import DEVICE_CLASS, Quantity, Resources, add
from lahar.api.scheduling import PodGroup
from lahar.sim.apiserver.clock import Clock
from lahar.sim.apiserver.store import Entry, Store
from lahar.sim.inputs.fields import WORKLOADS

Outcome = Literal["succeeded", "failed", "evicted", "deleted", "running"]

FINAL_PHASES = ("Completed", "Failed", "Terminated", "Aborted")
_FAILING_PHASES = ("Failed", "Terminating", "Terminated", "Aborting", "Aborted")


@dataclass(slots=True)
class PodRun:
    """One pod's time on a node."""

    pod: Entry[Pod]
    start: float
    end: float | None = None
    outcome: Outcome = "running"
    cause: str | None = None
    """Why its work was lost."""
    lost_at: float | None = None
    """When it was evicted or disrupted, or its Job took it down for a restart or such a loss."""
    lost_with: "PodRun | None" = None
    """If its Job took it down, the pod whose loss or failure set that off."""
    devices: Resources | None = None
    """The whole devices that its claims were given for it, by class."""


@dataclass(slots=True)
class Life:
    """One object, from its creation to the time it finished or went."""

    entry: Entry[Any]
    end: float | None = None
    pauses: tuple[tuple[float, float], ...] = ()
    """From when until when a Job was suspended."""
    last_loss: float | None = None
    """When a pod of a Job was last evicted or disrupted."""
    last_mishap: PodRun | None = None
    """The last of a Job's pods that was evicted or disrupted, or failed, until it runs again."""


class History:
    def __init__(self, store: Store, clock: Clock) -> None:
        self.pod_runs: dict[Entry[Pod], PodRun] = {}
        self.lives: dict[str, Life] = {}
        """Every pod, PodGroup, Job and other workload that there has been, by uid."""
        self.sizes: list[tuple[float, str, dict[str, Quantity]]] = []
        """Each time that a node came, changed its size or went."""
        self.last_change = clock.start
        self.devices_changed = False
        """Whether `note_devices` is due."""
        self._clock = clock
        self._store = store
        self._devices: dict[str, Resources] = {}
        self._least: dict[tuple[type[Object], str], Resources] = {}
        """What each claim and template that there has been asks for at least."""
        self._node_sizes: dict[str, dict[str, Quantity]] = {}
        store.watch(Pod, self._pod_changed)
        store.watch(Node, self._node_changed)
        store.watch(Job, self._job_changed)
        for kind in (PodGroup, *WORKLOADS):
            store.watch(kind, self._changed)
        store.watch(DeviceClass, self._catalog_changed)
        store.watch(ResourceSlice, self._catalog_changed)
        store.watch(ResourceClaim, self._claim_changed)
        store.watch(ResourceClaimTemplate, self._template_changed)

    def note_devices(self, by_node: dict[str, Resources]) -> None:
        """Take note of the devices that each node reaches now."""
        before, self._devices, self.devices_changed = self._devices, by_node, False
        for name in sorted(before.keys() | by_node.keys()):
            if entry := self._store.table(Node).get(name):
                self._note_size(entry)

    def devices_wanted(self, spec: PodSpec, namespace: str) -> Resources:
        """The least that a pod's claims ask for, by class."""
        total: Resources = {}
        for entry in spec.resource_claims:
            kind = ResourceClaim if entry.resource_claim_name else ResourceClaimTemplate
            name = entry.resource_claim_name or entry.resource_claim_template_name
            add(total, self._least.get((kind, key_of(namespace, name)), {}))
        return {name: n for name, n in total.items() if name.startswith(DEVICE_CLASS)}

    def _catalog_changed(self, _entry: Entry[Any]) -> None:
        self.devices_changed = True

    def _claim_changed(self, entry: Entry[ResourceClaim]) -> None:
        if entry.obj.metadata.controller is None:
            self._least[ResourceClaim, entry.obj.key] = least_charge(entry.obj.spec.devices)

    def _template_changed(self, entry: Entry[ResourceClaimTemplate]) -> None:
        devices = entry.obj.spec.spec.devices
        self._least[ResourceClaimTemplate, entry.obj.key] = least_charge(devices)

    def _devices_of(self, pod: Pod) -> Resources | None:
        """A shared claim counts for its first pod. None if a claim has no allocation."""
        total: Resources = {}
        for name in claim_names(pod):
            entry = self._store.table(ResourceClaim).get(key_of(pod.metadata.namespace, name))
            if entry is None or entry.obj.status.allocation is None:
                return None
            claim = entry.obj
            first = (each.name for each in claim.status.reserved_for[:1])
            requests = claim.spec.devices.alternatives
            for result in claim.results if all(n == pod.metadata.name for n in first) else ():
                if result.request in requests and not result.share_id:
                    add(total, charge_per_device(requests[result.request]))
        return {name: n for name, n in total.items() if name.startswith(DEVICE_CLASS)}

    def _note(self, entry: Entry[Any], *, over: bool, since: datetime | None = None) -> None:
        """`since` dates the end of an object that is over when first seen, as in a dump."""
        obj: Object = entry.obj
        life = self.lives.get(obj.metadata.uid)
        if life is None:
            life = self.lives[obj.metadata.uid] = Life(entry)
            life.end = None if since is None else min(since.timestamp(), self._clock.now)
        if not over:
            if life.end is not None:
                life.pauses += ((life.end, self._clock.now),)
            life.end = None
        elif life.end is None:
            life.end = self.last_change = self._clock.now

    def _changed(self, entry: Entry[Any]) -> None:
        self._note(entry, over=entry.gone)

    def _job_changed(self, entry: Entry[Job]) -> None:
        state = entry.obj.status.state
        over = entry.gone or state.phase in FINAL_PHASES
        self._note(entry, over=over, since=state.last_transition_time)

    def _pod_changed(self, entry: Entry[Pod]) -> None:
        pod, now = entry.obj, self._clock.now
        over = entry.gone or pod.finished
        is_new = pod.metadata.uid not in self.lives
        self._note(entry, over=over, since=pod.finished_at if over and is_new else None)
        pod_run = self.pod_runs.get(entry)
        if pod_run is None:
            if over or not pod.spec.node_name:
                return
            pod_run = self.pod_runs[entry] = PodRun(
                entry, min(seconds(pod.status.start_time, now), now)
            )
            self.last_change = now
            job = self._job_of(pod)
            if job and job.last_mishap and job.last_mishap.pod.obj.key == pod.key:
                job.last_mishap = None
            if claim_names(pod):
                pod_run.devices = self._devices_of(pod)
        if not (over or pod.terminating):
            return
        # A pod that is told to stop reports a last phase, which is not its outcome.
        if pod_run.outcome == "running":
            pod_run.outcome = _outcome(pod)
            self._note_disruption(pod_run)
        if pod_run.lost_at is None and (entry.gone or pod.terminating):
            self._note_taken_down(pod_run)
        if over and pod_run.end is None:
            pod_run.end = now

    def _note_disruption(self, pod_run: PodRun) -> None:
        pod = pod_run.pod.obj
        disruption = disruption_of(pod)
        if (disruption or pod_run.outcome == "failed") and (job := self._job_of(pod)):
            job.last_mishap = pod_run
        if disruption:
            mark = pod.status.condition("DisruptionTarget")
            evicted = pod_run.outcome == "evicted"
            pod_run.cause = mark.message if mark and evicted else disruption.describe()
            pod_run.lost_at = self._clock.now
            if job := self._job_of(pod):
                job.last_loss = self._clock.now

    def _note_taken_down(self, pod_run: PodRun) -> None:
        """A restart also wastes the members that had succeeded, as they must run again."""
        job = self._job_of(pod_run.pod.obj)
        if job is None or job.entry.gone or job.entry.obj.metadata.deletion_timestamp:
            return
        state = job.entry.obj.status.state
        after_loss = job.last_loss is not None and job.last_loss > pod_run.start
        if state.phase == "Restarting" or (
            state.phase in _FAILING_PHASES and after_loss and pod_run.outcome == "deleted"
        ):
            pod_run.cause = " because of ".join(filter(None, (state.reason, state.message)))
            pod_run.lost_with = job.last_mishap
            pod_run.lost_at = self._clock.now

    def _job_of(self, pod: Pod) -> Life | None:
        owner = pod.metadata.controller
        life = self.lives.get(owner.uid) if owner else None
        return life if life and type(life.entry.obj) is Job else None

    def _node_changed(self, entry: Entry[Node]) -> None:
        self.devices_changed |= bool(self._store.table(ResourceSlice))
        self._note_size(entry)

    def _note_size(self, entry: Entry[Node]) -> None:
        name = entry.obj.metadata.name
        size = {} if entry.gone else entry.obj.status.allocatable
        if size and name in self._devices:
            size = {**size, **self._devices[name]}
        if size != self._node_sizes.get(name):
            self._node_sizes[name] = size
            self.sizes.append((self._clock.now, name, size))


def _outcome(pod: Pod) -> Outcome:
    cause = cause_of(pod)
    if cause in (Cause.PREEMPTED, Cause.DRAINED):
        return "evicted"
    if cause is Cause.NODE_LOST or not pod.finished:
        return "deleted"
    return "succeeded" if pod.status.phase == "Succeeded" and not cause else "failed"
