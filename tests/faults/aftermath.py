"""What must be true once the faults have stopped and the cluster has come to rest."""

import gc
from collections import deque
from types import FunctionType, ModuleType

import msgspec

from lahar.api import keys, templates
from lahar.api.batch import Job
from lahar.api.core import Node
from lahar.api.meta import Object, ObjectMeta
from lahar.api.pod import Pod, PodSpec
from lahar.api.quantity import GPU, parse_resources
from lahar.api.scheduling import PodGroup, Queue
from lahar.cluster.cards import VGPU_NUMBER
from lahar.cluster.model import job, task
from lahar.scheduler.checker.binds import objections
from lahar.scheduler.checker.record import Record, total
from lahar.sim.history import FINAL_PHASES
from tests.faults.audit import require
from tests.scheduler.properties.worlds import CARD_MEMORY, CARDS

_CARDS_A_NODE = 2
_LEAVES = (str, int, float, type, ModuleType)


def check_feasible_jobs_finished(sim, config):
    """Nothing runs, so a job that is left must be one that the empty cluster cannot take."""
    pods = sim.all(Pod)
    running = [pod.key for pod in pods if pod.spec.node_name and not pod.finished]
    require(not running, f"these pods never end: {running}")
    for owner in sim.all(Job):
        # A failed pod is not replaced unless a policy says so.
        own = (pod for pod in pods if pod.metadata.labels.get(keys.JOB_NAME) == owner.ref.name)
        doomed = any(pod.status.phase == "Failed" for pod in own)
        if owner.status.state.phase not in FINAL_PHASES and not doomed:
            done = {pod.key for pod in pods if pod.finished}
            left = [pod for pod in _pods_of(owner) if pod.key not in done]
            _require_no_room(sim, config, owner.key, owner.spec.queue, left)
    for group in sim.all(PodGroup):
        members = [p for p in pods if p.metadata.annotations.get(keys.GROUP_NAME) == group.ref.name]
        waiting = [pod for pod in members if not pod.spec.node_name]
        succeeded = sum(pod.status.phase == "Succeeded" for pod in members)
        owner = group.metadata.controller
        if waiting and succeeded + len(waiting) >= group.spec.min_member:
            if owner is None or owner.kind != "Job":
                _require_no_room(sim, config, group.key, group.spec.queue, waiting)
    for pod in pods:
        ours = pod.spec.scheduler_name == "volcano" and not pod.finished
        require(not ours or keys.GROUP_NAME in pod.metadata.annotations, f"{pod.key} has no group")


def _pods_of(owner):
    for number, each in enumerate(owner.spec.tasks):
        spec = msgspec.convert(each.template["spec"], PodSpec)
        for index in range(each.replicas):
            name, labels, marks = templates.pod_identity(owner, number, index)
            yield Pod(ObjectMeta(name, "default", labels=labels, annotations=marks), spec)


def _require_no_room(sim, config, name, queue, pods):
    """First fit, by the checker's rules. What it places is feasible; it may miss what is."""
    record = Record(config, ("volcano",), "default", ())
    for each in (*sim.all(Node), *sim.all(Queue), *pods):
        record.observe(each)
    placed = []
    for entry in record.pods.values():
        for node in record.sizes:
            carded = [entry, *(other for other in placed if other.node == node)]
            if sum(map(_cards_touched, carded)) <= _CARDS_A_NODE:
                if not any(objections(record, entry, node, placed)):
                    entry.planned = node
                    placed.append(entry)
                    break
        else:
            return
    queues, needs = record.all(Queue), total(placed)
    limits = parse_resources(queues[queue].spec.capability)
    others = (each.spec.guarantee.resource for each in queues.values() if each.key != queue)
    kept = sum(parse_resources(each).get(GPU, 0) for each in others)
    spare = sum(size.get(GPU, 0) for size in record.sizes.values()) - kept
    barred = needs[GPU] > spare or any(needs[each] > limit for each, limit in limits.items())
    where = {entry.pod.metadata.name: entry.node for entry in placed}
    require(barred, f"{name} never finishes, though it fits as {where}")


def _cards_touched(entry):
    """Each is taken whole, which spares first fit the sharing of cards."""
    needs = entry.footprint
    return needs.get(CARDS, 0) + needs.get(VGPU_NUMBER, 0) + (CARD_MEMORY in needs)


def check_nothing_is_kept(decider, store):
    """No path of references leads from the decider to an object that is gone."""
    alive = {entry.obj.ref for entry in store.entries()}
    parents, unseen = {id(decider): None}, deque([decider])
    while unseen:
        obj = unseen.popleft()
        if isinstance(obj, task.Task | job.Job) or (
            isinstance(obj, Object) and obj.ref not in alive
        ):
            path, holder = [], obj
            while (holder := parents[id(holder)]) is not None:
                path.insert(0, type(holder).__name__)
            require(False, f"{type(obj).__name__} {obj.key} is gone, but kept by {'.'.join(path)}")
        for each in (obj.__closure__ or ()) if type(obj) is FunctionType else gc.get_referents(obj):
            if id(each) not in parents and not isinstance(each, _LEAVES):
                parents[id(each)] = obj
                unseen.append(each)
