"""Every write that the deciders make in a busy simulation is one that the chart allows them."""

import pytest

from lahar.api.kinds import group_of
from lahar.api.scheduling import HyperNode
from lahar.api.writes import Bind, Create, Delete, Event, Evict, Patch
from lahar.controllers.manager import Controllers
from lahar.scheduler.engine import Scheduler
from tests.builders import cluster, config, job, manifest, nodes, queue, task, workload
from tests.chart import rights

DISCOVERY = """
networkTopologyDiscovery:
- source: label
  enabled: true
  config:
    networkTopologyTypes:
      fabric: [{nodeLabel: rack}, {nodeLabel: kubernetes.io/hostname}]
"""


def needs(write):
    resource = write.target.kind.resource
    group, plural = group_of(resource.api_version), resource.plural
    match write:
        case Create():
            return {("create", group, plural)}
        case Patch(status=True) if resource.status_subresource:
            return {("patch", group, f"{plural}/status")}
        case Patch():
            return {("patch", group, plural)}
        case Delete():
            return {("delete", group, plural)}
        case Bind():
            return {("create", "", "pods/binding")}
        case Evict():
            return {("patch", "", "pods/status"), ("delete", "", "pods")}
        case Event():
            return {("create", "", "events")}


def recorded(monkeypatch, decider):
    needed, step = set(), decider.step

    def recording(self, now):
        result = step(self, now)
        needed.update(*map(needs, result.writes))
        return result

    monkeypatch.setattr(decider, "step", recording)
    return needed


@pytest.mark.slow
def test_the_chart_allows_every_write(monkeypatch):
    scheduler, controllers = (recorded(monkeypatch, each) for each in (Scheduler, Controllers))
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    brief = job("brief", cpu=1, run_for=5)["spec"]
    mpi = {"plugins": {"mpi": []}, "ttlSecondsAfterFinished": 1}
    close = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue", "name": "lab"}
    sim = cluster(
        nodes(1, gpus=8, labels={"rack": "a"}),
        manifest("v1", "ConfigMap", "controller", data={"volcano-controller.conf": DISCOVERY}),
        queue("lab"),
        job("low", gpus=8, priority=1),
        job("high", gpus=8, priority=2, at=10),
        job("mpi", task("master", run_for=5), spec=mpi),
        job("stored", spec={"volumes": [{"mountPath": "/data", "volumeClaim": claim}]}),
        workload("Deployment", "web", cpu=1),
        manifest(
            "bus.volcano.sh/v1alpha1", "Command", "c", action="CloseQueue", target=close, at=5
        ),
        manifest("flow.volcano.sh/v1alpha1", "JobTemplate", "step", spec=brief),
        manifest("flow.volcano.sh/v1alpha1", "JobFlow", "flow", spec={"flows": [{"name": "step"}]}),
        manifest(
            "batch.volcano.sh/v1alpha1",
            "CronJob",
            "often",
            spec={"schedule": "* * * * *", "jobTemplate": {"spec": brief}},
        ),
        config=config("enqueue, allocate, preempt, backfill", "priority conformance", "predicates"),
    )

    sim.run(until=120)

    assert sim.evicted() == ["low-w-0"]
    assert sim.names(HyperNode)
    assert {("delete", "", "secrets"), ("delete", "bus.volcano.sh", "commands")} <= controllers
    assert scheduler - rights("scheduler") == set()
    assert controllers - rights("controllers") == set()
