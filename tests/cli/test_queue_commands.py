"""`lahar queue` on a real API server."""

import json

import pytest

from lahar.api.bus import Command
from lahar.api.scheduling import Queue
from tests.admission.manifests import pod_group, queue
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
        "Name State Weight Resource Allocated Guarantee Deserved Capability Used",
        "root Open 1 cpu 2500m - - - -",
        "├─ dept Open 1 cpu 2500m - - 10 25% of capability",
        "│ │ memory 0 - - 1Ti 0% of capability",
        "│ └─ team Open 1 cpu 2500m - 2 - 125% of deserved",
        "└─ lab - 1 - - - - - -",
        "loop - 1 - - - - - -",
    ]
    team = json.loads(lahar("queue tree -o json"))["queues"][0]["children"][0]["children"][0]
    assert team["resources"] == {
        "cpu": {"allocated": "2500m", "deserved": "2", "percent": 125, "of": "deserved"}
    }
