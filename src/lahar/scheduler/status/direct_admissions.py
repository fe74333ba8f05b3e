"""Spares the write of the phase Inqueue for a Job of one pod that can start at once.

Only the Job controller acts on that phase, by creating the pod. If it runs in this process it is
told directly, and the PodGroup goes from Pending to Running. A gang's Inqueue is always written,
as it tells a restarted scheduler to complete the gang.
"""

from collections.abc import Callable, Container

from lahar.api.scheduling import PodGroup
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import PENDING


class DirectAdmissions:
    def __init__(self, nominated: Container[Job], tell: Callable[[PodGroup], None] | None) -> None:
        self._nominated = nominated
        self._tell = tell
        self._told: dict[Job, str] = {}
        """The uid of the group that the controller was told of."""

    def spare_write(self, job: Job) -> bool:
        """Whether the job's admission needs no write for now. It does once its room is given up."""
        if not (self._tell and job.phase == "Inqueue" and job.group and job.owner):
            return False
        if self._told.get(job) == job.uid:
            # The word holds for one pod. Another, after that has failed, needs the phase.
            awaited = not job.had_pods or job.states[PENDING] > 0
            return job.ready > 0 or (awaited and job in self._nominated)
        tasks = job.owner.spec.tasks
        is_lone = len(tasks) == 1 and tasks[0].replicas == 1
        if not is_lone or job.had_pods or job.disruptions or job not in self._nominated:
            return False
        self._told[job] = job.uid
        self._tell(job.group)
        return True

    def forget(self, job: Job) -> None:
        self._told.pop(job, None)
