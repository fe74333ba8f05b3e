"""Works out the rules in force in each queue, from its own annotations and its ancestors'."""

from lahar.api.errors import InputError
from lahar.api.queue_rules import inherit, stated_rules
from lahar.api.top import top_jobs
from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue
from lahar.cluster.state import Cluster


def read_rules(cluster: Cluster, queue: Queue) -> None:
    """Read what one queue states. A rule that cannot be read is reported, and left out."""
    annotations = queue.object.metadata.annotations if queue.object else {}
    queue.stated, faults = stated_rules(annotations)
    if queue is cluster.queues.root:
        try:
            queue.stated_top = top_jobs(annotations)
        except InputError as error:
            queue.stated_top = []
            faults.append(str(error))
    for fault in faults:
        assert queue.object is not None
        cluster.changes.faults.append((queue.object.ref, f"{fault}; it is not used"))


def inherit_rules(cluster: Cluster) -> list[Job]:
    """Call it after queues have changed. Returns the jobs whose rules have."""
    queues, changed = cluster.queues, list[Job]()
    for queue in queues.by_name.values():
        queue.lineage = queues.lineage(queue)
        rules = inherit(each.stated for each in queue.lineage)
        if rules is not queue.rules and rules != queue.rules:
            queue.rules = rules
            changed += queue.jobs
    queues.enforce_limits = any(each.rules.enforce_time_limit for each in queues.by_name.values())
    jobs = queues.root.stated_top
    top = {job: len(jobs) - index for index, job in enumerate(jobs)}
    if top != queues.top:
        queues.top = top
        return list(cluster.jobs.values())
    return changed
