"""The API objects from which another scheduler would take over where this one is."""

from collections.abc import Collection, Iterator, Mapping
from datetime import UTC, datetime
from operator import attrgetter

from msgspec.structs import replace

from lahar.api import templates
from lahar.api.core import Namespace
from lahar.api.meta import LATEST, Object, ObjectMeta
from lahar.api.pod import Pod, PodStatus
from lahar.api.reservation import Reservation, ReservationStatus
from lahar.cluster.intake.placeholders import dependent_pods
from lahar.cluster.model import reservation as model
from lahar.cluster.model.job import Job
from lahar.cluster.model.task import NOWHERE, State, Task
from lahar.cluster.state import Cluster
from lahar.scheduler.binding.nominations import Nomination


def snapshot(
    cluster: Cluster, nominations: Mapping[Job, Nomination], kinds: Collection[type[Object]]
) -> list[list[Object]]:
    """The objects in batches, as they will be once all writes in flight have landed.

    A PodGroup and its pods are one batch, and come after all that they depend on. Objects are
    immutable, so nearly all are shared with `cluster` and not copied.
    """
    namespaces = cluster.peers.namespaces.items()
    others: list[Object | None] = [
        *(Namespace(ObjectMeta(name, labels=dict(labels))) for name, labels in namespaces),
        *cluster.nodes.objects,
        *(queue.object for queue in cluster.queues.by_name.values()),
        *(
            each
            for kind in kinds
            if kind is not Reservation
            for each in cluster.stored(kind).values()
        ),
        *map(_with_its_nodes, cluster.reservations),
        *(pod for pod, _ in cluster.nominees.values()),
        *(_pod_of(cluster, task) for task in cluster.tasks.values() if task.job is None),
    ]
    batches = [[each] for each in others if each]
    for job in sorted(cluster.jobs.values(), key=attrgetter("arrival")):
        pods = [_pod_of(cluster, task) for task in job.tasks.values()]
        if nomination := nominations.get(job):
            pods += uncreated_pods(cluster, job)
            names = {key: cluster.nodes.names[row] for key, row in nomination.rows.items()}
            pods = [_nominated(pod, names[pod.key]) if pod.key in names else pod for pod in pods]
        batches.append([*_group_of(job), *pods])
    return batches


def uncreated_pods(cluster: Cluster, job: Job) -> Iterator[Pod]:
    """The pods that the controller of an admitted Volcano Job would create next."""
    if job.owner is None or not job.admitted:
        return
    tasks = zip(templates.task_names(job.owner), job.owner.spec.tasks, strict=True)
    started = job.ready > 0 and job.whole
    wanted = {name: t.replicas for name, t in tasks if started or not templates.task_waits(t)}
    scheduler_name = job.owner.spec.scheduler_name or "volcano"
    for pod in dependent_pods(cluster, job, wanted):
        if pod.key not in job.tasks:
            yield replace(pod, spec=replace(pod.spec, scheduler_name=scheduler_name))


def running(pod: Pod, node: str, since: float, annotations: dict[str, str]) -> Pod:
    """`pod` as it is once it has been bound and has started."""
    meta = replace(pod.metadata, annotations=pod.metadata.annotations | annotations)
    status = PodStatus(
        "Running",
        start_time=_moment(since),
        resource_claim_statuses=pod.status.resource_claim_statuses,
        extended_resource_claim_status=pod.status.extended_resource_claim_status,
    )
    return Pod(meta, replace(pod.spec, node_name=node), status)


def terminating(pod: Pod, gone_by: float) -> Pod:
    """`pod` as it is once it has been deleted with a grace period."""
    grace = pod.spec.termination_grace_period_seconds
    meta = replace(
        pod.metadata, deletion_timestamp=_moment(gone_by), deletion_grace_period_seconds=grace
    )
    return replace(pod, metadata=meta)


def _pod_of(cluster: Cluster, task: Task) -> Pod:
    pod = task.pod
    if task.row != NOWHERE and pod.status.start_time is None:
        loan = task.loan.annotations() if task.loan else {}
        pod = running(pod, cluster.nodes.names[task.row], task.started, loan)
    if task.state is State.LEAVING and not pod.terminating:
        pod = terminating(pod, task.gone_by)
    return pod


def _with_its_nodes(each: model.Reservation) -> Reservation:
    return replace(each.object, status=ReservationStatus(nodes=tuple(each.rows.values())))


def _group_of(job: Job) -> list[Object]:
    group = job.group
    if group and not group.metadata.uid:
        group = replace(group, metadata=replace(group.metadata, uid=job.key))
    if group and group.status.phase != job.phase:
        group = replace(group, status=replace(group.status, phase=job.phase))
    return [group] if group else []


def _nominated(pod: Pod, node: str) -> Pod:
    return replace(pod, status=replace(pod.status, nominated_node_name=node))


def _moment(time: float) -> datetime:
    return datetime.fromtimestamp(min(time, LATEST), UTC)
