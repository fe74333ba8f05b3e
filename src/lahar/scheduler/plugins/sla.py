"""Jobs go in the order in which their waiting time runs out, and are admitted once it has."""

from lahar.cluster.model.job import Job
from lahar.cluster.model.task import FOREVER
from lahar.scheduler.framework.arguments import Arguments
from lahar.scheduler.framework.hooks import Admission, Admit, JobOrder, Plugin, Vote, WaitingTime


class Sla(Plugin, JobOrder, Admit, WaitingTime):
    def configure(self, arguments: Arguments) -> None:
        self._waiting_time = arguments.duration("sla-waiting-time")

    @property
    def waiting_time(self) -> float | None:
        return self._waiting_time

    def job_order(self, job: Job) -> float:
        waiting_time = self.waiting_time if job.waiting_time is None else job.waiting_time
        return FOREVER if waiting_time is None else job.created + waiting_time

    def admit(self, admission: Admission) -> Vote | None:
        return Vote(admit=True) if admission.now >= self.job_order(admission.job) else None


PLUGIN = Sla
