"""StatefulSets: numbered pods, their claims, and the rollout of a new template."""

from dataclasses import dataclass, field

from lahar.api.core import StatefulSet
from lahar.api.meta import Manifest, Ref
from lahar.api.pod import Pod
from lahar.api.storage import PersistentVolumeClaim
from lahar.sim.apiserver.patches import merged
from lahar.sim.apiserver.server import ApiServer
from lahar.sim.apiserver.store import Entry, Store
from lahar.sim.fakes.workloads.pods import PodControl, is_available
from lahar.sim.inputs.fields import WorkloadSpec


@dataclass(slots=True)
class _Revisions:
    current: Manifest
    """The template of the last rollout that finished. Pods below the partition keep it."""
    of_pods: dict[str, Manifest] = field(default_factory=dict)
    """By name. A pod of the input counts as made from the first template."""


class StatefulSets:
    def __init__(self, store: Store, server: ApiServer, pods: PodControl) -> None:
        self._store = store
        self._server = server
        self._pods = pods
        self._revisions: dict[Entry[StatefulSet], _Revisions] = {}

    def sync(self, entry: Entry[StatefulSet], spec: WorkloadSpec) -> None:
        owner = entry.obj
        revisions = self._revisions.setdefault(entry, _Revisions(spec.template))
        pods = {pod.obj.metadata.name: pod for pod in self._store.dependents(owner, Pod)}
        names = [f"{owner.metadata.name}-{index}" for index in range(spec.replicas)]
        self._roll(spec, revisions, [pods.get(name) for name in names])
        ordered = spec.pod_management_policy != "Parallel"
        for index, name in enumerate(names):
            pod = pods.pop(name, None)
            if pod is None or pod.gone:
                held_back = index < spec.update_strategy.rolling_update.partition
                template = revisions.current if held_back else spec.template
                revisions.of_pods[name] = template
                pod = self._create(owner, index, template, spec.volume_claim_templates)
            elif pod.obj.finished:
                self._store.delete(pod)
            if ordered and not is_available(pod.obj):
                return
        surplus = sorted(pods, key=lambda name: (len(name), name))
        for name in surplus[-1:] if ordered else surplus:
            self._store.delete(pods[name])

    def _roll(
        self, spec: WorkloadSpec, revisions: _Revisions, pods: list[Entry[Pod] | None]
    ) -> None:
        """Delete outdated pods: those that wait at once, and those that run one by one."""
        outdated = [
            (index, pod)
            for index, pod in enumerate(pods)
            if pod
            if revisions.of_pods.get(pod.obj.metadata.name, revisions.current) != spec.template
        ]
        if not outdated and all(pods):
            revisions.current = spec.template
        if not outdated or spec.update_strategy.type == "OnDelete":
            return
        due = [pod for i, pod in outdated if i >= spec.update_strategy.rolling_update.partition]
        if all(pod and is_available(pod.obj) for pod in pods):
            due = due[-1:]
        else:
            due = [pod for pod in due if not pod.obj.spec.node_name]
        for pod in due:
            self._store.delete(pod)

    def _create(
        self, owner: StatefulSet, index: int, template: Manifest, claims: tuple[Manifest, ...]
    ) -> Entry[Pod]:
        name = f"{owner.metadata.name}-{index}"
        labels = {
            "statefulset.kubernetes.io/pod-name": name,
            "apps.kubernetes.io/pod-index": str(index),
        }
        patch: Manifest = {"metadata": {"labels": labels}}
        if claims:
            given = template.get("spec", {}).get("volumes", ())
            claimed = [self._claim(owner, name, each) for each in claims]
            volumes = {each.get("name"): each for each in (*given, *claimed)}
            patch["spec"] = {"volumes": list(volumes.values())}
        return self._pods.create(owner, name, merged(template, patch))

    def _claim(self, owner: StatefulSet, pod: str, template: Manifest) -> Manifest:
        """The pod's volume for a claim template. The claim outlives the pod and the set."""
        meta = template.get("metadata", {})
        target = Ref(PersistentVolumeClaim, owner.metadata.namespace, f"{meta['name']}-{pod}")
        if target.key not in self._store.table(PersistentVolumeClaim):
            claim = {
                "apiVersion": "v1",
                "kind": "PersistentVolumeClaim",
                "metadata": {key: meta[key] for key in ("labels", "annotations") if key in meta},
                "spec": template.get("spec", {}),
            }
            self._server.create(target, claim)
        return {"name": meta["name"], "persistentVolumeClaim": {"claimName": target.name}}
