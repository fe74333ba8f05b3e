"""A job starts whole or not at all, and gives up only the pods above its minimum.

Both rules are implemented in `search`, which reads this plugin's switches.
"""

from lahar.cluster.model.job import Job
from lahar.scheduler.framework.hooks import JobOrder, KeepsGangs, Plugin, Starving


class Gang(Plugin, JobOrder, Starving, KeepsGangs):
    def job_order(self, job: Job) -> float:
        """A gang that has lost a member goes first, because its other members idle meanwhile."""
        return -1 if job.interrupted else job.ready > 0 and job.whole

    def starving(self, job: Job) -> bool:
        """A service's `minMember` is 1 only because nobody set it, so all its replicas count."""
        if not (job.ready and job.whole) or job.dependents_lacking():
            return True
        return job.is_service


PLUGIN = Gang
