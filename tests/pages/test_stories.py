"""What the report tells of each job, and of idle GPUs."""

import subprocess
import sys
from pathlib import Path
from random import Random

import pytest

from lahar.pages.report.idle import idle_by_cause
from lahar.pages.report.stories import stories
from tests import mishaps
from tests.builders import (
    amounts,
    config,
    job,
    node,
    nodes,
    queue,
    reservation,
    simulate,
)
from tests.pages.asking import record
from tests.scheduler.properties.worlds import random_world

HOST = "kubernetes.io/hostname"
PREEMPTING = config("enqueue, allocate, preempt", "priority gang", "predicates")
HOLDING = [
    nodes(2, gpus=8),
    job("first", gpus=8, run_for="1h"),
    job("large", pods=2, gpus=8, priority=9, run_for="2h", at="10m"),
    job("small", gpus=8, run_for="1h", at="30m"),
]


def told(*objects, **options):
    return {story.title: story for story in stories(record(*objects, **options))}


def steps(story, kind):
    return [step for step in story.steps if step.kind == kind]


def idle(*objects, **options):
    causes = idle_by_cause(record(*objects, **options))
    return {each.cause: (each.hours, *(part.name for part in each.largest)) for each in causes}


def test_a_wait_that_ended_has_each_of_its_reasons():
    ((held, full),) = [step.reasons for step in steps(told(HOLDING)["small"], "wait")]

    assert (held[:3], full[:3]) == ((1800, 1800, "held"), (3600, 7200, "nodes"))
    assert "held for default/large" in held.message


def test_a_wait_after_an_eviction_is_told_and_counted():
    story = told(mishaps.REQUEUE, config=mishaps.GANG_RECLAIM)["victim"]

    assert [step.kind for step in story.steps][:4] == ["run", "loss", "loss", "wait"]
    assert story.wait == sum(each.seconds for each in steps(story, "wait")[0].reasons) > 19 * 3600


def test_all_that_a_restart_loses_is_lost_to_the_job_that_evicted():
    every = told(mishaps.RESTART, config=mishaps.RECLAIM)
    losses = steps(every["train"], "loss")

    assert {list(every)[step.to] for step in losses} == {"owner"}
    assert [step.pods for step in losses] == [1, 3]
    assert sum(step.hours for step in losses) == pytest.approx(every["train"].lost, abs=0.1)


def test_work_that_a_node_takes_with_it_is_lost_to_no_job():
    fleet = node("n1", gpus=8, delete_at="1h"), node("n2", gpus=8, at="2h")

    (loss,) = steps(told(fleet, job("a", gpus=8, run_for="3h"))["a"], "loss")

    assert (loss.to, loss.nodes, round(loss.hours)) == (None, ["n1"], 8)
    assert loss.cause


@pytest.mark.parametrize("policies", [None, [{"event": "PodEvicted", "action": "RestartJob"}]])
def test_what_a_node_takes_later_is_not_lost_to_an_earlier_evictor(policies):
    fleet = nodes(2, gpus=8), node("n3", gpus=8, delete_at="5h")
    elastic = job("a", pods=3, minimum=1, gpus=8, run_for="9h", policies=policies)
    urgent = job("urgent", gpus=8, priority=9, run_for="10m", at="1h", nodeSelector={HOST: "n1"})

    every = told(fleet, elastic, urgent, config=PREEMPTING, until=6 * 3600)

    losses = {(step.start // 3600, step.to) for step in steps(every["a"], "loss")}
    assert losses == {(1, list(every).index("urgent")), (5, None)}


def test_a_killed_pod_does_not_read_as_completed():
    outcomes = {s.outcome for s in told(mishaps.BARE, config=mishaps.GANG_RECLAIM).values()}

    assert outcomes == {"completed", "evicted"}


def test_idle_gpus_are_given_by_cause():
    assert idle(HOLDING) == {
        "unwanted": (pytest.approx(9.3, abs=0.1),),
        "held": (4, "default/large"),
        "nodes": (2.7, "default/large"),
    }


def test_gpus_that_nobody_may_use_are_not_blamed_on_a_job():
    fleet = [node("cordoned", gpus=8, unschedulable=True), nodes(2, gpus=8)]
    kept = reservation("repair", start=0, duration="9h", selector={"kubernetes.io/hostname": "n2"})
    work = [job(name, gpus=4, queue="q", run_for="1h") for name in "ab"]

    assert idle(fleet, kept, queue("q", capability=amounts(gpus=4)), work, until=7200) == {
        "unavailable": (16,),
        "reserved": (16, "repair"),
        "quota": (4, "q"),
        "unwanted": (4,),
    }


def test_a_quota_is_not_blamed_for_gpus_that_its_jobs_could_not_use():
    fleet = node("n1", gpus=8), node("tainted", gpus=8, taints=["other=team:NoSchedule"])
    work = [job(name, gpus=8, queue="q", run_for="1h") for name in "ab"]

    assert idle(fleet, queue("q", capability=amounts(gpus=8)), work) == {
        "nodes": (8, "default/b"),
        "unwanted": (8,),
    }


@pytest.mark.parametrize("seed", range(8))
def test_the_reasons_add_up_to_the_wait_and_recording_changes_no_decision(seed):
    objects, configuration = random_world(seed)
    recording = record(objects, config=configuration)

    assert recording.report.runs == simulate(objects, config=configuration, validate=False).runs()
    for story in stories(recording):
        reasons = [each for step in steps(story, "wait") for each in step.reasons]
        assert sum(each.seconds for each in reasons) == pytest.approx(story.wait, abs=len(reasons))
        assert all(each.seconds >= 0 and each.message for each in reasons)


@pytest.mark.parametrize("seed", range(4))
def test_the_idle_gpus_are_those_that_the_summary_does_not_count_as_used(seed):
    rng = Random(seed)
    sizes = [(rng.randint(1, 3), rng.choice([1, 4, 8]), rng.randint(1, 9)) for _ in range(14)]
    work = [
        job(f"j{n}", pods=pods, gpus=gpus, priority=n % 3, run_for=f"{hours}h", at=n * 900)
        for n, (pods, gpus, hours) in enumerate(sizes)
    ]
    recording = record(nodes(3, gpus=8), node("late", gpus=4, at="3h", delete_at="9h"), work)

    hours = {each.cause: each.hours for each in idle_by_cause(recording)}

    summary = recording.report.summary
    offered = 24 * summary.end / 3600 + 4 * 6
    assert sum(hours.values()) == pytest.approx(offered - summary.gpu_hours, abs=0.3)
    assert hours.get("held", 0) == pytest.approx(summary.gpu_hours_idle_under_holds, abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["simulate", "compare a.conf b.conf"])
def test_the_report_is_written_though_nobody_reads_the_output(files, command):
    files("a.conf", config()), files("b.conf", config("allocate"))
    line = [*command.split(), files("work.json", HOLDING), "--report=out.html"]
    lahar = Path(sys.executable).with_name("lahar")

    with subprocess.Popen([lahar, *line], stdout=subprocess.PIPE) as process:
        process.stdout.close()

    assert Path("out.html").read_text("utf-8").endswith("</html>\n")
