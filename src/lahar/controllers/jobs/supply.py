"""Creating and deleting what a Job owns, to match its stored phase."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice

import msgspec

from lahar.api.batch import Job
from lahar.api.core import SYSTEM_PRIORITIES, PriorityClass
from lahar.api.meta import Manifest, Ref, key_of
from lahar.api.scheduling import PodGroup, PodGroupSpec
from lahar.api.storage import PersistentVolumeClaim
from lahar.api.templates import group_name
from lahar.api.writes import Delete
from lahar.controllers.agenda import STEP_BUDGET, Agenda, Ticket
from lahar.controllers.commands import Commands
from lahar.controllers.jobs import gang
from lahar.controllers.jobs.indexes import Indexes, ascending
from lahar.controllers.jobs.plan import Task
from lahar.controllers.jobs.pods import claim_names, pod_creation
from lahar.controllers.jobs.progress import may_start
from lahar.controllers.jobs.roster import Roster
from lahar.controllers.objects import amend, creation, owned_by, owner_uid

MAX_DENIALS = 15
"""A Job with nothing running is terminated when one of its pods is denied more often in a row."""


@dataclass(slots=True)
class Context:
    """What all Jobs share."""

    agenda: Agenda
    commands: Commands
    default_scheduler: str
    groups: Mapping[str, PodGroup]
    claims: Mapping[str, PersistentVolumeClaim]
    priority_classes: Mapping[str, PriorityClass]

    def priority(self, name: str) -> int:
        known = self.priority_classes.get(name)
        return known.value if known else SYSTEM_PRIORITIES.get(name, 0)


class Supply:
    def __init__(self, context: Context, job: Job) -> None:
        self._context, self._agenda = context, context.agenda
        self._group = Ref(PodGroup, job.metadata.namespace, group_name(job))
        self._group_keys = self._group.key, job.key
        self._group_spec: Manifest = {}
        self._group_inputs: tuple[object, ...] = ()
        self._checked: PodGroupSpec | None = None
        """The spec that was last found to be right for those inputs."""
        self.creating: dict[str, Indexes] = {}
        """By task, the pods whose creation is under way."""
        self._windows: dict[str, int] = {}
        """For tasks whose pods were denied, how many creations may be under way at once."""
        self.dismissed: set[str] = set()
        """The uids of the pods that were sent a deletion."""
        self.denial = ""
        """Why pods cannot be created, once that is beyond hope."""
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
        excused = {
            name: gone.bit_count()
            for name, tally in roster.tallies.items()
            if (gone := roster.succeeded(name) & ~tally.present)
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

    def create_pods(self, job: Job, roster: Roster, group: PodGroup) -> None:
        for name, task in roster.plan.tasks.items():
            creating = self.creating.get(name, 0)
            there = roster.tallies[name].present | roster.succeeded(name) | creating
            missing = task.wanted & ~there
            if missing and may_start(roster, task):
                window = self._windows.get(name)
                room = None if window is None else max(0, window - creating.bit_count())
                for index in islice(ascending(missing), room):
                    if not self._create_pod(job, roster, task, index, group.metadata.name):
                        break

    def _create_pod(self, job: Job, roster: Roster, task: Task, index: int, group: str) -> bool:
        if not self._agenda.afford():
            return False
        write = pod_creation(job, roster.plan, task, index, group, self._context.default_scheduler)
        sent = self._agenda.send(write, job.ref, then=partial(self._created, task.name, index))
        if sent:
            self.creating[task.name] = self.creating.get(task.name, 0) | 1 << index
        return sent

    def _created(self, task: str, index: int, ticket: Ticket) -> None:
        self.creating[task] &= ~(1 << index)
        if not self.creating[task]:
            del self.creating[task]
        if ticket.refusal and ticket.denials:
            # Its siblings would be denied too: try one at a time, and more as they get through.
            self._windows[task] = 1
            if ticket.denials > MAX_DENIALS:
                message = ticket.refusal.message[:1000]
                self.denial = f"Cannot create Pod {ticket.target.name}: {message}"
        elif task in self._windows and not ticket.refusal:
            self._windows[task] += 1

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
            self.dismissed.add(pod.metadata.uid)
            del roster.undeleted[name]
