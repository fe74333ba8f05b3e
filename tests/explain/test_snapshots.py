"""`lahar snapshot`, `lahar explain` on a cluster, and `lahar run --dry-run`."""

import json
from pathlib import Path

import pytest

import lahar
from lahar.api.batch import Job
from lahar.api.pod import Pod
from lahar.api.scheduling import PodGroup
from lahar.scheduler.engine import Scheduler
from lahar.sim.inputs.snapshot import header, redact
from tests.builders import (
    amounts,
    gang,
    job,
    manifest,
    nodes,
    pod,
    priority_class,
    queue,
    workload,
)
from tests.cli.terminal import Terminal
from tests.explain.asking import PREEMPT
from tests.live import EVENTS, eventually

FROZEN = Path(__file__).with_name("snapshot-1.yaml")
SECRET = "hunter2"
LEAKY = {
    "command": ["login", SECRET],
    "args": [SECRET],
    "env": [{"name": "TOKEN", "value": SECRET}],
    "livenessProbe": {"exec": {"command": [SECRET]}},
}
CLASSES = [priority_class("low", 1), priority_class("high", 9)]


def placements(result):
    return {run["pod"].removeprefix("default/"): run["node"] for run in result["runs"]}


def test_a_snapshot_of_the_first_format_is_still_read():
    outcomes = {row["job"]: row["phase"] for row in lahar.simulate(FROZEN, until=60)["jobs"]}
    assert (outcomes["default/urgent"], outcomes["default/fits"]) == ("Running", "Running")
    assert "its capability is 6" in Terminal()(f"explain wide -f {FROZEN}")


@pytest.mark.parametrize("command", ["simulate", "explain -f"])
def test_a_later_format_is_refused(command):
    later = FROZEN.read_text().replace("snapshot-format: '1'", "snapshot-format: '2'")
    assert "format 2, and this Lahar reads" in Terminal().error(f"{command} -", stdin=later)


def test_no_secret_is_kept_wherever_it_hides():
    notes = {"kubectl.kubernetes.io/last-applied-configuration": SECRET, "a.example/key": SECRET}
    claim = {"metadata": {"annotations": notes}, "spec": {"storageClassName": "fast"}}
    options = {
        "container": LEAKY,
        "annotations": notes,
        "initContainers": [{"name": "i", "image": "i", **LEAKY}],
        "volumes": [
            {"name": "a", "secret": {"secretName": SECRET}},
            {"name": "b", "ephemeral": {"volumeClaimTemplate": claim}},
        ],
        "status": {"conditions": [{"type": "Ready", "status": "False", "message": SECRET}]},
    }
    ssh = {"plugins": {"ssh": [f"--ssh-private-key={SECRET}"]}}
    kept = [
        redact(Pod, pod("p", gpus=3, **options)),
        redact(Job, job("j", gpus=3, pod_annotations=notes, spec=ssh, **options)),
    ]
    for each in map(json.dumps, kept):
        assert SECRET not in each
        assert '"nvidia.com/gpu": "3"' in each
        assert '"storageClassName": "fast"' in each
    conf = json.dumps(header(0, f"{PREEMPT}metrics: {{elasticsearch.password: {SECRET}}}"))
    assert SECRET not in conf
    assert "preempt" in conf


def test_a_sleep_is_kept_as_a_run_time():
    sleeper = redact(Pod, pod("p", container={"command": ["sh", "-c", "sleep 1.5m"]}))
    assert lahar.simulate(nodes(1), sleeper)["runs"][0]["end"] == 90


