"""A job starts whole or not at all, and gives up only the pods above its minimum.

Both rules run through placement and the search for room, which act on this plugin's switches.
"""

from lahar.cluster.job import Job
from lahar.scheduler.plugin import Plugin


class Gang(Plugin):
    def job_order(self, job: Job) -> float:
        return not self.starving(job)

    def starving(self, job: Job) -> bool:
        return not (job.ready and job.whole)


PLUGIN = Gang
