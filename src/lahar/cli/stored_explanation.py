"""`lahar explain` for a user who may read only a namespace: the reasons that Lahar has stored."""

from typing import TYPE_CHECKING

from lahar.api.batch import Job
from lahar.api.errors import InputError
from lahar.api.kinds import decode_as
from lahar.api.meta import key_of
from lahar.api.scheduling import DEFAULT_QUEUE, PodGroup, workload_of
from lahar.cli.workloads import find_groups, stored_reason
from lahar.sim.explain.explanation import Explanation
from lahar.sim.explain.job_explanation import JobExplanation

if TYPE_CHECKING:
    from lahar.kube.client import Client

_NOTE = "you may not read the whole cluster, so this is the reason that the scheduler last stored"


async def stored_explanation(client: "Client", name: str | None, namespace: str) -> Explanation:
    if name is None:
        manifests = await client.items(PodGroup.resource, namespace)
        groups = [decode_as(PodGroup, each) for each in manifests]
        groups = [each for each in groups if stored_reason(each)]
    else:
        namespace, _, name = name.rpartition("/") if "/" in name else (namespace, "", name)
        groups = await find_groups(client, namespace, name)
    jobs = {key_of(namespace, workload_of(each)[1]): _explain(each) for each in groups}
    if name and not groups:
        manifest = await client.find(Job.resource, namespace, name)
        if manifest is None:
            raise InputError(f"there is no Job, PodGroup or pod {namespace}/{name}")
        state = decode_as(Job, manifest).status.state
        summary = f"It is {state.phase or 'new'}, and has no PodGroup. {state.message}".strip()
        jobs = {key_of(namespace, name): JobExplanation("idle", summary)}
    return Explanation({}, jobs, [_NOTE])


def _explain(group: PodGroup) -> JobExplanation:
    queue, phase = group.spec.queue or DEFAULT_QUEUE, group.status.phase
    if reason := stored_reason(group):
        return JobExplanation("waiting", reason, queue)
    if phase in ("Running", "Completed"):
        return JobExplanation("running" if phase == "Running" else "idle", f"It is {phase}.", queue)
    return JobExplanation("waiting", "The scheduler has stored no reason yet.", queue)
