"""Terse builders of manifests, and a harness that simulates them with the checker on.

    sim = cluster(nodes(3, gpus=8), config=config("enqueue, allocate, preempt", "priority gang"))
    sim.start(job("low", gpus=8, priority=1))
    sim.submit(job("urgent", pods=3, gpus=8, priority=9, run_for=60))
    sim.run()
    assert sim.evicted() == ["low-w-0"]

Times are seconds, or durations such as "4h". A keyword that a builder does not know is a field of
the object's spec, spelt as Kubernetes spells it: `pod("p", nodeSelector={"zone": "a"})`.
"""

import json
import math
import re

import yaml

from lahar.api.duration import parse_duration
from lahar.api.meta import timestamp
from lahar.scheduler.engine import Scheduler
from lahar.sim.inputs.files import Inputs, Setting
from lahar.sim.inputs.timeline import EPOCH
from lahar.sim.results.report import report
from lahar.sim.simulation import Simulation

NEVER = math.inf
GPU = "nvidia.com/gpu"


def manifest(
    api_version,
    kind,
    name,
    *,
    namespace=None,
    labels=None,
    annotations=None,
    at=None,
    delete_at=None,
    limit=None,
    **body,
):
    """Any object. `name` may be `namespace/name`; `limit` is its declared time limit."""
    prefix, _, name = name.rpartition("/")
    times = {"submit-at": at, "delete-at": delete_at, "time-limit": limit}
    metadata = _present(
        name=name,
        namespace=prefix or namespace,
        labels=labels,
        annotations=(_lahar_times(times) | (annotations or {})) or None,
    )
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **_present(**body)}


def node(name, *, cpu=64, memory="256Gi", gpus=0, pods=110, resources=None, status=None, **rest):
    """`taints` may be written as kubectl takes them: "key=value:NoSchedule"."""
    meta, spec = _split(rest)
    meta["labels"] = {"kubernetes.io/hostname": name} | meta.get("labels", {})
    if "taints" in spec:
        spec["taints"] = [_taint(each) for each in spec["taints"]]
    size = amounts(cpu=cpu, memory=memory, gpus=gpus, pods=pods, resources=resources)
    status = {"allocatable": size} | (status or {})
    return manifest("v1", "Node", name, spec=spec or None, status=status, **meta)


def nodes(count, prefix="n", **options):
    """Nodes n1, n2 and so on."""
    return [node(f"{prefix}{number}", **options) for number in range(1, count + 1)]


def amounts(*, gpus=0, resources=None, **named):
    """`amounts(cpu=2, gpus=1)` as a map of quantities. Zeros are left out."""
    wanted = named | {GPU: gpus} | (resources or {})
    return {name: str(value) for name, value in wanted.items() if value}


def template(
    *,
    cpu=0,
    memory=0,
    gpus=0,
    resources=None,
    run_for=None,
    exit_code=None,
    labels=None,
    annotations=None,
    host_port=None,
    container=None,
    **spec,
):
    """A pod template. It asks for nothing, and runs for ever, unless told otherwise."""
    marks = _lahar_times({"run-for": run_for}) | (annotations or {})
    if exit_code is not None:
        marks["lahar.dev/exit-code"] = str(exit_code)
    main = {"name": "main", "image": "work"}
    if wanted := amounts(cpu=cpu, memory=memory, gpus=gpus, resources=resources):
        main["resources"] = {"limits": wanted}
    if host_port:
        main["ports"] = [{"containerPort": host_port, "hostPort": host_port}]
    return {
        "metadata": _present(labels=labels, annotations=marks or None),
        "spec": {"restartPolicy": "Never", "containers": [main | (container or {})]} | spec,
    }


