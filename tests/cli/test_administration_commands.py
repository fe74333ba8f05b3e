"""The commands for reservations, nodes and shares, and those that list and steer jobs."""

import json
import time

import pytest

from lahar.api.batch import Job
from lahar.api.core import ConfigMap, Node
from lahar.api.crds import crds
from lahar.api.pod import Pod
from lahar.api.reservation import Reservation
from lahar.api.scheduling import PodGroup
from tests.builders import (
    GPU,
    amounts,
    config,
    gang,
    job,
    manifest,
    nodes,
    plugin,
    pod,
    priority_class,
    queue,
    rules,
)
from tests.chart import NAMESPACE
from tests.cli.terminal import Terminal
from tests.live import eventually

QUICK = {"terminationGracePeriodSeconds": 0}


@pytest.fixture
def lahar(cluster):
    return Terminal(cluster.kubeconfig)


@pytest.fixture
def member(cluster):
    """A user with all rights in namespace `vision`, which the context names, and none outside."""
    rbac = "rbac.authorization.k8s.io"
    binding = {
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "name": "ann", "namespace": "vision"}],
    }
    cluster.create(
        manifest("v1", "Namespace", "vision"),
        manifest("v1", "ServiceAccount", "vision/ann"),
        manifest(f"{rbac}/v1", "RoleBinding", "vision/ann", **binding),
    )
    return Terminal(cluster.kubeconfig_for("vision", "ann"))


def full(cluster, *more):
    """One node, on which the Job `first` runs."""
    cluster.create(nodes(1, gpus=8), job("first", gpus=8, limit="2h", **QUICK), *more)
    cluster.start_kubelet()
    scheduler = cluster.run_lahar()
    eventually(lambda: cluster.phase(Job, "first") == "Running")
    return scheduler


def conditions(cluster):
    return json.dumps([each.get("status") for each in cluster.list(PodGroup)])


class TestReservation:
    def test_it_keeps_a_job_off_across_a_restart_until_it_is_deleted(self, cluster, lahar):
        cluster.create(nodes(2, gpus=8, labels={"rack": "r3"}), pod("old", gpus=1, node="n2"))
        scheduler = cluster.run_lahar()
        assert lahar("reservation create fix -l rack=r3 --start now+1h --for 3h --maintenance")
        eventually(lambda: lahar.table("reservation list")[0]["LateJobs"] == "default/old")
        cluster.create(job("long", gpus=8, limit="2h"), job("short", gpus=8, limit="30m"))
        cluster.wait_until_bound("short")
        scheduler.stop()
        cluster.run_lahar()
        assert "reservation fix keeps 2 of the nodes" in lahar("explain long")
        assert cluster.placements("long") == {}
        cluster.delete(Pod, "old", gracePeriodSeconds=0)
        lahar("reservation delete fix")
        cluster.wait_until_bound("long")

    def test_it_evicts_at_its_start_and_serves_its_queue(self, cluster, lahar):
        full(cluster, queue("paper"))
        lahar("reservation create paper -q paper --gpus 8 --start now+2s --for 1h --evict")
        cluster.create(job("train", gpus=8, queue="paper"))
        cluster.wait_until_bound("train")
        [row] = lahar.table("reservation list")
        assert (row["Phase"], row["Queues"], row["Nodes"]) == ("Active", "paper", "1")

    def test_flags_become_the_spec(self, cluster, lahar):
        cluster.create(queue("a"), queue("b"))
        flags = (
            "--start 2099-01-07T09:00+01:00 --for 3d --gpus 8 --resources cpu=4 -q a,b --notice 2h"
        )
        made = lahar(f"reservation create r {flags} -o json -l", "a=1,b in (2, 3),!c")
        assert json.loads(made)["spec"] == {
            "start": "2099-01-07T08:00:00Z",
            "duration": "3d",
            "notice": "2h",
            "queues": ["a", "b"],
            "resources": {"cpu": "4", GPU: "8"},
            "nodeSelector": {
                "matchLabels": {"a": "1"},
                "matchExpressions": [
                    {"key": "b", "operator": "In", "values": ["2", "3"]},
                    {"key": "c", "operator": "DoesNotExist", "values": []},
                ],
            },
        }

    @pytest.mark.parametrize(
        ("flags", "message"),
        [
            ("--start 2020-01-01T00:00Z --for 1h", "is in the past"),
            ("--start 2099-01-01T00:00 --for 1h", "has no time zone"),
            ("--start thursday --for 1h", "is not a time"),
            ("--start now+2h --for 1h", "overlaps reservation 'first'"),
            ("--start now --for 1h -q nobody", "'nobody' does not exist"),
            ("--start now --for 1h -l a>b=(", "is not a selector"),
        ],
    )
    def test_bad_input_is_refused_with_no_webhook(self, cluster, lahar, flags, message):
        cluster.create(nodes(1, gpus=8))
        lahar("reservation create first --start now+90m --for 1h")
        assert message in lahar.error(f"reservation create second {flags}")
        assert len(cluster.list(Reservation)) == 1

    def test_lahar_runs_without_the_crd_and_finds_it_later(self, cluster, lahar):
        cluster.remove_crd("reservations.lahar.dev")
        full(cluster)
        assert "lahar crds" in lahar.error("reservation list")
        assert [row["Name"] for row in lahar.jobs()] == ["first"]
        cluster.use_crds(crds())
        lahar("reservation create fix --start now+1h --for 1h")
        eventually(lambda: cluster.phase(Reservation, "fix") == "Pending", 90)


