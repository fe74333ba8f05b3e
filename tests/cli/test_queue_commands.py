"""`lahar queue` on a real API server."""

import json

import pytest

from lahar.api.bus import Command
from lahar.api.keys import CAPABILITY_BY_LABEL
from lahar.api.scheduling import Queue
from tests.admission.manifests import pod_group, queue
from tests.builders import config
from tests.cli.terminal import Terminal


@pytest.fixture
def lahar(cluster):
    return Terminal(cluster.kubeconfig)


def test_a_queue_is_created_steered_listed_and_deleted(cluster, lahar):
    lahar("queue create -n lab -w 3 -S Closed")
    lahar("queue operate -n lab -a open")
    assert json.loads(lahar("queue get -n lab -o json"))["spec"]["weight"] == 3
    lahar("queue operate -n lab -a update -w 7")
    assert "needs --weight" in lahar.error("queue operate -n lab -a update")
    issued = [(each["action"], each["target"]["name"]) for each in cluster.list(Command)]
    assert issued == [("CloseQueue", "lab"), ("OpenQueue", "lab")]

    running = pod_group("a", queue="lab") | {"status": {"phase": "Running"}}
    cluster.create(running, pod_group("b", queue="lab"), pod_group("elsewhere"))
    (row,) = lahar.table("queue list")
    assert [row[key] for key in ("Weight", "Running", "Pending", "Inqueue")] == ["7", "1", "1", "0"]
    lahar("queue delete -n lab")
    assert cluster.list(Queue) == []


def test_the_tree_shows_use_against_quota_and_loses_no_queue(cluster, lahar):
    cluster.create(
        queue("root"),
        queue("dept", capability={"cpu": "10", "memory": "1Ti"}),
        queue("team", parent="dept", deserved={"cpu": "2"}),
        queue("lab", parent="root"),
        queue("loop", parent="loop"),
    )
    # A parent's status may or may not count its children.
    for name, cpu in (("root", "2500m"), ("dept", "0"), ("team", "2500m")):
        status = {"state": "Open", "allocated": {"cpu": cpu}}
        cluster.patch(Queue, name, {"status": status}, subresource="status")
    assert [" ".join(line.split()) for line in lahar("queue tree").splitlines()] == [
        "Name State Weight Resource Allocated Guarantee Deserved Capability Used"
        " Waiting WaitingJobs Priority",
        "root Open 1 cpu 2500m - - - - - 0 0",
        "├─ dept Open 1 cpu 2500m - - 10 25% of capability - 0 0",
        "│ │ memory 0 - - 1Ti 0% of capability -",
        "│ └─ team Open 1 cpu 2500m - 2 - 125% of deserved - 0 0",
        "└─ lab - 1 - - - - - - - 0 0",
        "loop - 1 - - - - - - - 0 0",
    ]
    team = json.loads(lahar("queue tree -o json"))["queues"][0]["children"][0]["children"][0]
    assert team["resources"] == {
        "cpu": {"allocated": "2500m", "deserved": "2", "percent": 125, "of": "deserved"}
    }


def test_the_tree_shows_what_waits_and_limits_by_model_but_no_resource_without_a_quota(
    cluster, lahar
):
    gpu = "nvidia.com/gpu"
    team, odd = queue("team", parent="root", priority=5, deserved={gpu: "8"}), queue("odd")
    for each, limits in ((team, {"model": {"H100": {gpu: 4}}}), (odd, "nonsense")):
        each["metadata"]["annotations"] = {CAPABILITY_BY_LABEL: json.dumps(limits)}
    needs = {gpu: "6", f"requests.{gpu}": "6", f"limits.{gpu}": "6", "count/pods": "1"}
    groups = [pod_group(name, queue="team", minResources=needs) for name in "abc"]
    cluster.create(
        queue("root"), team, odd, groups[:2], groups[2] | {"status": {"phase": "Running"}}
    )
    status = {"allocated": {gpu: "6", "cpu": "4", "memory": "1Gi"}}
    cluster.patch(Queue, "team", {"status": status}, subresource="status")

    shown = lahar.invoke("queue tree")

    assert [" ".join(line.split()) for line in shown.stdout.splitlines()[1:]] == [
        "root - 1 nvidia.com/gpu 6 - - - - 12 2 0",
        "├─ odd - 1 - - - - - - - 0 0",
        "└─ team - 1 nvidia.com/gpu 6 - 8 - 75% of deserved 12 2 5",
        "nvidia.com/gpu[model=H100] - - - 4 - -",
    ]
    assert "Warning: queue odd" in shown.stderr
    assert lahar("queue tree --all-resources").count("1Gi") == 2


@pytest.mark.parametrize(("plugin", "warned"), [("capacity", True), ("proportion", False)])
def test_a_weight_that_the_configuration_ignores_is_set_with_a_warning(
    cluster, lahar, plugin, warned
):
    cluster.configure(config("allocate", plugin))

    for line in ("queue create lab -w 2", "queue operate lab -a update -w 5"):
        assert ("no effect" in lahar.invoke(line).stderr) == warned

    assert cluster.get(Queue, "lab")["spec"]["weight"] == 5
    assert [row["Name"] for row in lahar.table("queue get lab")] == ["lab"]
    lahar("queue delete lab")
