"""Turns changes of objects into rows. It does no I/O, and serves a cluster and a simulation alike.

Each kind has a watch of its own, so a pod may be seen before its Job, PodGroup or claim, or after
they have gone. It waits a little for them, and what has gone is remembered a little longer.
"""

import logging
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from lahar.api import keys
from lahar.api.batch import Job
from lahar.api.core import SYSTEM_PRIORITIES, Node, PriorityClass
from lahar.api.devices import DeviceClass, ResourceClaim, ResourceClaimTemplate, ResourceSlice
from lahar.api.errors import InputError
from lahar.api.gpu_models import MODEL_LABELS
from lahar.api.kinds import group_of
from lahar.api.meta import Object, OwnerReference, Ref, key_of, seconds
from lahar.api.pod import Pod
from lahar.api.quantity import CPU
from lahar.api.requests import pod_requests
from lahar.api.scheduling import HyperNode, PodGroup, Queue
from lahar.history import jobs, runs
from lahar.history.gpus import Gpus
from lahar.history.jobs import BatchJob, Describer, KnownJob
from lahar.history.rows import Batch, Change, PodRow, Source, storable
from lahar.history.shapes import as_json, manifest_of, shape_of

log = logging.getLogger(__name__)

KINDS: tuple[type[Object], ...] = (
    *(Node, Queue, PriorityClass, HyperNode),
    *(DeviceClass, ResourceSlice, ResourceClaimTemplate, ResourceClaim),
    *(Job, BatchJob, PodGroup, Pod),
)
PATIENCE = 10.0
_REMEMBERED = 20.0
_OWNERS = {(group_of(each.resource.api_version), "Job") for each in (Job, BatchJob)}


@dataclass(slots=True, eq=False)
class _KnownPod:
    pod: Pod
    waits_until: float
    job: KnownJob | None = None
    row: PodRow | None = None
    marked_evicted: bool = False
    ending: runs.Ending | None = None
    ended: float | None = None
    gone: bool = False


