"""`lahar import history`: under the same configuration, a replay does what was recorded."""

import json

import pytest

from lahar.sim.inputs.files import Inputs
from lahar.tuning.workload import Workload
from tests.builders import config, gang, job, node, nodes, pod, queue, task, workload
from tests.devices import claim_template, device_class, exactly, resource_slice, uses
from tests.history.recording import lahar, record_simulation, replay
from tests.history.test_accounting import configured, two_teams


def placements(report):
    return sorted((run["start"], run["end"] or -1, run["node"]) for run in report["runs"])


def apart(key, value):
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {key: value}}}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


PREEMPTING = configured(config("enqueue, allocate, gangpreempt", "priority gang", "predicates"))
PACKING = configured(config("enqueue, allocate", "gang", "predicates binpack"))
CLUSTERS = {
    "every kind of work": two_teams(),
    "a gang is evicted, and starts again": [
        *(PREEMPTING, nodes(2, gpus=8), job("low", pods=2, gpus=8, run_for="3h", priority=1)),
        job("high", gpus=8, run_for="1h", priority=9, at="1h"),
    ],
    "an evicted pod is replaced under another name": [
        *(PREEMPTING, node("n", gpus=8), workload("Job", "low", gpus=8, run_for="3h")),
        job("high", gpus=8, run_for="1h", priority=9, at="1h"),
    ],
    "nodes come, are tainted and go": [
        *(node("a", gpus=8, taints=["t=1"]), node("a", gpus=8, at=100)),
        *(node("b", gpus=8, at=30, delete_at=90), node("b", gpus=8, at=500)),
        [job(name, gpus=8, run_for=length) for name, length in (("x", 50), ("y", 900), ("z", 9))],
    ],
    "a queue's limit is raised": [
        *(
            queue("q", capability={"nvidia.com/gpu": 4}),
            queue("q", capability={"nvidia.com/gpu": 8}, at=60),
        ),
        *(node("n", gpus=8), [job(name, gpus=4, queue="q", run_for=600) for name in "ab"]),
    ],
    "a name is used again, and a rule selects by it": [
        *(PACKING, nodes(2, gpus=8)),
        [
            job(
                "a",
                pods=2,
                gpus=1,
                run_for=9,
                affinity=apart("volcano.sh/job-name", "a"),
                at=at,
                delete_at=at + 50,
            )
            for at in (0, 100)
        ],
    ],
    "members run for different times, and one waits for another": [
        node("n", gpus=8),
        job(
            "a", task("ps", gpus=1, run_for=90), task("w", 2, gpus=1, run_for=30, depends_on=["ps"])
        ),
        gang("g", 1, gpus=1, run_for=10),
        pod("g-1", group="g", gpus=1, run_for=70),
    ],
    "devices": [
        *(node("n"), device_class(), resource_slice("n", 2), claim_template("two", exactly(2))),
        [job(name, run_for=60, **uses("two")) for name in "ab"],
    ],
}


@pytest.mark.parametrize("objects", CLUSTERS.values(), ids=CLUSTERS)
def test_a_replay_repeats_the_run_that_was_recorded(database, objects):
    original = record_simulation(database, objects)

    replayed = replay(database)

    assert placements(replayed) == placements(original)
    assert replayed["summary"]["gpuHours"] == original["summary"]["gpuHours"]
    really, again = (replayed["summary"][key]["waits"] for key in ("recorded", "replayed"))
    assert really == again


def test_a_period_starts_with_what_ran_and_waited_and_ends_with_what_is_known(database):
    record_simulation(
        database,
        node("n", gpus=8),
        job("over", gpus=8, run_for="30m"),
        job("running", gpus=8, run_for="90m"),
        job("waiting", gpus=8, run_for="9h", priority=9, at="40m"),
        job("unstarted", gpus=8, run_for="1h", at="2h", limit="20m"),
        job("later", gpus=1, run_for="1h", at="4h"),
    )

    replayed = replay(database, "--since=2026-01-01T01:00 --until=2026-01-01T03:00")["jobs"]

    assert {
        n: (j["started"], j["finished"], j["recorded"]["outcome"]) for n, j in replayed.items()
    } == {
        "running": (0, 3600, "completed"),
        "waiting": (3600, 7200, "running"),
        "unstarted": (7200, 8400, "waiting"),
    }


def test_a_job_that_waits_again_at_the_end_is_not_cut_to_what_it_ran(database):
    record_simulation(
        database, CLUSTERS["a gang is evicted, and starts again"], flags="--until=90m"
    )

    low = replay(database)["jobs"]["low"]

    assert (low["evictions"], low["recorded"]["outcome"]) == (2, "waiting")
    assert low["finished"] > 90 * 60


def test_services_of_the_default_scheduler_make_their_node_smaller(database):
    service = {"schedulerName": "default-scheduler", "restartPolicy": "Always"}
    agent = pod("agent", node="n", cpu=2, **service)
    work = [job(name, cpu=4, run_for=60) for name in "ab"]
    brief = pod("brief", node="n", cpu=1, delete_at=5, **service)
    record_simulation(database, node("n", cpu=8), agent, brief, work)

    result = lahar.invoke("import history --database", database)

    assert "2 job(s) are DaemonSets or other services" in result.stderr
    (size,) = (
        m["status"] for m in map(json.loads, result.stdout.splitlines()) if m["kind"] == "Node"
    )
    assert size["allocatable"]["cpu"] == "6"
    assert {n: job["started"] for n, job in replay(database)["jobs"].items()} == {"a": 0, "b": 60}


def test_jobs_that_admission_would_refuse_are_replayed_and_the_others_can_be_tuned_on(database):
    work = [
        pod("early", queue="q", run_for=9),
        pod("orphan", queue="nowhere", run_for=9, schedulerName="other", node="n", at=1),
        job("plain", run_for=9, at=2),
    ]
    record_simulation(
        database, node("n"), queue("q", at=5), queue("child", parent="q", at=99), work
    )
    inputs = Inputs()
    inputs.add_text(lahar("import history --database", database), "history")

    assert {job["phase"] for job in replay(database)["jobs"].values()} == {"Completed"}
    assert [each.time for each in Workload(inputs).arrivals] == [1, 2]


def test_the_time_before_the_history_is_not_replayed_as_idle(database):
    record_simulation(database, node("n", gpus=8), job("a", gpus=8, run_for=60))
    assert replay(database, "--since=30d")["summary"]["utilisation"]["nvidia.com/gpu"] == 1


def test_a_period_with_no_job_is_refused(database):
    record_simulation(database, node("n"), job("a", run_for=1))
    assert "no job waited or ran" in lahar.error(
        "import history --since=2026-02-01 --database", database
    )
