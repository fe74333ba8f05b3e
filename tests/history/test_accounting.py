"""`lahar history` and `lahar usage`, on simulations that were stored as a cluster would be."""

import csv
import io

import pytest

from tests.builders import config, gang, job, node, pod, queue, workload
from tests.devices import (
    claim_template,
    device,
    device_class,
    exactly,
    resource_claim,
    resource_slice,
    uses,
)
from tests.history.recording import gpu_hours, jobs, lahar, read, record_simulation, runs


def user(name):
    return {"lahar.dev/user": name}


def configured(text):
    metadata = {"name": "volcano-scheduler-configmap", "namespace": "volcano-system"}
    data = {"volcano-scheduler.conf": text}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def two_teams():
    """From 2026-01-01, where every simulation starts."""
    h100, a100 = ({"nvidia.com/gpu.product": model} for model in ("H100", "A100"))
    on_h100, on_a100 = {"nodeSelector": h100}, {"nodeSelector": a100}
    of_ann = {"queue": "x", "annotations": user("ann")}
    waves = {"completions": 4, "parallelism": 2}
    return [
        *(node("h", gpus=8, labels=h100), node("a", gpus=8, labels=a100), queue("x"), queue("y")),
        job("train", pods=2, gpus=4, cpu=2, run_for="2h", limit="3h", **of_ann, **on_h100),
        job("next", gpus=8, run_for="1h", queue="y", priority=5, at="30m", exit_code=3, **on_h100),
        gang("mpi", 2, gpus=1, run_for="4h", queue="y", **on_a100),
        pod("team/notebook", gpus=1, at="1h", restartPolicy="Always", **on_a100),
        workload("Job", "sweep", gpus=1, run_for="1h", spec=waves, **on_a100),
        job("huge", gpus=9, queue="x", delete_at="1h"),
    ]


def test_every_kind_of_work_is_one_job_and_its_use_adds_up(any_database):
    summary = record_simulation(any_database, two_teams())["summary"]

    fields = ("kind", "queue", "user", "pods", "gpus", "state", "wait", "elapsed", "gpuHours")
    assert {n: tuple(map(row.get, fields)) for n, row in jobs(any_database).items()} == {
        "train": ("Job", "x", "ann", 2, 8, "completed", 0, 7200, 16),
        "next": ("Job", "y", "default", 1, 8, "failed", 5400, 3600, 8),
        "mpi": ("PodGroup", "y", "default", 2, 2, "completed", 0, 14400, 8),
        "notebook": ("Pod", "default", "team", 1, 1, "running", 0, 10800, 3),
        "sweep": ("Job.batch", "default", "default", 2, 2, "completed", 0, 7200, 4),
        "huge": ("Job", "x", "default", 1, 9, "cancelled", 3600, None, 0),
    }
    assert jobs(any_database, "train")["train"]["timeLimit"] == 3 * 3600
    assert jobs(any_database, "--state=failed -q y")["next"]["priority"] == 5
    (run,) = runs(any_database, "next")
    assert (run["node"], run["model"], run["outcome"], run["exitCode"]) == (
        "h",
        "H100",
        "failed",
        3,
    )
    assert gpu_hours(any_database, "queue,model") == {
        "x/H100": 16,
        "y/H100": 8,
        "y/A100": 8,
        "default/A100": 7,
    }
    assert gpu_hours(any_database, "") == {"": summary["gpuHours"]}
    assert read(any_database, "usage -u ann")["usage"][0]["cpuHours"] == 8

    # Runs count for their part inside the period, so periods add up to the whole.
    early = gpu_hours(any_database, "queue", "--until=2026-01-01T02:30+01:00")
    assert early == {"x": 12, "y": 3, "default": 3.5}
    assert gpu_hours(any_database, "queue", "--since=150m") == {"x": 4, "y": 13, "default": 3.5}
    assert list(jobs(any_database, "--since=30m")) == ["mpi", "notebook"]


