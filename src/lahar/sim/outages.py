"""What becomes of pods when their node is deleted or tainted NoExecute."""

import math
from functools import partial

from lahar.api.core import Node, Taint
from lahar.api.meta import LATEST, Manifest
from lahar.api.pod import Pod
from lahar.sim.clock import Clock
from lahar.sim.store import Entry, Store

_OUTAGES = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
_OUTAGE_SECONDS = 300
"""How long the API server lets a pod tolerate an outage, unless the pod says otherwise."""


class Outages:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._store = store
        self._clock = clock
        self._taints: dict[Entry[Node], set[Taint]] = {}
        self._residents: dict[str, dict[Entry[Pod], None]] = {}
        store.watch(Node, self._node_changed)
        store.watch(Pod, self._pod_changed)

    def _pod_changed(self, pod: Entry[Pod]) -> None:
        if node := pod.obj.spec.node_name:
            residents = self._residents.setdefault(node, {})
            if pod.gone or pod.obj.finished:
                residents.pop(pod, None)
            else:
                residents[pod] = None

    def _node_changed(self, node: Entry[Node]) -> None:
        residents = self._residents.get(node.obj.metadata.name, ())
        if node.gone:
            del self._taints[node]
            # Nothing is left to wait out their grace.
            for pod in residents:
                self._clock.soon(partial(self._store.remove, pod))
            return
        taints = [taint for taint in node.obj.spec.taints if taint.effect == "NoExecute"]
        # A pod that the input puts on a tainted node is taken to belong there.
        known = self._taints.get(node, set(taints))
        self._taints[node] = set(taints)
        for taint in taints:
            for pod in () if taint in known else residents:
                when = self._clock.now + _patience(pod.manifest, taint)
                if when < math.inf:
                    self._clock.at(when, partial(self._expel, pod, node, taint))

    def _expel(self, pod: Entry[Pod], node: Entry[Node], taint: Taint) -> None:
        if taint in self._taints.get(node, ()) and not pod.obj.finished:
            self._store.delete(pod)


def _patience(pod: Manifest, taint: Taint) -> float:
    """For how many seconds the pod tolerates the taint."""
    for toleration in pod["spec"].get("tolerations", ()):
        any_value = toleration.get("operator") == "Exists"
        if (
            toleration.get("effect", "") in ("", taint.effect)
            and toleration.get("key", "") in ("", taint.key)
            and (any_value or toleration.get("value", "") == taint.value)
        ):
            patience = toleration.get("tolerationSeconds")
            return math.inf if patience is None or patience > LATEST else float(max(patience, 0))
    return _OUTAGE_SECONDS if taint.key in _OUTAGES else 0
