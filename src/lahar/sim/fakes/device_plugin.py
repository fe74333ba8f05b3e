"""A fake device plugin: it releases a node's lock once a pod with cards or chips is bound there."""

from functools import partial

from lahar.api.core import Node
from lahar.api.keys import GPU_INDEX, VGPU_IDS
from lahar.api.pod import Pod
from lahar.sim.apiserver.clock import Clock
from lahar.sim.apiserver.store import Entry, Store

_LOCKS = {VGPU_IDS: "hamivgpu", GPU_INDEX: "gpu", "hami.io/bind-phase": "hami.io/mutex.lock"}


class DevicePlugin:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._store = store
        self._clock = clock
        store.watch(Node, self._node_changed)

    def _node_changed(self, entry: Entry[Node]) -> None:
        if not entry.obj.metadata.annotations.keys().isdisjoint(_LOCKS.values()):
            self._store.watch(Pod, self._pod_changed)

    def _pod_changed(self, entry: Entry[Pod]) -> None:
        pod = entry.obj
        if not pod.spec.node_name or pod.status.phase != "Pending":
            return
        node = self._store.table(Node).get(pod.spec.node_name)
        for annotation, lock in _LOCKS.items():
            if (
                node
                and lock in node.obj.metadata.annotations
                and annotation in pod.metadata.annotations
            ):
                self._clock.soon(partial(self._unlock, node, lock))

    def _unlock(self, node: Entry[Node], lock: str) -> None:
        if not node.gone:
            self._store.patch(node, {"metadata": {"annotations": {lock: None}}})
