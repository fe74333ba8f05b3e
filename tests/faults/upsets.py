"""What users, operators and hardware do to a cluster meanwhile."""

from contextlib import suppress

from lahar.api.batch import Job
from lahar.api.core import Node
from lahar.api.duration import parse_duration
from lahar.api.errors import InputError
from lahar.api.pod import Pod
from lahar.api.scheduling import PodGroup, Queue
from lahar.sim.script import SUBMIT_AT
from tests.builders import GPU, amounts, pod
from tests.scheduler.properties.worlds import QUEUES, ZONE


def lose_node(trial):
    if entry := trial.pick(Node):
        trial.store.remove(entry)
        if trial.rng.random() < 0.7:
            trial.later(lambda: _recreate(trial, entry, "spec", "status"))


def cordon_node(trial):
    _for_a_while(trial, Node, {"spec": {"unschedulable": True}}, {"spec": {"unschedulable": None}})


def drain_node(trial):
    taints = [{"key": "drain", "effect": "NoExecute"}]
    _for_a_while(trial, Node, {"spec": {"taints": taints}}, {"spec": {"taints": None}})


def resize_node(trial):
    if entry := trial.pick(Node):
        size = {GPU: str(trial.rng.choice([0, 1, 3, 6]))}
        trial.store.patch(entry, {"status": {"allocatable": size, "capacity": size}})


def move_node(trial):
    if entry := trial.pick(Node):
        trial.store.patch(entry, {"metadata": {"labels": {ZONE: trial.rng.choice("xy")}}})


def crowd_node(trial):
    """Another scheduler's pod lands with no regard for ours."""
    if entry := trial.pick(Node):
        name = f"other-{trial.rng.getrandbits(24)}"
        trial.sim.submit(pod(name, node=entry.obj.key, schedulerName="other", cpu=3, run_for=40))


def replace_pod(trial):
    """With or without its grace period. Whoever made a bare pod makes it again, as a rule."""
    if entry := trial.pick(Pod, lambda pod: not pod.finished):
        bare = not entry.obj.metadata.owner_references
        (trial.store.remove if bare or trial.rng.random() < 0.5 else trial.store.delete)(entry)
        if bare and entry.obj.spec.scheduler_name == "volcano" and trial.rng.random() < 0.8:
            trial.later(lambda: _recreate(trial, entry, "spec"))


def fail_pod(trial):
    if entry := trial.pick(Pod, lambda pod: pod.status.phase == "Running"):
        trial.store.patch(entry, {"status": {"phase": "Failed"}})


def replace_job(trial):
    if entry := trial.pick(Job):
        trial.store.delete(entry, foreground=trial.rng.random() < 0.3)
        trial.later(lambda: _recreate(trial, entry, "spec"))


def replace_group(trial):
    if entry := trial.pick(PodGroup):
        trial.store.remove(entry)
        if not entry.obj.metadata.owner_references:
            trial.later(lambda: _recreate(trial, entry, "spec"))


def edit_queue(trial):
    rng = trial.rng
    if entry := trial.pick(Queue, lambda queue: queue.key in QUEUES):
        edits = [
            {"weight": rng.randint(1, 5), "reclaimable": rng.random() < 0.7},
            {"capability": amounts(gpus=rng.randint(1, 6)), "deserved": None, "guarantee": None},
            {"capability": None, "deserved": amounts(gpus=rng.randint(1, 6))},
            {"dequeueStrategy": "fifo"},
        ]
        trial.store.patch(entry, {"spec": rng.choice(edits)})


def replace_queue(trial):
    """Not one that a job has yet to be submitted to, as admission would refuse that."""
    heads = (each[0] if isinstance(each, list) else each for each in trial.objects)
    jobs = (each for each in heads if each["kind"] in ("Job", "PodGroup"))
    needed = {
        job["spec"]["queue"]
        for job in jobs
        if parse_duration(job["metadata"]["annotations"][SUBMIT_AT]) >= trial.clock.elapsed
    }
    if entry := trial.pick(Queue, lambda queue: queue.key in set(QUEUES[1:]) - needed):
        trial.store.remove(entry)
        trial.later(lambda: _recreate(trial, entry, "spec", "status"))


def reload_configuration(trial):
    trial.draw_config()
    trial.scheduler.decider.configure(trial.config)
    trial.scheduler.rouse()


UPSETS = (
    *(lose_node, cordon_node, drain_node, resize_node, move_node, crowd_node),
    *(replace_pod, replace_pod, fail_pod, replace_job, replace_group),
    *(edit_queue, replace_queue, reload_configuration),
)


def _for_a_while(trial, kind, change, undo):
    if entry := trial.pick(kind):
        trial.store.patch(entry, change)
        trial.later(lambda: entry.gone or trial.store.patch(entry, undo))


def _recreate(trial, entry, *parts):
    """The same name and `parts`, with a new uid."""
    kind, old = type(entry.obj), entry.manifest
    if entry.obj.key in trial.store.table(kind):
        return
    meta = {
        field: old["metadata"][field]
        for field in ("name", "namespace", "labels", "annotations")
        if field in old["metadata"]
    }
    new = {part: old[part] for part in ("apiVersion", "kind", *parts) if part in old}
    if kind is Pod:
        new["spec"] = {field: value for field, value in old["spec"].items() if field != "nodeName"}
    with suppress(InputError):  # such as a Job whose queue is gone just now
        trial.sim.simulation.server.apply(kind, new | {"metadata": meta}, trial.store.next_rank())
