"""Syncs a Job's PodGroup, claims and plugin objects, and deletes its unwanted pods."""

from itertools import islice

import msgspec

from lahar.api.batch import Job
from lahar.api.meta import Manifest, Ref, key_of
from lahar.api.scheduling import PodGroup, PodGroupSpec
from lahar.api.storage import PersistentVolumeClaim
from lahar.api.templates import group_name
from lahar.api.writes import Delete
from lahar.controllers.jobs import podgroup
from lahar.controllers.jobs.context import Context
from lahar.controllers.jobs.job_info import JobInfo
from lahar.controllers.jobs.job_pods import JobPods
from lahar.controllers.jobs.plugin_objects import PluginObjects
from lahar.controllers.jobs.pod_builder import claim_names
from lahar.controllers.jobs.progress import gang_is_lost, may_reach_min_success
from lahar.controllers.objects import creation, owned_by, owner_uid, send_patch
from lahar.controllers.workqueue import STEP_BUDGET, Expectation


class OwnedObjects:
    """The objects that one Job owns. `PodCreator` creates its pods."""

    def __init__(self, context: Context, job: Job, info: JobInfo, sizes: str) -> None:
        self._context, self._workqueue = context, context.workqueue
        self._group = Ref(PodGroup, job.metadata.namespace, group_name(job))
        self._group_keys = self._group.key, job.key
        self._group_spec: Manifest = {}
        self._group_inputs: tuple[object, ...] = ()
        self._checked: PodGroupSpec | None = None
        """The spec that was last found to be right for those inputs."""
        self._claims_named = False
        self._plugin_objects = PluginObjects(self._workqueue, job, info, sizes)
        self.plugins_ready: bool | None = None
        """True if the plugins' objects exist, False if they are deleted, None while they change."""

    def group(self, job: Job) -> PodGroup | None:
        groups = self._context.groups
        if group := groups.get(self._group_keys[0]):
            return group
        # Old releases of Volcano named it as the Job.
        group = groups.get(self._group_keys[1])
        ours = group and (
            owner_uid(group, Job) == job.metadata.uid or not group.metadata.owner_references
        )
        return group if ours else None

    def ensure_group(self, job: Job, job_pods: JobPods) -> PodGroup | None:
        """Create or update the PodGroup. Return it once it exists with the right minMember."""
        group = self.group(job)
        if group is None:
            if not self._workqueue.in_flight(self._group):
                write = podgroup.group_creation(job, self._wanted_spec(job, job_pods))
                self._workqueue.send(write, job.ref, reason="PodGroupError")
        elif patch := self.group_patch(job, job_pods, group):
            send_patch(self._workqueue, group, patch, conditional=False)
            if group.spec.min_member != self._group_spec["minMember"]:
                return None
        return group

    def group_patch(self, job: Job, job_pods: JobPods, group: PodGroup) -> Manifest:
        """Return the patch that brings the PodGroup up to date. Empty if it is."""
        spec = self._wanted_spec(job, job_pods)
        if group.spec == self._checked:
            return {}
        patch = podgroup.group_patch(job, group, spec)
        if not patch:
            self._checked = group.spec
        return patch

    def _wanted_spec(self, job: Job, job_pods: JobPods) -> Manifest:
        excused = _excused(job_pods)
        inputs = (job_pods.info, excused, job.metadata.labels, job.metadata.annotations)
        if inputs != self._group_inputs:
            self._group_inputs, self._checked = inputs, None
            self._group_spec = podgroup.group_spec(job_pods.info, excused, self._context.priority)
        return self._group_spec

    def is_creating_group(self) -> bool:
        return self._workqueue.is_first_try(self._group)

    def delete_group(self, job: Job) -> bool:
        """Delete the PodGroup. Return True once it is gone."""
        group = self.group(job)
        if group and not group.metadata.deletion_timestamp:
            self._workqueue.send(Delete(group.ref), job.ref, reason="PodGroupError")
        return group is None and not self._workqueue.in_flight(self._group)

    def ensure_plugin_objects(self, job: Job, info: JobInfo) -> None:
        self.plugins_ready = not info.plugins or self._plugin_objects.ensure(job, info) or None

    def delete_plugin_objects(self, job: Job) -> None:
        self.plugins_ready = False if self._plugin_objects.delete(job) else None

    def ensure_claims(self, job: Job) -> bool:
        """Create the claims of `spec.volumes`. Return True once all exist."""
        namespace, names, ready = job.metadata.namespace, claim_names(job), True
        for volume, name in zip(job.spec.volumes, names, strict=True):
            if key_of(namespace, name) in self._context.claims:
                continue
            ready = False
            if volume.volume_claim is None:
                message = f"Waiting for PersistentVolumeClaim {name}, which does not exist"
                self._workqueue.warn(job.ref, "PVCError", message)
            else:
                target = Ref(PersistentVolumeClaim, namespace, name)
                body = {"spec": volume.volume_claim}
                write = creation(target, {"ownerReferences": owned_by(job)}, body)
                self._workqueue.send(write, job.ref, reason="PVCError")
        if ready and not self._claims_named:
            self._name_claims(job, names)
        return ready

    def _name_claims(self, job: Job, names: list[str]) -> None:
        """Write generated claim names into the spec.

        It only informs, so a denial is not retried.
        """

        def answered(expectation: Expectation) -> None:
            self._claims_named = expectation.denials > 0

        if not all(volume.volume_claim_name for volume in job.spec.volumes):
            volumes = [
                msgspec.to_builtins(volume) | {"volumeClaimName": name}
                for volume, name in zip(job.spec.volumes, names, strict=True)
            ]
            send_patch(self._workqueue, job, {"spec": {"volumes": volumes}}, on_done=answered)

    def delete_pods(self, job: Job, job_pods: JobPods) -> None:
        def answered(expectation: Expectation) -> None:
            if pod := job_pods.unwanted.get(expectation.target.name):
                job_pods.undeleted[expectation.target.name] = pod

        for name, pod in list(islice(job_pods.undeleted.items(), STEP_BUDGET + 1)):
            if self._workqueue.in_flight(pod.ref):
                continue
            if not self._workqueue.spend():
                return
            self._workqueue.send(Delete(pod.ref), job.ref, on_done=answered)
            job_pods.note_deleted(pod)
            del job_pods.undeleted[name]


def _excused(job_pods: JobPods) -> dict[str, int]:
    """Return, by task, how many pods have ended that the gang must do without."""
    # The Job can do without its failed pods, so they must not keep the others from starting.
    spared = ~0 if may_reach_min_success(job_pods) and gang_is_lost(job_pods) else 0
    if not (spared or job_pods.history.succeeded):
        return {}
    return {
        name: gone.bit_count()
        for name, task_pods in job_pods.by_task.items()
        if (gone := job_pods.succeeded(name) & ~task_pods.present | task_pods.failed & spared)
    }
