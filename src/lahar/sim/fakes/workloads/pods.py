"""Creates, deletes and counts the pods of workloads."""

from collections import defaultdict

from lahar.api.meta import Manifest, Object, Ref
from lahar.api.pod import Pod
from lahar.sim.apiserver.server import ApiServer
from lahar.sim.apiserver.store import Entry, Store


class PodControl:
    def __init__(self, store: Store, server: ApiServer) -> None:
        self._store = store
        self._server = server
        self._live: dict[str, dict[Entry[Pod], None]] = defaultdict(dict)

    def observe(self, entry: Entry[Pod], owner_uid: str) -> None:
        if entry.gone or entry.obj.finished or entry.obj.terminating:
            self._live[owner_uid].pop(entry, None)
        else:
            self._live[owner_uid][entry] = None

    def live(self, owner: Object) -> dict[Entry[Pod], None]:
        """Its pods that have not ended and are not being deleted, oldest first."""
        return self._live[owner.metadata.uid]

    def scale(self, owner: Object, template: Manifest, size: int) -> None:
        for _ in range(size - len(self.live(owner))):
            self.create(owner, self.new_name(owner), template)
        for pod in self.surplus(owner, size):
            self._store.delete(pod)

    def surplus(self, owner: Object, size: int) -> list[Entry[Pod]]:
        """The pods beyond `size`: those that wait before those that run, and new before old."""
        live = self.live(owner)
        if len(live) <= size:
            return []
        return sorted(live, key=lambda pod: not pod.obj.spec.node_name)[size:]

    def new_name(self, owner: Object, infix: str = "") -> str:
        meta = owner.metadata
        return self._server.generate_name(Pod, meta.namespace, f"{meta.name}-{infix}")

    def create(self, owner: Object, name: str, template: Manifest) -> Entry[Pod]:
        meta = template.get("metadata", {}) | {"ownerReferences": [reference_to(owner)]}
        manifest = template | {"apiVersion": "v1", "kind": "Pod", "metadata": meta}
        return self._server.create(Ref(Pod, owner.metadata.namespace, name), manifest)


def is_available(pod: Pod) -> bool:
    return pod.status.phase == "Running" and not pod.terminating


def reference_to(owner: Object) -> Manifest:
    return {
        "apiVersion": owner.resource.api_version,
        "kind": owner.resource.kind,
        "name": owner.metadata.name,
        "uid": owner.metadata.uid,
        "controller": True,
        "blockOwnerDeletion": True,
    }
