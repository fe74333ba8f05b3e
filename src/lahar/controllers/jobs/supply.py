"""Creating and deleting what a Job owns, to match its stored phase. `creation` makes its pods."""

from itertools import islice

import msgspec

from lahar.api.batch import Job
from lahar.api.meta import Manifest, Ref, key_of
from lahar.api.scheduling import PodGroup, PodGroupSpec
from lahar.api.storage import PersistentVolumeClaim
from lahar.api.templates import group_name
from lahar.api.writes import Delete
from lahar.controllers.agenda import STEP_BUDGET, Ticket
from lahar.controllers.jobs import gang
from lahar.controllers.jobs.context import Context
from lahar.controllers.jobs.pods import claim_names
from lahar.controllers.jobs.progress import gang_is_lost, may_reach_min_success
from lahar.controllers.jobs.roster import Roster
from lahar.controllers.objects import amend, creation, owned_by, owner_uid


class Supply:
    def __init__(self, context: Context, job: Job) -> None:
        self._context, self._agenda = context, context.agenda
        self._group = Ref(PodGroup, job.metadata.namespace, group_name(job))
        self._group_keys = self._group.key, job.key
        self._group_spec: Manifest = {}
        self._group_inputs: tuple[object, ...] = ()
        self._checked: PodGroupSpec | None = None
        """The spec that was last found to be right for those inputs."""
        self._claims_named = False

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

    def provide_group(self, job: Job, roster: Roster) -> PodGroup | None:
        """The PodGroup, once it exists and has the gang's size."""
        group = self.group(job)
        if group is None and self._agenda.busy(self._group):
            return None
        # The Job can do without its failed pods, so they must not keep the others from starting.
        spared = ~0 if may_reach_min_success(roster) and gang_is_lost(roster) else 0
        excused = {
            name: gone.bit_count()
            for name, tally in roster.tallies.items()
            if (gone := roster.succeeded(name) & ~tally.present | tally.failed & spared)
        }
        inputs = (roster.plan, excused, job.metadata.labels, job.metadata.annotations)
        if inputs != self._group_inputs:
            self._group_inputs, self._checked = inputs, None
            self._group_spec = gang.group_spec(roster.plan, excused, self._context.priority)
        spec = self._group_spec
        if group is None:
            self._agenda.send(gang.group_creation(job, spec), job.ref, reason="PodGroupError")
            return None
        if group.spec != self._checked:
            if patch := gang.group_patch(job, group, spec):
                amend(self._agenda, group, patch, conditional=False)
                return group if group.spec.min_member == spec["minMember"] else None
            self._checked = group.spec
        return group

    def withdraw_group(self, job: Job) -> bool:
        """Whether it is gone."""
        group = self.group(job)
        if group and not group.metadata.deletion_timestamp:
            self._agenda.send(Delete(group.ref), job.ref, reason="PodGroupError")
        return group is None and not self._agenda.busy(self._group)

    def provide_claims(self, job: Job) -> bool:
        """Whether they all exist."""
        namespace, names, ready = job.metadata.namespace, claim_names(job), True
        for volume, name in zip(job.spec.volumes, names, strict=True):
            if key_of(namespace, name) in self._context.claims:
                continue
            ready = False
            if volume.volume_claim is None:
                message = f"Waiting for PersistentVolumeClaim {name}, which does not exist"
                self._agenda.warn(job.ref, "PVCError", message)
            else:
                target = Ref(PersistentVolumeClaim, namespace, name)
                body = {"spec": volume.volume_claim}
                write = creation(target, {"ownerReferences": owned_by(job)}, body)
                self._agenda.send(write, job.ref, reason="PVCError")
        if ready and not self._claims_named:
            self._name_claims(job, names)
        return ready

    def _name_claims(self, job: Job, names: list[str]) -> None:
        """Only people read the names in the spec, so a denial is the end of the matter."""

        def answered(ticket: Ticket) -> None:
            self._claims_named = ticket.denials > 0

        if not all(volume.volume_claim_name for volume in job.spec.volumes):
            volumes = [
                msgspec.to_builtins(volume) | {"volumeClaimName": name}
                for volume, name in zip(job.spec.volumes, names, strict=True)
            ]
            amend(self._agenda, job, {"spec": {"volumes": volumes}}, then=answered)

    def delete_pods(self, job: Job, roster: Roster) -> None:
        def answered(ticket: Ticket) -> None:
            if pod := roster.doomed.get(ticket.target.name):
                roster.undeleted[ticket.target.name] = pod

        for name, pod in list(islice(roster.undeleted.items(), STEP_BUDGET + 1)):
            if self._agenda.busy(pod.ref):
                continue
            if not self._agenda.afford():
                return
            self._agenda.send(Delete(pod.ref), job.ref, then=answered)
            roster.dismiss(pod)
            del roster.undeleted[name]
