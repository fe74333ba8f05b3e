"""Among equals, the job that asks for least goes first. Holds keep large jobs from starving."""

from lahar.api.quantity import Resources, add
from lahar.cluster.job import Job
from lahar.cluster.task import FOREVER
from lahar.scheduler.arguments import Arguments
from lahar.scheduler.plugin import Plugin
from lahar.scheduler.quota import dominant_share

_WEEK = 7 * 86400.0


class SmallestFirst(Plugin):
    def configure(self, arguments: Arguments) -> None:
        self._unlimited = arguments.duration("smallest-first.defaultTimeLimit") or _WEEK

    def job_order(self, job: Job) -> float:
        """Its dominant share of the cluster, times its time limit."""
        amounts: Resources = dict(job.min_resources)
        if not amounts:
            for kind, tasks in job.pending.items():
                add(amounts, kind.shape.request, len(tasks))
        limit = max((tasks[0].limit for tasks in job.pending.values()), default=FOREVER)
        size = dominant_share(amounts, self.cluster.nodes.total)
        return size * (limit if limit < FOREVER else self._unlimited)


PLUGIN = SmallestFirst