def test_a_snapshot_makes_the_decisions_that_the_cluster_then_makes(cluster, tmp_path):
    cluster.configure(PREEMPT)
    cluster.create(CLASSES, nodes(4, gpus=8), queue("q", capability=amounts(gpus=6)))
    cluster.start_kubelet()
    cluster.create(gang("old", 2, gpus=8, priority="low", terminationGracePeriodSeconds=1))
    # The controllers alone, so that the work waits for the snapshot.
    cluster.run_lahar("--scheduler=false")
    first = cluster.run_lahar("--controllers=false")
    cluster.wait_until_bound("old", 2)
    first.stop()
    cluster.create(job("urgent", pods=3, gpus=8, priority="high", container=LEAKY))
    cluster.create(gang("fits", 1, gpus=6, queue="q"), gang("wide", 1, gpus=7, queue="q"))
    cluster.kubectl("apply", "-f", "-", stdin=[pod("lone", cpu=1, container=LEAKY)])
    cluster.create(workload("ReplicaSet", "unrelated", schedulerName="default-scheduler"))
    eventually(lambda: len(cluster.list(PodGroup)) == 5)

    terminal = Terminal(cluster.kubeconfig)
    text = terminal("snapshot")
    assert SECRET not in text
    assert "unrelated" not in text
    assert json.loads(terminal("snapshot -o json"))["items"][0]["kind"] == "ConfigMap"
    (tmp_path / "snapshot.yaml").write_text(text)
    result = lahar.simulate(tmp_path / "snapshot.yaml", until=60)
    evicted = {run["pod"] for run in result["runs"] if run["outcome"] == "evicted"}
    result["runs"] = [run for run in result["runs"] if run["end"] is None]
    assert evicted
    assert {"urgent-w-2", "lone"} <= placements(result).keys()

    cluster.run_lahar("--controllers=false")
    eventually(lambda: cluster.placements() == placements(result))
    explained = json.loads(terminal("explain wide -o json"))["jobs"]["default/wide"]
    assert "q would exceed its quota of nvidia.com/gpu: its capability is 6" in explained["summary"]


def read_only_account(cluster):
    kinds = [kind.resource for kind in Scheduler.watches]
    rule = {
        "apiGroups": sorted({each.api_version.rpartition("/")[0] for each in kinds}),
        "resources": ["configmaps", *(each.plural for each in kinds)],
        "verbs": ["get", "list", "watch"],
    }
    rbac = "rbac.authorization.k8s.io"
    cluster.create(
        manifest("v1", "ServiceAccount", "default/reader"),
        manifest(f"{rbac}/v1", "ClusterRole", "reader", rules=[rule]),
        manifest(
            f"{rbac}/v1",
            "ClusterRoleBinding",
            "reader",
            roleRef={"apiGroup": rbac, "kind": "ClusterRole", "name": "reader"},
            subjects=[{"kind": "ServiceAccount", "namespace": "default", "name": "reader"}],
        ),
    )
    return cluster.kubeconfig_for("default", "reader")


def test_a_dry_run_reports_with_read_only_rights_while_another_scheduler_acts(cluster):
    cluster.configure(PREEMPT)
    cluster.create(CLASSES, nodes(2, gpus=8), queue("default"))
    cluster.create(gang("old", 1, gpus=8, node="n1", priority="low"), gang("new", 1, gpus=8))
    cluster.create(gang("wide", 3, gpus=8))
    before = cluster.list(Pod), cluster.list(PodGroup), cluster.list(EVENTS, "default")

    run = cluster.run_lahar("--dry-run", kubeconfig=read_only_account(cluster), elect=True)
    run.wait_for_log("Would bind 1 pod of default/new to n2")
    run.wait_for_log("Would leave default/wide waiting: It cannot fit")
    assert (cluster.list(Pod), cluster.list(PodGroup), cluster.list(EVENTS, "default")) == before

    # The other scheduler gives the room to another job, and Lahar goes on from there.
    cluster.create(gang("other", 1, gpus=8, node="n2", priority="high"))
    run.wait_for_log("Would leave default/new waiting: The cluster is full")
    cluster.create(gang("urgent", 1, gpus=8, priority="high"))
    run.wait_for_log("Would evict old-0 of default/old, because of preempt")
    assert run.output().count("default/wide waiting") == 1
    assert cluster.placements() == {"old-0": "n1", "other-0": "n2"}


def test_a_dry_run_shows_the_eviction_for_a_job_that_has_no_pods(cluster):
    cluster.configure(PREEMPT)
    cluster.create(CLASSES, nodes(1, gpus=8), queue("default"))
    cluster.create(gang("old", 1, gpus=8, node="n1", priority="low"))
    cluster.create(workload("ReplicaSet", "web", cpu=1), job("urgent", gpus=8, priority="high"))
    run = cluster.run_lahar("--dry-run")
    run.wait_for_log("Would evict old-0 of default/old, because of preempt")
    assert "Would admit default/urgent" in run.output()
    assert len(cluster.list(Pod)) == 1
