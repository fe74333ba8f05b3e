"""What `lahar tune` chooses, and on which jobs."""

import json
from pathlib import Path

import pytest

from lahar.scheduler.framework.config import DEFAULT_CONFIG
from lahar.tuning import parts
from tests.builders import amounts, config, gang, job, node, pod, priority_class, queue
from tests.tuning.histories import (
    DAY,
    HOUR,
    busy_day,
    changes_of,
    lahar,
    quiet_day,
    save,
    save_history,
    tune,
    whole_node,
)

pytestmark = pytest.mark.slow


def test_it_finds_a_better_order_and_simulate_agrees_with_its_figures():
    save_history(map(busy_day, range(10)))

    result = tune()

    assert changes_of(result, result["chosen"]) == ["smallest-first=on"]
    assert (result["holdoutFrom"], result["rounds"][-1]["stage"]) == (7 * DAY, "holdout")
    own, chosen = result["rounds"][-1]["trials"][:2]
    for trial, option in ((own, ""), (chosen, "--config tuned.conf")):
        report = json.loads(lahar(f"simulate history.json -o json {option}"))
        jobs = [each for each in report["jobs"] if each["submitted"] >= 7 * DAY]
        waits = [each["started"] - each["submitted"] for each in jobs]
        runs = [each["finished"] - each["started"] for each in jobs]
        slowdowns = [1 + wait / run for wait, run in zip(waits, runs, strict=True)]
        assert trial["figures"]["slowdown"] == pytest.approx(sum(slowdowns) / 9, abs=1e-3)
        assert trial["figures"]["meanWait"] == pytest.approx(sum(waits) / 9, abs=1e-3)
        assert trial["figures"]["longestWait"] == max(waits)
        # The last day's jobs have run for 20 s when the last of them arrives.
        assert trial["figures"]["utilisation"] == round((2 * 4260 + 20) / (2 * DAY + 20), 4)
    table = lahar("tune history.json")
    assert "On the later jobs, slowdown goes from 24.28 to 4.28." in table
    assert "#1 smallest-first=on" in [" ".join(line.split()) for line in table.splitlines()]


def test_halving_samples_the_busy_parts_and_never_sees_the_later_jobs(monkeypatch):
    monkeypatch.setattr(parts, "FEWEST_JOBS", 3)
    earlier = [busy_day(day) if day in (5, 11) else quiet_day(day) for day in range(14)]
    options = "--vary smallest-first=on --vary allocate.maxHolds=1"
    save_history([*earlier, *map(busy_day, range(14, 20))])
    result = tune(options)
    save_history([*earlier, *map(quiet_day, range(14, 20))])
    unconfirmed = tune(options)

    stages = [(each["stage"], each["jobs"], len(each["trials"])) for each in result["rounds"]]
    assert stages == [("sample", 6, 4), ("sample", 18, 2), ("holdout", 18, 2)]
    assert changes_of(result, result["chosen"]) == ["smallest-first=on"]
    assert unconfirmed["rounds"][:-1] == result["rounds"][:-1]
    assert unconfirmed["chosen"] == 0
    assert Path("tuned.conf").read_text().endswith(f"unchanged.\n{DEFAULT_CONFIG}")


def test_the_later_jobs_meet_an_earlier_one_that_still_runs():
    between = [job(f"cpu{n}", cpu=1, run_for=60, at=DAY + n * 60) for n in range(1, 4)]
    save_history([busy_day(0), whole_node("long", DAY, 3 * DAY), between, busy_day(2)])

    own = tune("--vary smallest-first=on")["rounds"][1]["trials"][0]["figures"]

    report = json.loads(lahar("simulate history.json -o json"))
    assert own["longestWait"] == max(each["wait"] for each in report["jobs"][-3:]) > DAY


def test_a_gang_is_not_parted_from_its_late_pods():
    early = [whole_node(f"j{n}", n * HOUR, 60) for n in range(8)]
    group, *members = gang("g", 2, gpus=4, run_for=60, at=8 * HOUR)
    members[1]["metadata"]["annotations"]["lahar.dev/submit-at"] = "10h"
    save_history([early, group, members, whole_node("late", 9 * HOUR, 60)])

    searched = tune("--vary allocate.holds=false --holdout 10%")["rounds"][0]["trials"][0]

    assert (searched["figures"]["completed"], searched["figures"]["waiting"]) == (9, 0)


def stream(days):
    """Small jobs overlap, so that only a hold ever empties the node for the large one."""
    small = [job(f"s{n}", gpus=4, run_for=HOUR, at=n * 1860) for n in range(days * 46)]
    return node("n1", gpus=8), small, whole_node("large", 60, 6 * HOUR)


def bare_victims():
    """An evicted bare pod never comes back, and then nobody waits for it."""
    low = pod("low", gpus=8, run_for="9h")
    return (
        node("n1", gpus=8),
        priority_class("high", 9),
        low,
        whole_node("urgent", 60, 60, priority="high"),
    )


def restarting_victims():
    low = whole_node("low", 0, 2 * HOUR, policies=[{"event": "PodEvicted", "action": "RestartJob"}])
    urgent = whole_node("urgent", HOUR, 60, priority="high")
    return node("n1", gpus=8), priority_class("high", 9), low, urgent


def shut_out():
    """Under `proportion`, the job of queue b is over its capability."""
    others = [whole_node(f"a{n}", 60 + n, 60) for n in range(3)]
    limited = queue("b", capability=amounts(gpus=4))
    return node("n1", gpus=8), limited, whole_node("b", 0, 9 * HOUR, queue="b"), others


@pytest.mark.parametrize(
    ("history", "change", "reason"),
    [
        pytest.param(stream(1), "allocate.holds=false", "the longest wait grows", id="starving"),
        pytest.param(bare_victims(), "gangpreempt=on", "1 fewer complete", id="killing"),
        pytest.param(shut_out(), "proportion=on", "queue b: 1 more never get to run", id="barring"),
        pytest.param(restarting_victims(), "gangpreempt=on", "over --max-lost", id="wasting"),
    ],
)
def test_a_configuration_that_only_looks_better_is_rejected(history, change, reason):
    save("history.json", history)
    save("own.conf", config("enqueue, allocate", "priority gang", "predicates"))

    result = tune(f"--config own.conf --vary {change} --holdout 0%")

    own, other = result["rounds"][0]["trials"]
    assert other["figures"]["slowdown"] < 0.9 * own["figures"]["slowdown"]
    assert reason in other["rejected"]
    assert result["chosen"] == 0


def test_the_limits_and_the_objective_are_the_users_to_set():
    save("history.json", restarting_victims())
    options = "--vary gangpreempt=on --holdout 0% --max-lost 50%"

    assert tune(options)["chosen"] == 1
    assert tune(f"{options} --objective lost")["chosen"] == 0
    assert tune(f"{options} --max-wait 10s")["chosen"] == 0
