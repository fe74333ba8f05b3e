"""What the controllers' tests share."""

import math

from lahar.api.batch import Job
from lahar.api.kinds import decode
from lahar.api.pod import Pod
from lahar.api.writes import Event, Evict
from lahar.controllers.manager import Controllers
from lahar.sim.apiserver.link import Link
from tests.builders import cluster, job, manifest, node


class Tap(Link):
    """Keeps the controllers' writes, and refuses those for which `refuse` gives a Refusal."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.writes = []
        self.refuse = lambda write: None
        self.down = False

    def is_due(self, now):
        return not self.down and super().is_due(now)

    def carry_out(self, write, now):
        if isinstance(write, Event):
            super().carry_out(write, now)
            return
        self.writes.append(write)
        if refusal := self.refuse(write):
            self.decider.settle(write, refusal, now)
            self.wake_at = now
        else:
            super().carry_out(write, now)


def running(*objects, **options):
    """A roomy cluster, one second after `objects` were applied."""
    return cluster(node("n1"), *objects, link=Tap, **options).run(1)


def tap(sim):
    return sim.simulation.links[0]


def restart(sim):
    """Replace the controllers with ones that know only what is stored."""
    tap(sim).connect(Controllers())
    return sim


def outage(sim, start, end):
    """No controllers run between these times, and then new ones do."""
    link, clock = tap(sim), sim.simulation.clock

    def stop():
        link.down, link.wake_at = True, math.inf

    def resume():
        link.down = False
        restart(sim)

    if start < end:
        clock.at(clock.start + start, stop)
        clock.at(clock.start + end, resume)
    return sim


def smuggle(sim, *manifests):
    """Store objects as they are, past admission."""
    for each in manifests:
        kind = type(decode(each))
        if kind.resource.namespaced:
            each = each | {"metadata": {"namespace": "default"} | each["metadata"]}
        sim.simulation.store.add(kind, each)
    return sim


def finish(sim, pod, exit_code=0):
    state = {"terminated": {"exitCode": exit_code}}
    status = {
        "phase": "Failed" if exit_code else "Succeeded",
        "containerStatuses": [{"name": "main", "state": state}],
    }
    return sim.patch(Pod, pod, {"status": status})


def preempt(sim, *pods):
    for pod in pods:
        assert sim.simulation.server.write(Evict(sim.get(Pod, pod).ref, "for a test")) is None
    return sim


def status(sim, job="a"):
    return sim.get(Job, job).status


def phase(sim, job="a"):
    return status(sim, job).state.phase


def policy(event, action, **more):
    return {"event": event, "action": action, **more}


def command(action, target="a", kind="Job", *, name=None, uid="any", **options):
    group = "batch.volcano.sh/v1alpha1" if kind == "Job" else "scheduling.volcano.sh/v1beta1"
    return manifest(
        "bus.volcano.sh/v1alpha1",
        "Command",
        name or f"{action.lower()}-{target}",
        action=action,
        target={"apiVersion": group, "kind": kind, "name": target, "uid": uid},
        **options,
    )


def attempts(sim, *pods):
    return [sim.attempts(pod) for pod in pods]


def warnings(sim, name, reason):
    return [event.message for event in sim.events(name, reason) if event.type == "Warning"]


def job_template(name, at=None, **options):
    spec = job(name, **options)["spec"]
    return manifest("flow.volcano.sh/v1alpha1", "JobTemplate", name, spec=spec, at=at)


def flow(needs, **spec):
    """The JobFlow `f`, from each template's name to those that it depends on."""
    flows = [{"name": name, "dependsOn": {"targets": targets}} for name, targets in needs.items()]
    return manifest("flow.volcano.sh/v1alpha1", "JobFlow", "f", spec={"flows": flows, **spec})
