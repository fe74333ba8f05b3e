"""Fake node lifecycle, taint eviction and pod garbage collection controllers."""

import math
from functools import partial

from lahar.api.core import Node, Taint
from lahar.api.disruptions import disruption_target
from lahar.api.meta import LATEST, Manifest
from lahar.api.pod import Pod
from lahar.sim.apiserver.clock import Clock
from lahar.sim.apiserver.patches import with_conditions
from lahar.sim.apiserver.store import Entry, Store
from lahar.sim.inputs.script import KubeletState, kubelet_state

_UNREACHABLE = "node.kubernetes.io/unreachable"
_OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"
_OUTAGES = ("node.kubernetes.io/not-ready", _UNREACHABLE)
_NODE_GRACE_SECONDS = 50
"""How long a node may be silent before it is marked unreachable."""
_DEFAULT_TOLERATION_SECONDS = 300
"""How long the API server lets a pod tolerate an outage, unless the pod says otherwise."""


class Outages:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._store = store
        self._clock = clock
        self._taints: dict[Entry[Node], set[Taint]] = {}
        self._pods_by_node: dict[str, dict[Entry[Pod], None]] = {}
        self._down: set[Entry[Node]] = set()
        store.watch(Node, self._node_changed)
        store.watch(Pod, self._pod_changed)

    def _pod_changed(self, pod: Entry[Pod]) -> None:
        if node := pod.obj.spec.node_name:
            pods = self._pods_by_node.setdefault(node, {})
            if pod.gone:
                pods.pop(pod, None)
            else:
                pods[pod] = None

    def _node_changed(self, node: Entry[Node]) -> None:
        pods = self._pods_by_node.get(node.obj.metadata.name, ())
        self._follow_kubelet(node)
        if node.gone:
            del self._taints[node]
            for pod in pods:
                self._clock.soon(partial(self._collect, pod))
            return
        taints = [taint for taint in node.obj.spec.taints if taint.effect == "NoExecute"]
        # A pod that the input puts on a tainted node is taken to belong there.
        known = self._taints.get(node, set(taints))
        self._taints[node] = set(taints)
        for taint in taints:
            for pod in () if taint in known else pods:
                when = self._clock.now + _toleration_seconds(pod.manifest, taint)
                if when < math.inf:
                    self._clock.at(when, partial(self._evict, pod, node, taint))

    def _follow_kubelet(self, node: Entry[Node]) -> None:
        state = kubelet_state(node.obj.metadata.annotations)
        down = state is KubeletState.DOWN and not node.gone
        if down and node not in self._down:
            when = self._clock.now + _NODE_GRACE_SECONDS
            self._down.add(node)
            self._clock.at(
                when, partial(self._set_reachable, node, reachable=False), key=(self, node)
            )
        elif not down and node in self._down:
            self._down.remove(node)
            self._clock.cancel((self, node))
            self._clock.soon(partial(self._set_reachable, node, reachable=True))

    def _set_reachable(self, node: Entry[Node], *, reachable: bool) -> None:
        if node.gone:
            return
        taints = node.manifest.get("spec", {}).get("taints", ())
        taints = [taint for taint in taints if taint["key"] != _UNREACHABLE]
        if not reachable:
            taints += (
                {"key": _UNREACHABLE, "effect": each} for each in ("NoSchedule", "NoExecute")
            )
        ready = {"type": "Ready", "status": "True" if reachable else "Unknown"}
        status = {"conditions": with_conditions(node.manifest, [ready])}
        self._store.patch(node, {"spec": {"taints": taints or None}, "status": status})

    def _evict(self, pod: Entry[Pod], node: Entry[Node], taint: Taint) -> None:
        if taint not in self._taints.get(node, ()) or pod.gone:
            return
        if not pod.obj.terminating:
            self._disrupt(pod, "DeletionByTaintManager", "Its node has a NoExecute taint", {})
            self._store.delete(pod)
        if taint.key == _OUT_OF_SERVICE and node in self._down:
            self._collect(pod)

    def _collect(self, pod: Entry[Pod]) -> None:
        """No kubelet is left to end the pod, so the garbage collector does."""
        if not (pod.gone or pod.obj.finished):
            self._disrupt(pod, "DeletionByPodGC", "Its node is gone", {"phase": "Failed"})
        self._store.delete(pod, force=True)

    def _disrupt(self, pod: Entry[Pod], reason: str, message: str, status: Manifest) -> None:
        condition = disruption_target(reason, message, self._clock.timestamp)
        conditions = with_conditions(pod.manifest, [condition])
        self._store.patch(pod, {"status": status | {"conditions": conditions}})


def _toleration_seconds(pod: Manifest, taint: Taint) -> float:
    """For how many seconds the pod tolerates the taint."""
    for toleration in pod["spec"].get("tolerations", ()):
        any_value = toleration.get("operator") == "Exists"
        if (
            toleration.get("effect", "") in ("", taint.effect)
            and toleration.get("key", "") in ("", taint.key)
            and (any_value or toleration.get("value", "") == taint.value)
        ):
            seconds = toleration.get("tolerationSeconds")
            return math.inf if seconds is None or seconds > LATEST else float(max(seconds, 0))
    return _DEFAULT_TOLERATION_SECONDS if taint.key in _OUTAGES else 0