def pod(name, *, node=None, group=None, task=None, queue=None, priority=None, status=None, **rest):
    """A bare pod; with `node`, one that runs there already. Takes `template`'s keywords."""
    meta, rest = _split(rest)
    marks = {
        "scheduling.k8s.io/group-name": group,
        "volcano.sh/task-spec": task,
        "scheduling.volcano.sh/queue-name": queue,
    }
    own = _present(schedulerName="volcano", nodeName=node, priorityClassName=_class(priority))
    made = template(annotations=_present(**marks) | meta.pop("annotations", {}), **own | rest)
    annotations = made["metadata"].get("annotations")
    return manifest(
        "v1", "Pod", name, annotations=annotations, spec=made["spec"], status=status, **meta
    )


def task(name="w", pods=1, *, minimum=None, depends_on=None, policies=None, spec=None, **options):
    """One task of a Job. `spec` adds fields to the task; other keywords go to `template`."""
    return _present(
        name=name,
        replicas=pods,
        minAvailable=minimum,
        dependsOn=depends_on and {"name": list(depends_on)},
        policies=policies,
        template=template(**options),
    ) | (spec or {})


def job(name, *tasks, pods=1, minimum=None, queue=None, priority=None, policies=None, **rest):
    """A Volcano Job of `tasks`, or else of one task `w` made from the keywords of `template`.

    `spec` adds fields to the Job's spec. `labels` and `annotations` are the Job's, and
    `pod_labels` and `pod_annotations` its pods'.
    """
    meta, rest = _split(rest)
    more, status = rest.pop("spec", {}), rest.pop("status", None)
    for key in ("labels", "annotations"):
        if f"pod_{key}" in rest:
            rest[key] = rest.pop(f"pod_{key}")
    assert not (tasks and rest), f"give {', '.join(rest)} to the tasks"
    spec = _present(
        minAvailable=minimum,
        queue=queue,
        priorityClassName=_class(priority),
        policies=policies,
        tasks=list(tasks) or [task("w", pods, minimum=minimum, **rest)],
    )
    return manifest(
        "batch.volcano.sh/v1alpha1", "Job", name, spec=spec | more, status=status, **meta
    )


def pod_group(name, minimum=1, *, queue="default", priority=None, status=None, **rest):
    meta, more = _split(rest)
    spec = _present(minMember=minimum, queue=queue, priorityClassName=_class(priority)) | more
    return manifest(
        "scheduling.volcano.sh/v1beta1", "PodGroup", name, spec=spec, status=status, **meta
    )


def gang(name, pods, *, minimum=None, queue="default", priority=None, at=None, **options):
    """A PodGroup and its bare pods, name-0, name-1 and so on."""
    group = pod_group(
        name, pods if minimum is None else minimum, queue=queue, priority=priority, at=at
    )
    options |= {"group": group["metadata"]["name"], "priority": priority, "at": at}
    return [group, *(pod(f"{name}-{index}", **options) for index in range(pods))]


def queue(name, *, guarantee=None, status=None, **rest):
    """`queue("a", weight=2, capability=amounts(gpus=8), parent="b")`."""
    meta, spec = _split(rest)
    if guarantee:
        spec["guarantee"] = {"resource": guarantee}
    return manifest(
        "scheduling.volcano.sh/v1beta1", "Queue", name, spec=spec, status=status, **meta
    )


def reservation(name, *, start, duration, selector=None, **rest):
    """`start` counts from the simulation's time 0, unless it is a timestamp."""
    meta, spec = _split(rest)
    is_stamp = isinstance(start, str) and start.endswith("Z")
    spec["start"] = start if is_stamp else timestamp(EPOCH + _seconds(start))
    spec |= _present(duration=duration, nodeSelector=selector and {"matchLabels": selector})
    return manifest("lahar.dev/v1alpha1", "Reservation", name, spec=spec, **meta)


def rules(**annotations):
    """`rules(min_run_time="1h", per_user={"jobs": 1})` as annotations under `lahar.dev/`."""
    return {
        f"lahar.dev/{name.replace('_', '-')}": value
        if isinstance(value, str)
        else json.dumps(value)
        for name, value in annotations.items()
    }


