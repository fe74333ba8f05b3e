"""`lahar compare`."""

import json
from pathlib import Path

import pytest

from tests.builders import config, job, manifest, nodes, priority_class, queue, workload
from tests.cli.terminal import Terminal

lahar = Terminal()
EXAMPLE = Path(__file__).parents[2] / "examples" / "shared-cluster"
PATIENT = config("enqueue, allocate", "priority gang", "predicates")
PREEMPTING = config("enqueue, allocate, preempt", "priority", "predicates")


@pytest.fixture
def contest(files):
    """`urgent` either waits three hours for `low`, or evicts it after one."""
    files("patient.conf", PATIENT)
    files("preempting.conf", PREEMPTING)
    files(
        "work.json",
        nodes(3, gpus=8),
        queue("side"),
        priority_class("high", 9),
        job("aside", gpus=8, run_for="6h", queue="side"),
        job("low", pods=2, gpus=8, run_for="4h", terminationGracePeriodSeconds=0),
        job("urgent", pods=2, gpus=8, run_for="1h", priority="high", at="1h"),
    )
    return "compare patient.conf preempting.conf work.json"


def test_each_column_is_what_simulate_gives(contest):
    result = json.loads(lahar(f"{contest} -o json"))

    assert [trial["config"] for trial in result["configs"]] == ["patient.conf", "preempting.conf"]
    for trial in result["configs"]:
        alone = json.loads(lahar(f"simulate work.json -o json --config {trial['config']}"))
        assert trial["summary"] == alone["summary"]


def test_only_jobs_whose_fate_differs_are_listed_the_evicted_first(contest):
    changes = json.loads(lahar(f"{contest} -o json"))["changes"]

    assert [change["job"] for change in changes] == ["low", "urgent"]
    assert [fate["evictions"] for fate in changes[0]["fates"]] == [0, 2]
    assert [fate["wait"] for fate in changes[1]["fates"]] == [3 * 3600, 0]


def test_the_table_sets_the_figures_side_by_side(contest):
    lines = [" ".join(line.split()) for line in lahar(contest).splitlines()]

    for line in (
        "patient.conf preempting.conf",
        "evicted pods 0 2",
        "GPU-hours lost 0.0 16.0",
        "nvidia.com/gpu 88.9% 100.0%",
        "queue default 1h30m 30m",
        "over 8 GPUs 3h 1h",
        "Results differ for 2 of 3",
        "urgent default 16 waits 3h, ends at 5h starts at once, ends at 2h",
    ):
        assert line in lines


def test_a_job_that_starts_under_only_one_comes_first(contest):
    assert "never starts" in lahar(f"{contest} --until 90m").split("QUEUE")[1].splitlines()[1]


def test_a_configuration_does_not_differ_from_itself(files):
    files("a.conf", PREEMPTING)

    assert "No job's result differs." in lahar("compare a.conf a.conf", EXAMPLE)


def test_jobs_with_made_up_names_are_recognised_in_every_run(contest, files):
    late = job("late", run_for=5, at="2h")
    late["metadata"]["generateName"] = late["metadata"].pop("name")
    files(
        "work.json",
        nodes(1, gpus=8),
        priority_class("high", 9),
        workload("Deployment", "web", gpus=8),
        job("urgent", gpus=8, run_for=60, priority="high", at="1h"),
        workload("Deployment", "later", cpu=1, at="2h"),
        late,
    )
    files("patient.conf", config("enqueue, allocate, backfill", "priority", "predicates"))
    files("preempting.conf", config("enqueue, allocate, preempt, backfill", "priority predicates"))

    changes = json.loads(lahar(f"{contest} -o json"))["changes"]

    assert [change["job"] for change in changes] == ["urgent", "Deployment/web"]


def test_configurations_are_told_from_manifests_by_their_content(contest, files):
    data = {"volcano-scheduler.conf": PREEMPTING}
    files("bare.yaml", PATIENT)
    files("map.json", manifest("v1", "ConfigMap", "scheduler", data=data))
    work = Path("work.json").read_text()

    result = json.loads(lahar("compare patient.conf map.json bare.yaml - -o json", stdin=work))

    assert [trial["summary"]["evictions"] for trial in result["configs"]] == [0, 2, 0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        pytest.param("patient.conf work.json", "work.json is not one", id="one configuration"),
        pytest.param("patient.conf preempting.conf", "must follow", id="no workload"),
        pytest.param("patient.conf gone.conf work.json", "gone.conf: No such", id="a missing one"),
        pytest.param("patient.conf bad.conf work.json", "bad.conf: ", id="a bad one is named"),
        pytest.param(
            "patient.conf preempting.conf --report work.json work.json",
            "must end in .html",
            id="a report never overwrites a manifest",
        ),
        pytest.param(
            "patient.conf preempting.conf work.json --report no/out.html",
            "no directory no",
            id="a report needs its directory",
        ),
    ],
)
def test_bad_arguments_are_refused_by_name(contest, files, arguments, message):
    files("bad.conf", config("enqueue, levitate"))

    assert message in lahar.error(f"compare {arguments}")