class Tracker:
    """`ran` is called when a pod's row changes, with the row before, if any, and the new one."""

    def __init__(
        self,
        began: float,
        user_keys: Sequence[str] = (),
        model_labels: Sequence[str] = (),
        ran: Callable[[PodRow | None, PodRow], None] = lambda old, new: None,
    ) -> None:
        self.manifests: dict[tuple[str, str], str] = {}
        """By kind and key, the last version that was recorded of each node, queue and the like."""
        self._began = began
        self._ran = ran
        self._gpus = Gpus((*model_labels, *MODEL_LABELS))
        self._priorities = dict(SYSTEM_PRIORITIES)
        self._describer = Describer(user_keys, self._gpus, self._priorities)
        self._batch = Batch()
        self._uids: dict[tuple[str, str], str] = {}
        self._jobs: dict[str, KnownJob] = {}
        self._pods: dict[str, _KnownPod] = {}
        self._members: dict[str, KnownJob] = {}
        """The job of each Job and PodGroup, by the object's own uid."""
        self._groups: dict[str, list[KnownJob]] = {}
        """By the key that pods name it by, the jobs that a PodGroup stands for, oldest first."""
        self._due: dict[KnownJob | _KnownPod, None] = {}
        self._expiring: deque[tuple[float, Callable[[], None]]] = deque()

    def observe(self, obj: Object, now: float, *, gone: bool = False, missed: bool = False) -> None:
        """`missed` is for an object that went unseen, and was last known to be there at `now`."""
        try:
            if isinstance(obj, Pod):
                self._on_pod(obj, now, gone, missed)
            elif isinstance(obj, Job | BatchJob | PodGroup):
                self._on_work(obj, now, gone, missed)
            else:
                self._on_other(obj, now, gone)
        except Exception as error:  # one object must not stop the record of all others
            _report(obj, error)

    def close_absent(self, open_jobs: set[str], open_pods: set[str], last_seen: float) -> None:
        """After the first lists, close what an earlier recorder left open and is not there now."""
        self._batch.missed_jobs |= dict.fromkeys(open_jobs - self._jobs.keys(), last_seen)
        self._batch.missed_pods |= dict.fromkeys(open_pods - self._pods.keys(), last_seen)
        for place in self.manifests.keys() - self._uids.keys():
            self._change(place, last_seen, None)

    def drain(self, now: float, *, last: bool = False) -> Batch:
        """The rows that have changed. The `last` time, no pod waits for other objects."""
        due, self._due = self._due, {}
        # Jobs are stored in the order of their arrival, which breaks ties in a replay.
        for each in due:
            try:
                if isinstance(each, KnownJob):
                    self._describe(each)
                elif not self._settle(each, is_late=last or now >= each.waits_until):
                    self._due[each] = None
            except Exception as error:
                if isinstance(each, KnownJob):
                    _report(each.owner or each.group or each.pod, error)
                else:
                    _report(each.pod, error)
                    if each.gone:
                        self._forget_pod(each)
        while self._expiring and self._expiring[0][0] <= now:
            self._expiring.popleft()[1]()
        batch, self._batch = self._batch, Batch()
        return batch

    @property
    def holds_back(self) -> bool:
        """Whether a pod that has gone still waits, so that no list could bring it back."""
        return any(isinstance(each, _KnownPod) and each.gone for each in self._due)

    def _on_pod(self, pod: Pod, now: float, gone: bool, missed: bool) -> None:
        known = self._pods.get(pod.metadata.uid)
        if known is None:
            known = self._pods[pod.metadata.uid] = _KnownPod(pod, now + PATIENCE)
        elif not known.pod.spec.node_name and (pod.spec.node_name or gone):
            known.waits_until = now + PATIENCE
        known.gone = gone
        if known.ended is None:
            known.pod = pod
            known.marked_evicted |= runs.is_marked_evicted(pod)
            # A pod that is told to stop reports a last phase, which is not its outcome.
            if known.ending is None and (pod.finished or pod.terminating or (gone and not missed)):
                known.ending = runs.ending_of(pod, marked_evicted=known.marked_evicted)
            if pod.finished or gone:
                known.ended = runs.end_of(pod, now)
        elif not gone:
            return
        self._due[known] = None

    def _on_work(
        self, obj: Job | BatchJob | PodGroup, now: float, gone: bool, missed: bool
    ) -> None:
        meta = obj.metadata
        job = self._members.get(meta.uid)
        if job is None:
            if not (uid := _job_uid(obj)):
                return
            job = self._members[meta.uid] = self._job(uid)
            if isinstance(obj, PodGroup) and uid == meta.uid:
                self._groups.setdefault(obj.key, []).append(job)
        if isinstance(obj, PodGroup):
            job.group, job.is_described = obj, False
        else:
            job.is_described &= job.owner is not None and _is_same_but_status(job.owner, obj)
            job.owner = obj
        if job.uid == meta.uid:
            job.gone = gone
            if ending := jobs.ending_of(obj):
                job.outcome, job.closed = ending[0], seconds(ending[1], job.closed or now)
            elif gone:
                job.outcome, job.closed = "unknown" if missed else "cancelled", now
            else:
                job.outcome = job.closed = None
        self._due[job] = None
        if gone:
            self._expiring.append((now + _REMEMBERED, partial(self._forget_work, obj.ref)))

    def _on_other(self, obj: Object, now: float, gone: bool) -> None:
        place, uid = (obj.resource.kind, obj.key), obj.metadata.uid
        if not gone:
            self._uids[place] = uid
            self._gpus.observe(obj)
            if isinstance(obj, PriorityClass):
                self._priorities[obj.key] = obj.value
            # A claim that was made for a pod is made again in a replay.
            if not (isinstance(obj, ResourceClaim) and obj.metadata.controller):
                made = min(max(seconds(obj.metadata.creation_timestamp), self._began), now)
                since = now if place in self.manifests else made
                self._change(place, since, as_json(manifest_of(obj)))
        elif self._uids.get(place, uid) == uid:  # else another has taken its name
            self._uids.pop(place, None)
            self._change(place, now, None)
            self._expiring.append((now + _REMEMBERED, partial(self._forget_other, obj)))

    def _change(self, place: tuple[str, str], now: float, manifest: str | None) -> None:
        if manifest != self.manifests.get(place):
            self._batch.changes.append(Change(*place, now, manifest))
            if manifest is None:
                del self.manifests[place]
            else:
                self.manifests[place] = manifest

    def _describe(self, job: KnownJob) -> None:
        if job.source is Source.PODS and not job.pod:
            return
        if job.row and (job.is_described or job.is_emptied):
            row = job.row._replace(closed=job.closed, outcome=job.outcome)
        else:
            row, job.is_described = self._describer.row(job), True
        if row != job.row:
            job.row = self._batch.jobs[job.uid] = row
        if job.gone and job.owner:  # its row is all that a late pod needs
            job.owner, job.pod, job.is_emptied = type(job.owner)(), None, True

    def _settle(self, known: _KnownPod, *, is_late: bool) -> bool:
        """Bring the pod's row up to date. Returns False if it waits for another object."""
        pod, old = known.pod, known.row
        if old is None or old.started is None:
            if known.job is None:
                known.job = self._find_job(known, is_late=is_late)
            if not (job := known.job) or not (is_late or self._has_all(job, pod)):
                return False
            if job.pod is None and not job.is_emptied:
                job.pod, job.is_described = pod, False
            self._describe(job)
            row = self._new_row(job, pod)
        else:
            row = old._replace(started=runs.start_of(pod))
        if known.ended is not None:
            ending = known.ending or runs.Ending("unknown")
            row = row._replace(
                ended=known.ended, exit_code=runs.exit_code_of(pod), **ending._asdict()
            )
        if row != old:
            known.row = self._batch.pods[row.uid] = row
            self._ran(old, row)
        if known.gone:
            self._forget_pod(known)
        return True

    def _find_job(self, known: _KnownPod, *, is_late: bool) -> KnownJob | None:
        pod = known.pod
        meta, reference = pod.metadata, pod.metadata.controller
        uid, named = (reference or meta).uid, meta.annotations.get(keys.GROUP_NAME)
        if named and named != f"podgroup-{uid}" and not (reference and _is_volcanos(reference)):
            found = _group_for(pod, self._groups.get(key_of(meta.namespace, named), []))
            # If that has gone, the pod may belong to a namesake that is yet to be seen.
            if found and (is_late or not found.gone):
                uid = found.uid
            elif not (is_late and (pod.spec.node_name or known.gone)):
                return None
        return self._job(uid)

    def _has_all(self, job: KnownJob, pod: Pod) -> bool:
        """Whether all that the pod's row depends on has been seen."""
        reference = pod.metadata.controller
        if job.source is Source.PODS:
            if reference and (group_of(reference.api_version), reference.kind) in _OWNERS:
                return False
        if not pod.spec.node_name:
            return True
        lacks_group = keys.GROUP_NAME in pod.metadata.annotations and job.group is None
        return (isinstance(job.owner, Job) or not lacks_group) and self._gpus.knows_claims(pod)

    def _new_row(self, job: KnownJob, pod: Pod) -> PodRow:
        assert job.row
        meta, node, requests = pod.metadata, pod.spec.node_name, pod_requests(pod.spec)
        gpus = self._gpus.held(pod, requests)
        uses_card = gpus or pod.spec.resource_claims or any("gpu" in name for name in requests)
        return PodRow(
            uid=meta.uid,
            job=job.uid,
            namespace=meta.namespace,
            name=meta.name,
            task=storable(meta.setting(keys.TASK_SPEC) or ""),
            queue=job.row.queue,
            username=job.row.username,
            node=node,
            model=storable(self._gpus.model(node)) if node and uses_card else "",
            gpus=float(gpus),
            cpus=requests.get(CPU, 0) / 1000,
            shape=as_json(shape_of(meta, pod.spec)),
            created=seconds(meta.creation_timestamp),
            started=runs.start_of(pod),
        )

    def _job(self, uid: str) -> KnownJob:
        """The job, which is remembered until `_release` has been called as often."""
        if (job := self._jobs.get(uid)) is None:
            job = self._jobs[uid] = KnownJob(uid)
        job.references += 1
        return job

    def _release(self, job: KnownJob) -> None:
        job.references -= 1
        if not job.references:
            del self._jobs[job.uid]

    def _forget_pod(self, known: _KnownPod) -> None:
        del self._pods[known.pod.metadata.uid]
        self._gpus.forget(known.pod)
        if known.job:
            self._release(known.job)

    def _forget_work(self, ref: Ref) -> None:
        if job := self._members.pop(ref.uid, None):
            self._release(job)
            if ref.kind is PodGroup and job in (namesakes := self._groups.get(ref.key, [])):
                namesakes.remove(job)
                if not namesakes:
                    del self._groups[ref.key]

    def _forget_other(self, obj: Object) -> None:
        if (obj.resource.kind, obj.key) not in self._uids:
            self._gpus.forget(obj)