def priority_class(name, value, **fields):
    """Seldom needed: a number given as `priority=` brings its own class."""
    return manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value, **fields)


def workload(kind, name, *, spec=None, **rest):
    """A Deployment, ReplicaSet, StatefulSet or batch/v1 Job. Takes `template`'s keywords."""
    meta, rest = _split(rest)
    labels = {"app": name.rpartition("/")[2]}
    own = {"schedulerName": "volcano", "restartPolicy": "Never" if kind == "Job" else "Always"}
    body = {"template": template(labels=labels, **own | rest)} | (spec or {})
    if kind == "Job":
        return manifest("batch/v1", kind, name, spec=body, **meta)
    return manifest(
        "apps/v1", kind, name, spec=body | {"selector": {"matchLabels": labels}}, **meta
    )


def plugin(name, arguments=None, **switches):
    return _present(name=name, arguments=arguments, **switches)


def config(actions="enqueue, allocate, backfill", *tiers, **action_arguments):
    """The text of a volcano-scheduler.conf.

    A tier is names parted by spaces, or a list of names and `plugin`s. A keyword gives the
    arguments of an action: `allocate={"holds": False}`.
    """
    tiers = tiers or ("priority gang conformance", "drf predicates proportion nodeorder")
    listed = [tier.replace(",", " ").split() if isinstance(tier, str) else tier for tier in tiers]
    document = {
        "actions": actions,
        "tiers": [
            {"plugins": [plugin(each) if isinstance(each, str) else each for each in tier]}
            for tier in listed
        ],
    }
    if action_arguments:
        document["configurations"] = [plugin(*pair) for pair in action_arguments.items()]
    return yaml.safe_dump(document, sort_keys=False)


def inputs_of(*objects):
    """Manifests, or nested lists of them, read as from a file, with the classes that they imply."""
    text = json.dumps(objects)
    values = sorted({int(value) for value in re.findall(r'"priority-(-?\d+)"', text)})
    classes = [priority_class(_class(value), value) for value in values]
    inputs = Inputs()
    inputs.add_text(json.dumps([classes, objects]), "test")
    return inputs


