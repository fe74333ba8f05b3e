"""One kubelet for all simulated nodes. It runs a `PodWorker` for each bound pod."""

import math
from dataclasses import dataclass

from lahar.api.core import Node
from lahar.api.pod import Pod
from lahar.sim.apiserver.clock import Clock
from lahar.sim.apiserver.patches import with_conditions
from lahar.sim.apiserver.store import Entry, Store
from lahar.sim.fakes.pod_worker import PodWorker
from lahar.sim.inputs.script import KubeletState, kubelet_state, script_of


@dataclass(slots=True, eq=False)
class _BoundPod:
    entry: Entry[Pod]
    worker: PodWorker
    due: float = math.inf


class Kubelet:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._store = store
        self._clock = clock
        self._pods: dict[str, _BoundPod] = {}
        self._states: dict[str, KubeletState] = {}
        store.watch(Pod, self._pod_changed)
        store.watch(Node, self._node_changed)

    def end_of(self, pod: Pod) -> float:
        """When a running pod will be over if it is left alone; infinity if never."""
        return self._pods[pod.metadata.uid].worker.end()

    def _node_changed(self, entry: Entry[Node]) -> None:
        meta = entry.obj.metadata
        state = KubeletState.UP if entry.gone else kubelet_state(meta.annotations)
        if state is not self._states.get(meta.name, KubeletState.UP):
            self._states[meta.name] = state
            for bound in list(self._pods.values()):
                if bound.entry.obj.spec.node_name == meta.name:
                    self._pod_changed(bound.entry)

    def _pod_changed(self, entry: Entry[Pod]) -> None:
        pod = entry.obj
        if not pod.spec.node_name:
            return
        bound = self._pods.get(pod.metadata.uid)
        if entry.gone or (pod.finished and not pod.metadata.deletion_grace_period_seconds):
            if bound is not None:
                del self._pods[pod.metadata.uid]
                self._schedule(bound, math.inf)
            return
        if bound is None:
            worker = PodWorker(pod, script_of(entry.manifest), self._clock.now)
            bound = self._pods[pod.metadata.uid] = _BoundPod(entry, worker)
        bound.worker.follow(pod, self._states.get(pod.spec.node_name, KubeletState.UP))
        self._schedule(bound, bound.worker.due())

    def _schedule(self, bound: _BoundPod, when: float) -> None:
        if when == bound.due:
            return
        bound.due = when
        if when == math.inf:
            self._clock.cancel(bound)
        else:
            self._clock.at(when, lambda: self._act(bound), key=bound)

    def _act(self, bound: _BoundPod) -> None:
        entry = bound.entry
        bound.due = math.inf
        report = bound.worker.act(self._clock.now, self._clock.timestamp)
        if report is not None:
            report["conditions"] = with_conditions(entry.manifest, report.get("conditions", []))
            self._store.update_status(entry, entry.manifest["status"] | report)
        # A pod that a dump shows as terminating may have no grace period to end.
        if entry.obj.finished and entry.obj.terminating:
            self._store.delete(entry, force=True)
