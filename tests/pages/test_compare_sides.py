"""Manifests as the sides of `lahar compare`."""

import json
from pathlib import Path

import pytest

from tests.builders import amounts, config, job, manifest, node, nodes, plugin, pod, queue
from tests.cli.terminal import Terminal

lahar = Terminal()
HOUR = 3600


def limited(name, gpus, **more):
    return queue(name, capability=amounts(gpus=gpus), **more)


@pytest.fixture(autouse=True)
def cluster(files):
    """Queue b has two jobs, and may use only one of the three nodes."""
    files("nodes.json", nodes(3, gpus=8))
    files("now.json", limited("a", 16), limited("b", 8))
    files("moved.json", limited("a", 8), limited("b", 16))
    files("jobs.json", [job(f"b{n}", gpus=8, run_for="1h", queue="b") for n in (1, 2)])


def compared(arguments, **more):
    return json.loads(lahar(f"compare {arguments} -o json", **more))


def longest_waits(arguments, **more):
    trials = compared(arguments, **more)["configs"]
    return {each["config"]: each["summary"]["waits"]["max"] for each in trials}


def test_the_first_two_files_of_manifests_are_the_sides():
    waits = longest_waits("now.json moved.json nodes.json jobs.json")

    assert waits == {"now.json": HOUR, "moved.json": 0}


def test_a_side_gives_what_simulate_gives_with_its_objects_in_place_of_the_others():
    trials = compared("nodes.json now.json jobs.json --side moved.json")["configs"]

    assert [each["config"] for each in trials] == ["as is", "moved.json"]
    for trial, queues in zip(trials, ("now.json", "moved.json"), strict=True):
        alone = json.loads(lahar(f"simulate nodes.json {queues} jobs.json -o json"))
        assert trial["summary"] == alone["summary"]


def test_a_side_adds_and_removes_nodes(files):
    files("rack.json", nodes(2, "new", gpus=8))
    files("loss.json", [manifest("v1", "Node", name, delete_at="0s") for name in ("n1", "n2")])
    files("many.json", [job(f"j{n}", gpus=8, run_for="1h") for n in range(5)])

    waits = longest_waits("nodes.json many.json --side buy=rack.json --side loss.json")

    assert waits == {"as is": HOUR, "buy": 0, "loss.json": 4 * HOUR}


def test_a_side_removes_a_job_by_its_name_and_a_snapshots_node_with_its_pods(files):
    dumped = node("old", gpus=8)
    dumped["metadata"]["uid"] = "1"
    files("dump.json", dumped, pod("p", node="old", gpus=8))
    gone = ("batch.volcano.sh/v1alpha1", "Job", "b1"), ("v1", "Node", "old")
    files("less.json", [manifest(*each, delete_at="0s") for each in gone])

    result = compared("nodes.json now.json jobs.json dump.json --side less.json")

    fates = {change["job"]: change["fates"][1] for change in result["changes"]}
    assert (fates["b1"], fates["b2"]["wait"]) == (None, 0)
    assert fates["p"]["finished"] is not None
    assert result["warnings"] == []


def test_queues_trade_a_guarantee_whichever_is_written_first(files):
    def child(name, gpus):
        return queue(name, parent="p", guarantee=amounts(gpus=gpus), deserved=amounts(gpus=gpus))

    whole = amounts(gpus=24)
    files("tree.json", queue("p", guarantee=whole, deserved=whole), child("a", 16), child("b", 8))
    files("trade.json", child("b", 16), child("a", 8))
    files("tree.conf", config("enqueue, allocate", [plugin("capacity", enableHierarchy=True)]))

    waits = longest_waits("nodes.json tree.json jobs.json --side trade.json --config tree.conf")

    assert waits == {"as is": HOUR, "trade.json": 0}


def test_a_later_version_in_the_input_does_not_undo_a_side(files):
    files("history.json", limited("b", 8), limited("b", 8, weight=2, at="1h"))
    files("late.json", [job(f"b{n}", gpus=8, run_for="1h", queue="b", at="2h") for n in (1, 2)])

    assert longest_waits("nodes.json history.json late.json --side moved.json")["moved.json"] == 0


def test_a_side_may_begin_later(files):
    files("later.json", limited("b", 16, at="10m"))

    assert longest_waits("nodes.json now.json jobs.json --side later.json")["later.json"] == 600


def test_a_side_may_have_several_files_and_its_own_configuration(files):
    Path("plan").mkdir()
    files("plan/queues.json", limited("a", 8), limited("b", 8))
    files("plan/unlimited.conf", config("enqueue, allocate", "gang predicates"))
    files("limits.conf", config())
    common = "nodes.json now.json jobs.json --config limits.conf"
    moved = Path("moved.json").read_text()

    waits = longest_waits(f"{common} --side plan --side both=-,limits.conf", stdin=moved)

    assert waits == {"as is": HOUR, "plan": 0, "both": 0}


def test_what_a_replacement_leaves_out_is_named(files):
    files("partial.json", queue("b", weight=2))

    (warning,) = compared("nodes.json now.json jobs.json --side partial.json")["warnings"]

    assert warning.startswith("with partial.json: ")
    assert warning.endswith("Queue b: replaces the whole object, which loses spec.capability")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        pytest.param("nodes.json now.json jobs.json", "'now.json' has no nodes", id="no sides"),
        pytest.param("now.json moved.json", "must follow the two sides", id="no input"),
        pytest.param("now.json", "two sides must come first", id="one file"),
        pytest.param("now.json a.conf nodes.json", "use --side", id="two kinds of side"),
        pytest.param("nodes.json --side gone.json", "gone.json: No such", id="a missing side"),
        pytest.param("nodes.json --side rack=", "expected a file", id="only a name"),
        pytest.param("nodes.json --side empty.json", "nothing in it", id="an empty side"),
        pytest.param("nodes.json --side a.conf,a.conf", "are two", id="two configurations"),
        pytest.param("nodes.json --side typo.json", "not in the input", id="nothing to remove"),
        pytest.param("nodes.json --side bad.json", "bad.json:1: Node x", id="a bad object"),
    ],
)
def test_bad_sides_are_refused_by_name(files, arguments, message):
    files("a.conf", config())
    files("empty.json", "[]")
    files("typo.json", node("n9", delete_at="0s"))
    files("bad.json", node("x", cpu="many"))

    assert message in lahar.error(f"compare {arguments}")
