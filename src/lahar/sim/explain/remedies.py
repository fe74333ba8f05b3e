"""Changes that start a waiting job now, each proved by a dry run of the whole cluster."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import msgspec

from lahar.admission.review import admit
from lahar.api.errors import InputError
from lahar.api.kinds import decode_as
from lahar.api.scheduling import Queue
from lahar.cluster.model.job import Job
from lahar.scheduler.views.diagnosis import Diagnosis
from lahar.sim.explain.dry_run import DryRun
from lahar.sim.explain.edits import Edit, edited, resubmitted
from lahar.sim.explain.proposals import Ladder, Proposal, Proposals
from lahar.sim.inputs.files import Input


class Remedy(msgspec.Struct):
    change: str
    description: str
    resubmit: bool
    edits: list[Edit]
    evicts: list[str]
    """The pods that would be evicted."""


def find_remedies(base: DryRun, job: Job, diagnosis: Diagnosis) -> list[Remedy]:
    """The mildest change of each sort that gets the job bound, or gets it room by eviction."""
    cycle = base.scheduler.cycle
    demands = cycle.session.demands(job) if job.group and not job.ready else []
    if not demands:
        return []
    objects = base.objects()
    leaving = {task.key for task in base.scheduler.cluster.leaving}

    def prove(proposal: Proposal) -> Remedy | None:
        changed = edited(objects, proposal.edits)
        if not _queues_admitted(changed, proposal.edits):
            return None
        stage = replace(base.stage, config=proposal.config or base.stage.config)
        trial = DryRun(resubmitted(changed, job) if proposal.resubmit else changed, stage)
        again = trial.scheduler.cluster.jobs.get(job.key)
        if again is None or not (trial.is_bound(again) or trial.is_evicting(again)):
            return None
        evicts = sorted({task.key for task in trial.scheduler.cluster.leaving} - leaving)
        return Remedy(
            proposal.change, proposal.description, proposal.resubmit, proposal.edits, evicts
        )

    ladders = Proposals(cycle, demands[0], diagnosis, base.stage.now).ladders()
    return [remedy for ladder in ladders if (remedy := _mildest(ladder, prove))]


def _mildest(ladder: Ladder, prove: Callable[[Proposal], Remedy | None]) -> Remedy | None:
    """Usually the first rung works or none does, so the ends are tried before the middle."""
    attempt = cache(lambda step: prove(ladder.rung(step)))
    fails, works = 0, ladder.rungs - 1
    if works < 0 or attempt(fails):
        return attempt(fails) if works >= 0 else None
    if not attempt(works):
        return None
    while works - fails > 1:
        middle = (fails + works) // 2
        fails, works = (fails, middle) if attempt(middle) else (middle, works)
    return attempt(works)


def _queues_admitted(objects: list[Input], edits: list[Edit]) -> bool:
    """Whether the webhook would let the edited queues be, beside their parents and siblings."""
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
