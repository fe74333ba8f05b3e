"""Among equals, the job that asks for least goes first. Holds keep large jobs from starving."""

from lahar.api.quantity import Resources, add
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import FOREVER
from lahar.scheduler.framework.arguments import Arguments
from lahar.scheduler.framework.hooks import JobOrder, Plugin
from lahar.scheduler.rules.queue_limits import dominant_share

_WEEK = 7 * 86400.0


class SmallestFirst(Plugin, JobOrder):
    def configure(self, arguments: Arguments) -> None:
        self._unlimited = arguments.duration("smallest-first.defaultTimeLimit") or _WEEK

    def job_order(self, job: Job) -> float:
        """Its dominant share of the cluster, times its predicted run time or else its limit."""
        amounts: Resources = dict(job.min_resources)
        if not amounts:
            for task_class, tasks in job.pending.items():
                add(amounts, task_class.shape.request, len(tasks))
        limit = max((tasks[0].limit for tasks in job.pending.values()), default=FOREVER)
        size = dominant_share(amounts, self.cluster.nodes.total)
        times = (self.cluster.predictor.of_pending(job).median, limit, self._unlimited)
        return size * next(each for each in times if each < FOREVER)


PLUGIN = SmallestFirst