class TestListing:
    def test_every_workload_is_listed_in_the_order_of_turns(self, cluster, lahar):
        full(cluster, queue("a"), queue("b"), priority_class("high", 9))
        waiting = [job(f"{q}{n}", gpus=4, queue=q, limit="1h") for q in "ab" for n in (1, 2)]
        held = job("held", gpus=1, annotations=rules(on_hold="true", user="ann"))
        cluster.create(held, waiting, pod("bare", gpus=4, queue="b", priority="high", limit="1h"))
        eventually(lambda: len(cluster.list(PodGroup)) == 7)
        rows = lahar.jobs()
        assert [row["Name"] for row in rows] == ["bare", "a1", "a2", "b1", "b2", "held", "first"]
        bare, *_, held, first = rows
        assert [bare[key] for key in ("Kind", "Queue", "GPUs", "Priority")] == [
            "Pod",
            "b",
            "4",
            "9",
        ]
        assert bare["StartsIn"] == first["TimeLeft"]
        assert first["TimeLeft"] in ("1h59m", "2h"), "it may have run for under half a second"
        assert (held["User"], held["Reason"][:13]) == ("ann", "it is on hold")
        assert [row["Name"] for row in lahar.jobs("-q a")] == ["a1", "a2"]

    def test_nodes_are_counted_by_what_their_gpus_do(self, cluster, lahar):
        cluster.create(nodes(2, "h", gpus=8, labels={"model": "H100"}), nodes(2, "a", gpus=8))
        cluster.patch(Node, "a1", {"spec": {"unschedulable": True}})
        lahar("reservation create fix -l kubernetes.io/hostname=a2 --start now --for 1h")
        cluster.create(pod("p", gpus=3, node="h1", limit="1h"))
        cluster.create(job("big", pods=2, gpus=8, annotations={"sla-waiting-time": "1ms"}))
        cluster.run_lahar()
        eventually(lambda: "Unschedulable" in conditions(cluster))
        states = {row["Name"]: row["State"] for row in lahar.table("node list")}
        assert states == {"a1": "cordoned", "a2": "reserved", "h1": "mixed", "h2": "held"}
        keys = ("value", "gpus", "used", "held", "reserved", "unavailable", "idle")
        others, h100 = json.loads(lahar("node list --by model -o json"))
        assert [others[key] for key in keys] == ["", 16, 0, 0, 8, 8, 0]
        assert [h100[key] for key in keys] == ["H100", 16, 3, 13, 0, 0, 0]
        assert "no node has the label modle" in lahar.error("node list --by modle")

    def test_a_member_of_one_namespace_sees_the_stored_reason(self, cluster, member):
        full(cluster)
        member("job run mine -R nvidia.com/gpu=8 -L nvidia.com/gpu=8")
        eventually(lambda: "Estimated start" in conditions(cluster))
        assert [row["Name"] for row in member.table("job list")] == ["mine"]
        assert "The cluster is full" in member("explain mine")
        assert "vision/mine" in json.loads(member("explain -o json"))["jobs"]
        [row] = member.jobs()
        assert (row["Name"], row["GPUs"], row["Reason"][:19]) == (
            "mine",
            "8",
            "The cluster is full",
        )
        assert "only administrators" in member.error("job top mine")
        assert member("job hold mine") == "Job mine is on hold\n"


