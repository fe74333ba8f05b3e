"""The informer handlers of the Job controller."""

from lahar.api import keys
from lahar.api.batch import Job
from lahar.api.core import Node, PriorityClass
from lahar.api.disruptions import cause_of
from lahar.api.meta import key_of
from lahar.api.pod import Pod
from lahar.api.scheduling import DEFAULT_QUEUE, PodGroup
from lahar.api.storage import PersistentVolumeClaim
from lahar.api.tracking import STOPPED
from lahar.controllers.commands import Commands
from lahar.controllers.jobs import phases
from lahar.controllers.jobs.context import Context
from lahar.controllers.jobs.finalizers import Orphans
from lahar.controllers.jobs.job_pods import OUT_OF_SYNC
from lahar.controllers.jobs.lifecycle import Lifecycle
from lahar.controllers.jobs.pod_builder import claim_names
from lahar.controllers.jobs.quotas import Quotas
from lahar.controllers.objects import Index, owner_uid
from lahar.controllers.store import Store
from lahar.controllers.workqueue import WorkQueue

Endings = dict[tuple[str, str], int]


class JobController:
    """Enqueues a Job when it or anything that it owns changes, and runs its `Lifecycle`."""

    def __init__(
        self, store: Store, workqueue: WorkQueue, commands: Commands, default_scheduler: str
    ) -> None:
        self._workqueue = workqueue
        self._jobs = store.watch(Job, self._on_job)
        self._pods: Index[Pod] = Index()
        """By the uid of their Job, which the watch may show later than them."""
        self._lifecycles: dict[str, Lifecycle] = {}
        """By uid, for the Jobs that have been reconciled and are not being deleted."""
        self._claim_users: Index[None] = Index()
        self._endings: dict[str, Endings] = {phases.COMPLETED: {}, phases.FAILED: {}}
        self._orphans = Orphans(workqueue, self._jobs, store.watch(Pod, self._on_pod))
        self._context = Context(
            workqueue,
            commands,
            Quotas(store, workqueue, self),
            default_scheduler,
            store.watch(PodGroup, self._on_group),
            store.watch(PersistentVolumeClaim, self._on_claim),
            store.watch(PriorityClass, self._on_priority_class),
            store.watch(Node),
        )
        commands.register(Job, self)

    def endings(self) -> tuple[Endings, Endings]:
        """Return the completed Jobs and the failed Jobs, by (key, queue), for the metrics."""
        return dict(self._endings[phases.COMPLETED]), dict(self._endings[phases.FAILED])

    def phase_of(self, job: Job) -> str:
        stored = job.status.state.phase or phases.PENDING
        return self._context.unwritten.get(job.metadata.uid, stored)

    def note_admitted(self, group: PodGroup) -> None:
        """Let the group's Job create its one pod, although the group is still Pending."""
        owner = group.metadata.controller
        job = self._jobs.get(key_of(group.metadata.namespace, owner.name)) if owner else None
        if job and owner and job.metadata.uid == owner.uid:
            self._context.admitted[owner.uid] = group.metadata.uid
            self._workqueue.hasten(self, job.key)

    def reconcile(self, key: str, now: float) -> None:
        job = self._jobs.get(key)
        if job is None or job.metadata.deletion_timestamp:
            self._context.quotas.leave(key.partition("/")[0], key)
            return
        uid = job.metadata.uid
        pods = self._pods[uid].values()
        if uid not in self._lifecycles:
            self._lifecycles[uid] = Lifecycle(self._context, job, pods, now)
        self._lifecycles[uid].reconcile(job, pods, now)

    def _on_job(self, old: Job | None, new: Job | None) -> None:
        job = new or old
        assert job
        if new is None or (
            new.metadata.deletion_timestamp and not (old and old.metadata.deletion_timestamp)
        ):
            self._lifecycles.pop(job.metadata.uid, None)
            for pod in self._pods[job.metadata.uid].values():
                self._orphans.consider(pod)
        if old:
            if old.status.state.phase in self._endings:
                self._endings[old.status.state.phase].pop(_metric_labels(old), None)
            if old.spec.volumes:
                for claim in claim_names(old):
                    self._claim_users.drop(key_of(old.metadata.namespace, claim), old.key)
            if new is None:
                self._context.admitted.pop(old.metadata.uid, None)
                self._workqueue.enqueue(self, old.key)  # drops its timer
        if new:
            if new.status.state.phase in self._endings:
                self._endings[new.status.state.phase][_metric_labels(new)] = 1
            if new.spec.volumes:
                for claim in claim_names(new):
                    self._claim_users.put(key_of(new.metadata.namespace, claim), new.key, None)
            self._enqueue(new)

    def _enqueue(self, job: Job) -> None:
        # After a restart, a Job that has pods reserves quota for the rest before others take it.
        uid = job.metadata.uid
        begun = uid not in self._lifecycles and bool(self._pods[uid])
        self._workqueue.enqueue(self, job.key, first=begun)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        after = new and owner_uid(new, Job)
        before = old and owner_uid(old, Job)
        if new and after not in self._lifecycles:
            self._orphans.consider(new)
        if old and before and before != after:
            self._pods.drop(before, old.metadata.name)
            if lifecycle := self._lifecycles.get(before):
                lifecycle.observed.job_pods.remove(old, self._workqueue.now)
                self._workqueue.enqueue(self, lifecycle.key)
        if not (new and after):
            return
        self._pods.put(after, new.metadata.name, new)
        if old is None:
            self._context.admitted.pop(after, None)
        lifecycle = self._lifecycles.get(after)
        if lifecycle is None:
            owner = new.metadata.controller
            if owner and (job := self._jobs.get(key_of(new.metadata.namespace, owner.name))):
                self._enqueue(job)
        elif old is None:
            lifecycle.observed.job_pods.put(new, self._workqueue.now)
            lifecycle.creator.note_admitted(new.metadata.annotations.get(keys.TASK_SPEC, ""), new)
            if lifecycle.can_ignore_new(new):
                self._workqueue.observe(new, gone=False, ignored_by=(self, lifecycle.key))
            else:
                self._workqueue.enqueue(self, lifecycle.key)
        elif before != after or _has_changed(old, new):
            lifecycle.observed.job_pods.put(new, self._workqueue.now)
            self._workqueue.enqueue(self, lifecycle.key)

    def _on_group(self, old: PodGroup | None, new: PodGroup | None) -> None:
        group = new or old
        assert group
        if old and new and _watched_group_fields(old) == _watched_group_fields(new):
            return
        lifecycle = self._lifecycles.get(owner_uid(group, Job) or "")
        if lifecycle is None:
            if group.key in self._jobs:
                self._workqueue.enqueue(self, group.key)
        elif lifecycle.can_ignore_group():
            self._workqueue.observe(group, gone=new is None, ignored_by=(self, lifecycle.key))
        elif new and new.status.phase == "Inqueue":
            self._workqueue.hasten(self, lifecycle.key)  # its room is idle until it has pods
        else:
            self._workqueue.enqueue(self, lifecycle.key)

    def _on_claim(
        self, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None
    ) -> None:
        claim = new or old
        if claim and not (old and new):
            for key in self._claim_users[claim.key]:
                self._workqueue.enqueue(self, key)

    def _on_priority_class(self, old: PriorityClass | None, new: PriorityClass | None) -> None:
        if old is None:
            for lifecycle in self._lifecycles.values():
                if lifecycle.creator.blocker:
                    self._workqueue.enqueue(self, lifecycle.key)


def _has_changed(old: Pod, new: Pod) -> bool:
    return old.status.phase != new.status.phase or _watched_fields(old) != _watched_fields(new)


def _watched_fields(pod: Pod) -> object:
    """Return the fields of a pod whose change makes its Job reconcile. `nodeName` is not one."""
    meta, status = pod.metadata, pod.status
    containers = status.container_statuses, status.init_container_statuses
    deletion = meta.deletion_timestamp, meta.deletion_grace_period_seconds, meta.finalizers
    annotated = OUT_OF_SYNC in meta.annotations, STOPPED in meta.annotations
    return status.phase, containers, deletion, annotated, cause_of(pod)


def _watched_group_fields(group: PodGroup) -> object:
    """Return the fields of a PodGroup whose change makes its Job reconcile."""
    meta, status = group.metadata, group.status
    waiting = None if status.phase in ("Inqueue", "Running") else status
    owners = meta.owner_references
    return group.spec, meta.labels, meta.annotations, owners, meta.deletion_timestamp, waiting


def _metric_labels(job: Job) -> tuple[str, str]:
    return job.key, job.spec.queue or DEFAULT_QUEUE
