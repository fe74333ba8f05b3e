"""The allocator for persistent volumes, with kube-scheduler's volume filters."""

from collections.abc import Iterable, Iterator

from lahar.api.errors import InputError
from lahar.api.meta import Object, key_of
from lahar.api.pod import Pod
from lahar.api.storage import STORAGE_KINDS, PersistentVolume, PersistentVolumeClaim, StorageClass
from lahar.api.writes import Bind
from lahar.cluster.model.inventory import Grants
from lahar.cluster.model.task import Assignment, Task
from lahar.cluster.state import Cluster
from lahar.scheduler.allocators.volumes.binder import VolumeBinder
from lahar.scheduler.allocators.volumes.claims import Claims
from lahar.scheduler.allocators.volumes.prebind import ClaimBound
from lahar.scheduler.allocators.volumes.scoring import StorageScore, read_curve
from lahar.scheduler.allocators.volumes.topology import Topology
from lahar.scheduler.allocators.volumes.usage import Usage
from lahar.scheduler.framework.allocator import Allocator
from lahar.scheduler.framework.hints import ANY_POD_LEAVES, Hint, ObjectsChange
from lahar.scheduler.framework.policy import Policy
from lahar.scheduler.framework.precondition import Precondition
from lahar.scheduler.framework.verdict import Rejection, Verdict

VOLUME_FILTERS = ("NodeVolumeLimits", "VolumeZone", "VolumeBinding")
_HINTS = (ANY_POD_LEAVES, ObjectsChange(STORAGE_KINDS))

ClaimKeys = tuple[str, ...]


class Volumes(Allocator[ClaimKeys, ClaimKeys]):
    """A request and a grant are both the keys of the pod's claims. Pods may share a claim, so
    the volume chosen for one is recorded by claim, in the binder, and is not part of a grant."""

    watches = STORAGE_KINDS
    names_claims = True

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._claims = Claims(cluster)
        self._topology = Topology(cluster.nodes)
        self._usage = Usage(cluster, self._claims)
        self._binder = VolumeBinder(cluster, self._claims, self._topology, self._usage.users)
        self._enabled = False
        self._filters: set[str] = set()

    def configure(self, policy: Policy) -> None:
        arguments = policy.arguments("predicates", "Predicate")
        self._enabled = arguments is not None
        self._filters = {
            name
            for name in VOLUME_FILTERS
            if arguments and arguments.flag(f"predicate.{name}Enable", True)
        }
        if arguments and "VolumeBinding" in self._filters and (curve := read_curve(arguments)):
            policy.add_rule(StorageScore(curve, self._binder, self._unbound_claims))

    def refresh(self, now: float) -> None:
        self._claims.now = now

    def request(self, pod: Pod) -> ClaimKeys | None:
        keys: dict[str, None] = {}
        for volume in pod.spec.volumes:
            if source := volume.persistent_volume_claim:
                keys[key_of(pod.metadata.namespace, source.claim_name)] = None
            elif volume.ephemeral is not None:
                keys[key_of(pod.metadata.namespace, f"{pod.metadata.name}-{volume.name}")] = None
        return tuple(keys) if keys else None

    def notice(self, obj: Object) -> Iterable[str]:
        if isinstance(obj, PersistentVolumeClaim):
            self._binder.claim_changed(obj.key)
            self._usage.recount(obj.key)
        elif isinstance(obj, PersistentVolume):
            self._binder.volume_changed(obj.key)
            for key in list(self._usage.claims_of.get(obj.key, ())):
                self._usage.recount(key)
        elif isinstance(obj, StorageClass):
            for key in self._usage.users:
                self._usage.recount(key)
        return ()

    def recover(self, task: Task, row: int) -> ClaimKeys:
        return self.request_of(task)

    def count(self, task: Task, row: int, grant: ClaimKeys, sign: int) -> None:
        for key in grant:
            self._usage.count(task, key, row, sign)
        if sign < 0:
            for key in grant:
                self._binder.drop_if_unused(key)
        elif not task.confirmed and "VolumeBinding" in self._filters:
            self._binder.assume_for(task, grant, row)

    def filter(self, task: Task) -> list[Rejection]:
        try:
            return list(self._rejections(task)) if self._enabled else []
        except InputError as error:
            return [Rejection(self.cluster.nodes.present, Verdict.NEVER, str(error))]

    def hints(self, task: Task) -> Iterable[Hint]:
        return _HINTS if self._enabled else ()

    def couples_nodes(self, task: Task) -> bool:
        # The node of the first pod to use an unbound claim decides where the others may go.
        claims = map(self._claims.stored.get, self.request_of(task))
        return any(each is not None and not each.bound for each in claims)

    def choose(self, task: Task, row: int, earlier: Grants, prefer: ClaimKeys | None) -> ClaimKeys:
        return self.request_of(task)

    def prebind(self, assignment: Assignment, bind: Bind, now: float) -> Iterator[Precondition]:
        keys = self.request_of(assignment.task)
        for key in self._unbound(assignment.task):
            yield ClaimBound(self._binder, assignment, key, keys)

    def is_ready(self, assignment: Assignment) -> bool:
        return not any(self._unbound(assignment.task))

    def _unbound_claims(self, task: Task) -> list[PersistentVolumeClaim]:
        if self not in task.shape.requests:
            return []
        return [each for each in self._claims.usable(task, self.request_of(task)) if not each.bound]

    def _unbound(self, task: Task) -> Iterator[str]:
        for key in self.request_of(task) if "VolumeBinding" in self._filters else ():
            claim = self._claims.existing(task, key)
            if claim is None or not claim.bound:
                yield key

    def _rejections(self, task: Task) -> Iterator[Rejection]:
        keys = self.request_of(task)
        if "VolumeBinding" in self._filters:
            claims = self._claims.usable(task, keys)
            for option in self._binder.options([each for each in claims if not each.bound]):
                yield Rejection(~option.nodes, Verdict.NEVER, option.reason)
        else:
            claims = [self._claims.find(task, key) for key in keys]
        for claim in claims:
            if volume := self._claims.volumes.get(claim.spec.volume_name):
                yield from self._out_of_reach(task, claim, volume)
            if "ReadWriteOncePod" in claim.spec.access_modes:
                yield self._usage.exclusive(task, claim)
        if "NodeVolumeLimits" in self._filters:
            yield from self._usage.limits(claims)

    def _out_of_reach(
        self, task: Task, claim: PersistentVolumeClaim, volume: PersistentVolume
    ) -> Iterator[Rejection]:
        if "VolumeBinding" in self._filters and volume.spec.node_affinity.required:
            reason = f"out of reach of volume {volume.key}"
            yield Rejection(~self._topology.of_volume(volume), Verdict.NEVER, reason)
        # kube-scheduler does not read the zone labels of an ephemeral volume.
        if "VolumeZone" in self._filters and claim.key not in task.pod.claim_templates:
            if (outside := self._topology.outside_zones(volume)) is not None:
                yield Rejection(outside, Verdict.NEVER, f"outside the zone of volume {volume.key}")