class TestSteering:
    def test_hold_and_release_keep_a_jobs_place(self, cluster, lahar):
        full(cluster)
        cluster.create(job("old", gpus=8), gang("bare", 1, gpus=8))
        time.sleep(1)
        cluster.create(job("middle", gpus=8, **QUICK), job("young", gpus=8))
        for name in ("old", "bare"):
            lahar(f"job hold {name}")
        eventually(lambda: conditions(cluster).count("on hold") == 2)
        lahar("job delete first")
        cluster.delete(Pod, "first-w-0", gracePeriodSeconds=0)
        cluster.wait_until_bound("middle")
        lahar("job release old")
        eventually(lambda: conditions(cluster).count("on hold") == 1)
        lahar("job suspend middle")
        cluster.wait_until_bound("old")

    def test_top_puts_a_job_before_a_higher_queue(self, cluster, lahar):
        full(cluster, queue("vip", priority=9))
        cluster.create(job("vip", gpus=8, queue="vip"), job("plain", gpus=8))
        assert "runs already" in lahar.error("job top first")
        lahar("job top plain")
        eventually(lambda: lahar.jobs()[0]["Name"] == "plain")
        lahar("job top plain --undo")
        assert lahar.jobs()[0]["Name"] == "vip"
        lahar("job top plain")
        lahar("job suspend first")
        cluster.wait_until_bound("plain")

    def test_update_changes_what_the_scheduler_sees(self, cluster, lahar):
        full(cluster, queue("small", capability=amounts(gpus=1)), priority_class("high", 9))
        cluster.create(job("a", gpus=8, queue="small"))
        lahar("job update a --queue default --priority-class high --time-limit 3h")
        eventually(
            lambda: [lahar.jobs()[0][key] for key in ("Queue", "Priority")] == ["default", "9"]
        )
        assert "there is no PriorityClass hihg" in lahar.error("job update a --priority-class hihg")
        assert "'none' does not exist" in lahar.error("job update a --queue none")
        assert "stays in queue default" in lahar.error("job update first --queue small")
        assert "has no Job, PodGroup or other workload b" in lahar.error(
            "job update b --queue small"
        )
        lahar("job suspend first")
        eventually(lambda: lahar.jobs()[0]["TimeLeft"] == "2h59m")


def test_an_enforced_limit_ends_a_job_and_a_bare_pod(cluster):
    short = queue("short", annotations=rules(default_time_limit="2s", enforce_time_limit="true"))
    work = {"gpus": 1, "queue": "short", **QUICK}
    cluster.create(nodes(1, gpus=8), short, job("hog", **work), pod("bare", **work))
    cluster.start_kubelet()
    cluster.run_lahar()
    eventually(lambda: cluster.phase(Job, "hog") == "Terminated" and not cluster.get(Pod, "bare"))
    eventually(lambda: "TimeLimitExceeded" in [each["reason"] for each in cluster.events("hog")])


def test_failures_on_a_node_raise_an_event_and_a_metric(cluster):
    failing = [job(f"j{n}", gpus=1, run_for=1, exit_code=1) for n in range(3)]
    cluster.create(nodes(1, gpus=8), failing)
    cluster.start_kubelet()
    scheduler = cluster.run_lahar()
    eventually(lambda: scheduler.metric("lahar_node_failed_jobs", node="n1") == 3)
    eventually(lambda: [each["reason"] for each in cluster.events("n1")] == ["JobsFailing"])


def test_queue_share_shows_use_that_volcano_saved_and_lahar_added_to(cluster, lahar):
    cluster.configure(config("allocate"))
    assert "lacks the plugin fairshare" in lahar.error("queue share")
    arguments = {"fairshare.persistState": "true", "fairshare.flushIntervalSeconds": "1"}
    cluster.configure(config("enqueue, allocate", ["gang", plugin("fairshare", arguments)]))
    state = {
        "lastCycle": time.strftime("%FT%TZ", time.gmtime()),
        "queues": {"default": {"old": 36e6}},
    }
    name = "fairshare-usage-state"
    cluster.create(
        manifest("v1", "ConfigMap", f"{NAMESPACE}/{name}", data={"state.json": json.dumps(state)})
    )
    full(cluster)

    def saved():
        return json.loads(cluster.get(ConfigMap, name, NAMESPACE)["data"]["state.json"])["queues"]

    eventually(lambda: saved()["default"].get("default", 0) > 8000)
    rows = {row["account"]: row for row in json.loads(lahar("queue share -o json"))}
    assert rows["old"]["use"] == pytest.approx(10, rel=0.01)
    assert (rows["default"]["allocated"], rows[""]["allocated"]) == (8, 8)
    assert rows["old"]["factor"] < 0.26 < 0.99 < rows["default"]["factor"]
