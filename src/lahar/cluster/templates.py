"""Stand-ins for the pods that a Volcano Job will create once it is admitted."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from lahar.api import batch, templates
from lahar.api.core import SYSTEM_PRIORITIES, PriorityClass, RuntimeClass
from lahar.api.meta import Manifest, ObjectMeta
from lahar.api.pod import ClaimSource, Pod, PodSpec, Volume
from lahar.cluster.job import Job
from lahar.cluster.state import Cluster
from lahar.cluster.task import State


def creating(owner: batch.Job) -> bool:
    """Whether the Job's controller would create the pods that it lacks."""
    return owner.status.state.phase in ("", "Pending", "Running", "Restarting")


def expected_pods(cluster: Cluster, job: Job) -> Iterator[Pod]:
    """Enough of each task's unplaced pods to make up the gang in any way that is allowed."""
    owner = job.owner
    if owner is None or not creating(owner):
        return
    if sum(task.replicas for task in owner.spec.tasks) > templates.MAX_REPLICAS:
        return
    subgroups = sum(each.min_sub_groups * each.sub_group_size for each in job.spec.sub_group_policy)
    namespace = owner.metadata.namespace
    claims = (each.volume_claim_name for each in owner.spec.volumes if each.volume_claim_name)
    shared = tuple(Volume(name, ClaimSource(name)) for name in claims)
    for number, task in enumerate(owner.spec.tasks):
        spec = _spec(cluster, task.template, owner.spec.priority_class_name)
        if spec is None or templates.task_waits(task):
            continue
        spec = replace(spec, volumes=spec.volumes + shared)
        wanted = max(job.spec.min_member, subgroups, 1)
        for index in range(task.replicas):
            name, labels, annotations = templates.pod_identity(owner, number, index)
            meta = ObjectMeta(name, namespace, labels=labels, annotations=annotations)
            pod = Pod(meta, spec)
            real = job.tasks.get(pod.key)
            if real is None or real.state is State.PENDING:
                yield pod
                wanted -= 1
                if not wanted:
                    break


def _spec(cluster: Cluster, template: Manifest, job_class: str) -> PodSpec | None:
    """The template with what the API server would add; None if it would refuse it."""
    try:
        spec = msgspec.convert(template.get("spec") or {}, PodSpec)
        msgspec.convert(template.get("metadata") or {}, ObjectMeta)
    except msgspec.ValidationError:
        return None
    if spec.node_name:
        return None
    name = spec.priority_class_name or job_class
    named = cluster.stored(PriorityClass).get(name)
    spec = replace(
        spec,
        priority_class_name=name,
        priority=named.value if named else SYSTEM_PRIORITIES.get(name, 0),
        preemption_policy=named.preemption_policy if named else spec.preemption_policy,
    )
    if runtime := cluster.stored(RuntimeClass).get(spec.runtime_class_name):
        spec = replace(
            spec,
            overhead=runtime.overhead.pod_fixed or None,
            node_selector=(spec.node_selector or {}) | runtime.scheduling.node_selector or None,
            tolerations=spec.tolerations + runtime.scheduling.tolerations,
        )
    return spec