class Cluster:
    """A simulation, and the questions of the acceptance cases. NAME is a job or a pod."""

    def __init__(self, inputs, config=None, *, write_status=True, validate=True, **options):
        setting = None if config is None else Setting(config, "config")
        self.simulation = Simulation(
            inputs, setting, write_status=write_status, validate=validate, **options
        )
        self._scheduler_options = {"write_status": write_status, "validate": validate}
        self._report = None

    def submit(self, *objects):
        """Apply objects now, or at their `at`, which counts from the start. Nothing runs yet."""
        self.simulation.submit(inputs_of(*objects).objects)
        return self

    def start(self, *objects):
        """Submit objects and let a second pass, so that later ones are younger."""
        return self.submit(*objects).run_for(1)

    def run(self, until=None):
        """Run to a time, or else until nothing more will happen. Fails on a loop."""
        self._report = None
        self.simulation.run(None if until is None else _seconds(until))
        return self

    def run_for(self, duration):
        return self.run(self.now + _seconds(duration))

    def delete(self, kind, name):
        self.simulation.server.delete(self.get(kind, name).ref)
        return self

    def patch(self, kind, name, patch):
        """Change an object as another client would, bypassing admission."""
        self.simulation.store.patch(self._entry(kind, name), patch)
        return self

    def restart_scheduler(self, *, saved=False):
        """Replace the scheduler with one that knows only what the API server shows, and with
        `saved` what the last one had learned."""
        config, options = self.scheduler.cycle.session.policy.config, self._scheduler_options
        successor = Scheduler(config, **options)
        if saved:
            data = self.scheduler.saved_state.data(self.unix_now)
            assert successor.saved_state.restore(data, self.unix_now) == []
        self.simulation.links[1].connect(successor)
        return self

    @property
    def now(self):
        return self.simulation.clock.elapsed

    @property
    def unix_now(self):
        """The `now` that the scheduler and the controllers are given."""
        return self.simulation.clock.now

    @property
    def scheduler(self):
        return self.simulation.scheduler

    @property
    def controllers(self):
        return self.simulation.controllers

    @property
    def report(self):
        self._report = self._report or report(self.simulation)
        return self._report

    def get(self, kind, name):
        """The typed object, such as `get(Pod, "a-w-0")`; KeyError if there is none."""
        return self._entry(kind, name).obj

    def manifest(self, kind, name):
        return self._entry(kind, name).manifest

    def all(self, kind):
        return [entry.obj for entry in self.simulation.store.table(kind).values()]

    def names(self, kind):
        return sorted(obj.key.removeprefix("default/") for obj in self.all(kind))

    def events(self, name=None, reason=None):
        """The Events so far, about the object of that name and with that reason if given."""
        return [
            event
            for event in self.simulation.server.events
            if name in (None, event.target.name, event.target.key)
            and reason in (None, event.reason)
        ]

    def runs(self, name=None):
        runs = self.report.runs
        return [run for run in runs if name is None or _qualified(name) in (run.pod, run.job)]

    def job(self, name):
        return {row.job: row for row in self.report.jobs}[_qualified(name)]

    def running(self, name, at=None):
        return len(self._live(name, at))

    def started(self, name):
        return min((run.start for run in self.runs(name)), default=NEVER)

    def finished(self, name):
        return max(map(_end, self.runs(name)), default=NEVER)

    def node(self, name):
        return next((run.node for run in reversed(self.runs(name))), None)

    def nodes(self, name, at=None):
        return {run.node for run in self._live(name, at)}

    def gpus(self, name):
        return next((set(run.gpus) for run in reversed(self.runs(name))), set())

    def evicted(self, name=None):
        evicted = (run.pod for run in self.runs(name) if run.outcome == "evicted")
        return sorted(pod.removeprefix("default/") for pod in evicted)

    def attempts(self, name):
        return len(self.runs(name))

    def phase(self, job):
        return self.job(job).phase

    def reason(self, job):
        return (self.job(job).reason or "").lower()

    def _live(self, name, at):
        if at is None:
            return [run for run in self.runs(name) if run.end is None]
        return [run for run in self.runs(name) if run.start <= _seconds(at) < _end(run)]

    def _entry(self, kind, name):
        key = _qualified(name) if kind.resource.namespaced else name
        return self.simulation.store.table(kind)[key]


def cluster(*objects, config=None, **options):
    """A cluster in which nothing has run yet."""
    return Cluster(inputs_of(*objects), config, **options)


def simulate(*objects, until=None, **options):
    """A cluster that has run to `until`, or until nothing more will happen."""
    return cluster(*objects, **options).run(until)


def _split(options):
    """The keywords that `manifest` takes, and the others."""
    names = ("namespace", "labels", "annotations", "at", "delete_at", "limit")
    meta = _present(**{key: value for key, value in options.items() if key in names})
    return meta, {key: value for key, value in options.items() if key not in names}


def _present(**fields):
    return {key: value for key, value in fields.items() if value is not None}


def _lahar_times(times):
    return {
        f"lahar.dev/{key}": value if isinstance(value, str) else f"{value}s"
        for key, value in _present(**times).items()
    }


def _class(priority):
    return f"priority-{priority}" if isinstance(priority, int) else priority


def _taint(taint):
    if not isinstance(taint, str):
        return taint
    pair, _, effect = taint.partition(":")
    key, _, value = pair.partition("=")
    return {"key": key, "value": value, "effect": effect or "NoSchedule"}


def _seconds(time):
    return parse_duration(time) if isinstance(time, str) else time


def _qualified(name):
    return name if "/" in name else f"default/{name}"


def _end(run):
    return NEVER if run.end is None else run.end