def test_evicted_runs_count_and_are_told_apart(database):
    low = job("low", gpus=8, run_for="3h", priority=1, terminationGracePeriodSeconds=0)
    high = job("high", gpus=8, run_for="1h", priority=9, at="1h")
    text = config("enqueue, allocate, gangpreempt", "priority gang", "predicates")
    summary = record_simulation(database, configured(text), node("n", gpus=8), low, high)["summary"]

    (total,) = read(database, "usage")["usage"]
    assert total["gpuHours"] == pytest.approx(summary["gpuHours"], abs=0.001)
    assert total["gpuHoursEvicted"] == pytest.approx(8, abs=0.01)
    ends = [(each["outcome"], each["cause"]) for each in runs(database, "low")]
    assert ends == [("evicted", "Preempted"), ("succeeded", None)]


def test_a_run_on_a_lost_node_counts_until_its_pod_goes(database):
    report = record_simulation(database, node("n", gpus=8, delete_at="1h"), pod("p", gpus=2))

    assert [(each["outcome"], each["cause"]) for each in runs(database)] == [
        ("deleted", "NodeLost")
    ]
    assert gpu_hours(database, "") == {"": 2} == {"": report["summary"]["gpuHours"]}


def test_shared_cards_and_devices_count_as_in_the_summary(database):
    sharing = [{"name": "deviceshare", "arguments": {"deviceshare.GPUSharingEnable": True}}]
    cards = {"volcano.sh/gpu-memory": 16000, "volcano.sh/gpu-number": 2}
    devices = [device(f"gpu-{index}", {"productName": "B200"}) for index in range(6)]
    report = record_simulation(
        database,
        configured(config("enqueue, allocate", "gang predicates", sharing)),
        *(node("cards", resources=cards), node("dra")),
        *(device_class(extendedResourceName="nvidia.com/gpu"), resource_slice("dra", devices)),
        *(claim_template("two", exactly(2)), resource_claim("common", exactly(1))),
        pod("share", resources={"volcano.sh/gpu-memory": 4000}, run_for="1h"),
        pod("own", run_for="1h", **uses("two")),
        [pod(f"common-{index}", run_for="1h", **uses(claims=["common"])) for index in range(2)],
        pod("extended", gpus=3, run_for="1h"),
    )

    assert {each["pod"]: each["gpus"] for each in runs(database)} == {
        "share": 0,
        "own": 2,
        "common-0": 1,
        "common-1": 0,
        "extended": 3,
    }
    assert gpu_hours(database, "model") == {"B200": report["summary"]["gpuHours"], "": 0}


def test_users_text_stays_text(any_database):
    names = [
        "=1+1",
        " @SUM(A1)",
        'a;"b",\n-c',
        "\x1b[2J李\0",
        "x'; DROP TABLE lahar_pods; --",
        "é" * 9000,
    ]
    work = [job(f"j{n}", gpus=1, run_for=1, annotations=user(each)) for n, each in enumerate(names)]
    record_simulation(any_database, node("n", gpus=8), work)

    stored = [*names[:3], "\x1b[2J李\ufffd", names[4], "é" * 253]
    assert [each["user"] for each in jobs(any_database).values()] == stored
    assert len(lahar("history --user", names[4], "--database", any_database).splitlines()) == 2
    for command in ("history", "usage --by user"):
        assert "\x1b" not in lahar(f"{command} --database", any_database)
        text = lahar(f"{command} -o csv --database", any_database)
        assert {row["user"] for row in csv.DictReader(io.StringIO(text))} == {
            *("'=1+1", "' @SUM(A1)", 'a;"b",\\n-c', "\\x1b[2J李\ufffd"),
            *stored[4:],
        }


def test_a_second_simulation_replaces_the_first(any_database):
    record_simulation(any_database, node("n", gpus=8), job("a", gpus=8, run_for="1h"))
    report = record_simulation(any_database, node("n", gpus=8), job("b", gpus=1, run_for="1h"))

    assert "replaced an earlier one" in report["warnings"][-1]
    assert (list(jobs(any_database)), gpu_hours(any_database, "")) == (["b"], {"": 1})


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--by=team", "--by: 'team' is not one of queue, user"),
        ("--since=30", "--since: '30' is not a time ago"),
        ("--until=01/02/2026", "--until: '01/02/2026' is not a time ago"),
        ("--since=1h --until=2h", "--since is not before --until"),
    ],
)
def test_a_bad_flag_is_named(database, flags, cause):
    record_simulation(database, node("n"))
    assert cause in lahar.error(f"usage {flags} --database", database)