def _job_uid(obj: Job | BatchJob | PodGroup) -> str:
    """The uid of the job that the object tells of, or the empty string if it adds nothing."""
    meta = obj.metadata
    if isinstance(obj, BatchJob) and keys.GROUP_NAME in obj.spec.template.metadata.annotations:
        return ""
    if isinstance(obj, PodGroup):
        if meta.controller and _is_volcanos(meta.controller):
            return ""
        if obj.is_automatic:
            return meta.name.removeprefix("podgroup-")
    return meta.uid


def _group_for(pod: Pod, namesakes: list[KnownJob]) -> KnownJob | None:
    """Of PodGroups that have had one name, the newest that is older than the pod."""
    created = seconds(pod.metadata.creation_timestamp)
    for job in reversed(namesakes):
        if job.group and seconds(job.group.metadata.creation_timestamp) <= created:
            return job
    return namesakes[-1] if namesakes else None


def _is_same_but_status(old: Job | BatchJob, new: Job | BatchJob) -> bool:
    one, other = old.metadata, new.metadata
    return (one.labels, one.annotations, old.spec) == (other.labels, other.annotations, new.spec)


def _is_volcanos(owner: OwnerReference) -> bool:
    return (owner.api_version, owner.kind) == Job.resource[:2]


def _report(obj: Object | None, error: Exception) -> None:
    name = f"{obj.resource.kind} {obj.key}" if obj else "a job"
    if isinstance(error, InputError):
        log.warning("Not recording %s: %s", name, error)
    else:
        log.error("A bug in Lahar, on %s", name, exc_info=error)
