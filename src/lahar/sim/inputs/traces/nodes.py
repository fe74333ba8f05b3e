"""The cluster on which a log is replayed, as logs do not describe theirs."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from lahar.api.errors import InputError
from lahar.api.meta import Manifest
from lahar.api.quantity import CPU, GPU, MEMORY, PODS, Resources, format_amount
from lahar.sim.inputs.traces.replay import GPU_MODEL, JobRecord, node
from lahar.sim.inputs.traces.trace import Models

MAX_NODES = 100_000
NODE_GPUS = 8
_USUAL_SIZE = {CPU: 96_000, MEMORY: 1 << 40, GPU: NODE_GPUS}
_USUAL_PODS = 110
_OVERLAP = 1.05
"""A log's times are inexact, so a job may seem to start before the one in its place has ended."""

# Jobs in order of arrival, and each pod on the fullest node that has room.
_CONFIG = """\
actions: enqueue, allocate
tiers:
- plugins:
  - name: priority
  - name: gang
- plugins:
  - name: predicates
{shares}  - name: binpack
    arguments:
{weights}"""
_GPU_WEIGHTS = f"""\
      binpack.cpu: 0
      binpack.memory: 0
      binpack.resources: {GPU}
"""


class Pool(NamedTuple):
    nodes: int
    model: str = ""


def packing_config(*, gpus: bool = True, shares: bool = False) -> str:
    """`shares` gives the queues equal shares of the cluster."""
    return _CONFIG.format(
        shares="  - name: proportion\n" * shares,
        weights=_GPU_WEIGHTS if gpus else "      binpack.cpu: 1\n",
    )


def parse_pools(text: str) -> list[Pool]:
    """A count, or counts by GPU model such as `a100=8,h100=4`."""
    pools = []
    for part in text.split(","):
        model, _, count = (each.strip() for each in part.rpartition("="))
        if not (count.isascii() and count.isdecimal() and len(count) < 10 and int(count)):
            raise InputError(f"{text[:60]!r} is not a count, or counts such as a100=8,h100=4")
        pools.append(Pool(int(count), model))
    if sum(pool.nodes for pool in pools) > MAX_NODES:
        raise InputError(f"that is over the limit of {MAX_NODES:,} nodes")
    return pools


def node_size(jobs: Sequence[JobRecord], stated: Resources) -> Resources:
    """What is not stated is usual for a GPU node, or the most that a pod asks for if that is more.

    Where no job has GPUs, CPUs decide the waits, so nodes have only as many as the largest pod.
    """
    most: Resources = {}
    for task in (task for job in jobs for task in job.tasks):
        most |= {name: n for name, n in task.requests.items() if n > most.get(name, 0)}
    usual = _USUAL_SIZE if GPU in most else {MEMORY: _USUAL_SIZE[MEMORY]}
    size = usual | {name: n for name, n in most.items() if n > usual.get(name, 0)} | stated
    return with_pod_slots(size)


def with_pod_slots(size: Resources) -> Resources:
    """Enough of them that they never limit jobs of whole CPUs."""
    return size | {PODS: max(_USUAL_PODS, size.get(CPU, 0) // 1000)}


def pools_for(jobs: Sequence[JobRecord], stated: Sequence[Pool]) -> list[Pool]:
    """A bare count is shared among the jobs' models, by the GPU time of each.

    Each model first gets the nodes for its widest job, if there are enough for that.
    """
    seconds, widest, models = Counter[str](), Counter[str](), Models()
    for job in jobs:
        if model := _model_of(job):
            models.label(model)
            widest[model] = max(widest[model], sum(task.pods for task in job.tasks))
            for task in job.tasks:
                seconds[model] += task.pods * task.requests.get(GPU, 0) * round(task.duration or 0)
    if len(stated) > 1 or stated[0].model or not widest:
        pools = [Pool(nodes, models.label(model)) for nodes, model in stated]
        if missing := sorted(widest.keys() - {pool.model for pool in pools}):
            raise InputError(f"jobs ask for {_listed(missing)}, but no node has that model")
        return pools
    total = stated[0].nodes
    if total < len(widest):
        raise InputError(f"{total} is too few for the GPU models {_listed(sorted(widest))}")
    counts = Counter(widest if widest.total() <= total else dict.fromkeys(widest, 1))
    for _ in range(total - counts.total()):
        counts[max(widest, key=lambda model: (seconds[model] + 1) / counts[model])] += 1
    return [Pool(counts[model], model) for model in sorted(widest)]


def nodes(pools: Sequence[Pool], size: Resources) -> Iterator[Manifest]:
    models = [pool.model for pool in pools for _ in range(pool.nodes)]
    digits = len(str(len(models) - 1))
    for index, model in enumerate(models):
        yield node(f"node-{index:0{digits}}", size, {GPU_MODEL: model} if model else None)


def describe(pools: Sequence[Pool], size: Resources) -> str:
    counts = " and ".join(f"{pool.nodes:,} {pool.model}".strip() for pool in pools)
    names = {GPU: "GPUs", CPU: "CPUs", MEMORY: "of memory"}
    parts = [
        f"{format_amount(key, size[key])} {name}" for key, name in names.items() if size.get(key)
    ]
    return f"{counts} node(s), each with {', '.join(parts)}"


def size_warnings(
    jobs: Sequence[JobRecord], pools: Sequence[Pool], size: Mapping[str, int]
) -> Iterator[str]:
    """Signs that the cluster is smaller than the real one, which makes the comparison unfair."""
    counts = Counter[str]()
    for pool in pools:
        counts.update(dict.fromkeys(("", pool.model), pool.nodes))
    if large := [job.name for job in jobs if _is_too_large(job, counts[_model_of(job)], size)]:
        yield f"{len(large):,} job(s) are too large for these nodes: {_listed(large)}"
    for resource in (GPU, CPU, MEMORY):
        peak, offered = _recorded_peak(jobs, resource), counts[""] * size.get(resource, 0)
        if peak > offered * _OVERLAP:
            yield (
                f"the jobs really held {format_amount(resource, peak)} {resource} at once, "
                f"and these nodes have {format_amount(resource, offered)}"
            )


def _is_too_large(job: JobRecord, nodes: int, size: Mapping[str, int]) -> bool:
    return any(
        task.pods > nodes * (size.get(name, 0) // amount)
        for task in job.tasks
        for name, amount in task.requests.items()
    )


def _recorded_peak(jobs: Sequence[JobRecord], resource: str) -> int:
    changes = []
    for job in jobs:
        if job.recorded and job.recorded.wait is not None:
            start = job.submitted + job.recorded.wait
            for task in job.tasks:
                if task.duration and (amount := task.pods * task.requests.get(resource, 0)):
                    changes += [
                        (round(start, 3), amount),
                        (round(start + task.duration, 3), -amount),
                    ]
    return max(accumulate(amount for _, amount in sorted(changes)), default=0)


def _model_of(job: JobRecord) -> str:
    model: str = job.tasks[0].spec.get("nodeSelector", {}).get(GPU_MODEL, "")
    return model


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - 5:,} more" if names[5:] else ""
    return ", ".join(name[:60] for name in names[:5]) + more
