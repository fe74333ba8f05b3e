"""Changes that start a waiting job now, each proved by a dry run of the whole cluster."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

from lahar.admission.review import admit
from lahar.api.errors import InputError
from lahar.api.kinds import decode_as
from lahar.api.scheduling import Queue
from lahar.cluster.model.job import Job
from lahar.scheduler.views.diagnosis import Diagnosis
from lahar.sim.explain.dry_run import DryRun
from lahar.sim.explain.edits import Edit, edited, resubmitted
from lahar.sim.explain.job_explanation import Suggestion
from lahar.sim.explain.proposals import Proposal, Proposals, Series
from lahar.sim.inputs.files import Input


def find_suggestions(
    base: DryRun, job: Job, diagnosis: Diagnosis, stopping: Callable[[], bool]
) -> list[Suggestion]:
    """The smallest change of each kind that gets the job bound, or gets it room by eviction."""
    demand = base.state.demand(job) if job.group and not job.ready else None
    if demand is None:
        return []
    objects = base.objects()
    leaving = base.state.terminating_pods()

    def prove(proposal: Proposal) -> Suggestion | None:
        changed = edited(objects, proposal.edits)
        if stopping() or not _queues_admitted(changed, proposal.edits):
            return None
        options = replace(base.options, config=proposal.config or base.options.config)
        state = DryRun(resubmitted(changed, job) if proposal.resubmit else changed, options).state
        again = state.job(job.key)
        if again is None or not (state.has_started(again) or state.awaits_victims(again)):
            return None
        evicts = sorted(state.terminating_pods() - leaving)
        return Suggestion(
            proposal.change, proposal.description, proposal.resubmit, proposal.edits, evicts
        )

    proposals = Proposals(base.state, base.options.config, demand, diagnosis)
    return [suggestion for series in proposals.all() if (suggestion := _smallest(series, prove))]


def _smallest(series: Series, prove: Callable[[Proposal], Suggestion | None]) -> Suggestion | None:
    """A binary search. Usually the first works or none does, so the ends are tried first."""
    attempt = cache(lambda step: prove(series.at(step)))
    fails, works = 0, series.length - 1
    if works < 0 or attempt(fails):
        return attempt(fails) if works >= 0 else None
    if not attempt(works):
        return None
    while works - fails > 1:
        middle = (fails + works) // 2
        fails, works = (fails, middle) if attempt(middle) else (middle, works)
    return attempt(works)


def _queues_admitted(objects: list[Input], edits: list[Edit]) -> bool:
    """Whether the webhook would admit the edited queues, given their parents and siblings."""
    names = {edit.name for edit in edits if edit.kind == "Queue"}
    manifests = {each.ref.name: each.manifest for each in objects if each.kind is Queue}
    queues = {name: decode_as(Queue, manifest) for name, manifest in manifests.items()}
    try:
        for name in names:
            old = manifests[name] | {"spec": {"parent": queues[name].spec.parent}}
            admit(Queue, manifests[name], old, queues)
    except InputError:
        return False
    return True
