"""Run times are learned from pods that end, and holds and the order of jobs use them."""

import json
from pathlib import Path

import pytest

from lahar.api.batch import Job
from tests.builders import (
    cluster,
    config,
    gang,
    job,
    manifest,
    node,
    nodes,
    pod,
    pod_group,
    simulate,
)

TIERS = ("priority gang conformance", "predicates binpack")
NOW = 10_000
"""By when the history has run."""


def holding(**arguments):
    return config("enqueue, allocate", *TIERS, allocate=arguments)


def on(name):
    return {"nodeSelector": {"kubernetes.io/hostname": name}}


def history(stem, seconds, count=5, **options):
    """Jobs that run one after another from time 0."""
    options = {"gpus": 1} | options
    return [job(f"{stem}-{n}", run_for=seconds, at=n, **options) for n in range(count)]


def gap(*objects, until=None, **arguments):
    """On one node, `large` holds from NOW + 1 for a pod that ends at NOW + 300."""
    first = job("first", gpus=4, run_for=300, limit=300, at=NOW)
    large = job("large", gpus=8, priority=9, run_for=10, at=NOW + 1)
    return simulate(
        node("n1", gpus=8), objects, first, large, config=holding(**arguments), until=until
    )


def newcomer(name="eval-77", seconds=50, **options):
    return job(name, gpus=1, run_for=seconds, at=NOW + 5, **options)


def borrows(sim, name="eval-77"):
    return sim.started(name) == NOW + 5


def test_work_that_will_very_likely_be_gone_in_time_borrows_held_room():
    sim = gap(history("eval", 50), newcomer())
    assert (borrows(sim), sim.started("large")) == (True, NOW + 300)


@pytest.mark.parametrize(
    "past",
    [
        [],
        history("eval", 50, count=3),
        history("eval", 400),
        history("train", 50),
        history("other/eval", 50),
        [*history("eval", 50), job("eval-9", gpus=1, run_for=400)],
        [job(f"eval-{n}", gpus=1, restartPolicy="Always", delete_at=50) for n in range(5)],
    ],
    ids=["none", "few", "long", "name", "namespace", "sometimes long", "services"],
)
def test_it_does_not_without_the_evidence(past):
    assert not borrows(gap(past, newcomer()))


def test_predictions_can_be_turned_off():
    assert not borrows(gap(history("eval", 50), newcomer(), predictRunTimes=False))


@pytest.mark.parametrize(
    "names",
    [
        ["eval-29384750", "eval-29384751", "eval-29384752", "eval-29384753", "eval-29384754"],
        ["eval-x7k2p", "eval-bcdfg", "eval-9zzq4", "eval-m2n4b", "eval-77777"],
        ["eval1", "eval2", "eval-3f9a12c", "eval-2026-12-01", "eval-0"],
    ],
    ids=["cron", "generated", "mixed"],
)
def test_names_are_alike_without_their_numbers_and_suffixes(names):
    assert borrows(gap([job(name, gpus=1, run_for=50) for name in names], newcomer()))


def test_a_new_name_goes_by_its_namespace_and_then_by_its_queue():
    words = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]

    def past(namespace, seconds):
        return [job(f"{namespace}/{word}", gpus=1, run_for=seconds) for word in words]

    assert borrows(gap(past("other", 50), newcomer()))
    assert not borrows(gap(past("other", 50), past("default", 400), newcomer()))


def test_a_name_is_told_apart_by_size():
    past = history("eval", 50), [job(f"eval-1{n}", gpus=2, run_for=900) for n in range(5)]
    sim = gap(past, newcomer(), job("eval-78", gpus=2, run_for=900, at=NOW + 5))
    assert (borrows(sim), borrows(sim, "eval-78")) == (True, False)


def test_an_overstated_limit_is_scaled_down_as_earlier_ones_were():
    assert borrows(gap(history("eval", 50, limit=5000), newcomer(limit=9000)))
    assert not borrows(gap(history("eval", 50, limit=5000), newcomer(limit=90_000)))


def test_the_true_run_time_in_the_simulation_is_not_read():
    assert borrows(gap(history("eval", 50), newcomer(seconds=5000)))


def test_evicted_runs_teach_nothing():
    urgent = job("urgent", gpus=8, priority=9, run_for=10, at=50)
    victims = [
        job(f"eval-{n}", gpus=1, delete_at=70, terminationGracePeriodSeconds=0) for n in range(5)
    ]
    text = config("enqueue, allocate, gangpreempt", *TIERS)
    sim = simulate(node("n1", gpus=8), victims, urgent, config=text, until=55)
    assert (len(sim.evicted()), sim.scheduler.saved_state.data(0)) == (5, {})


def test_a_gang_counts_as_one_run():
    assert not borrows(gap(job("eval-1", pods=8, gpus=1, run_for=50), newcomer()))


def test_a_gang_runs_for_as_long_as_its_last_pod():
    past = [
        pod(f"p{n}-{seconds}", gpus=1, run_for=seconds, group=f"eval-{n}")
        for n in range(4)
        for seconds in (10, 900)
    ]
    past += (pod_group(f"eval-{n}", 2) for n in range(4))
    assert not borrows(gap(past, gang("eval-77", 2, gpus=1, run_for=50, at=NOW + 5)))


@pytest.mark.parametrize("grace", [0, 30])
def test_pods_that_their_owner_deletes_count(grace):
    options = {"gpus": 1, "delete_at": 50, "terminationGracePeriodSeconds": grace}
    past = [gang(f"eval-{n}", 1, **options) for n in range(4)]
    assert borrows(gap(past, gang("eval-77", 1, gpus=1, run_for=50, at=NOW + 5)))


def test_the_size_of_a_model_is_part_of_its_name():
    assert not borrows(gap(history("llama-13b", 50), newcomer("llama-70b-1")), "llama-70b-1")


def test_a_straggler_that_has_ended_is_one_run_like_the_others():
    holder = (
        job("holder", gpus=8, priority=9, run_for=1, at=200),
        job("other", gpus=1, run_for=1, at=201),
    )
    past = history("eval", 50), job("eval-9", pods=2, gpus=1, run_for=250)
    assert borrows(gap(past, holder, newcomer()))


def test_a_waiting_job_follows_a_change_in_the_runs_of_its_name():
    past = history("eval", 400, count=20)
    later = [
        job(f"eval-10{n}", gpus=1, run_for=1, priority=10, at=NOW + 9 + 2 * n) for n in range(90)
    ]
    assert NOW + 5 < gap(past, newcomer(), later).started("eval-77") < NOW + 300


def test_a_job_that_waits_already_borrows_once_its_like_have_ended():
    sweep = [job(f"sweep-{n}", gpus=1, run_for=50, at=NOW) for n in range(4)]
    assert gap(sweep, newcomer("sweep-4")).started("sweep-4") == NOW + 50


def test_a_borrower_far_back_among_equal_jobs_is_found():
    unknown = [job(word, gpus=1, run_for=900, at=NOW + 2) for word in ("one", "two", "three")]
    assert borrows(gap(history("eval", 50), unknown, newcomer()))


def test_nothing_is_evicted_for_outlasting_a_prediction():
    sim = gap(history("eval", 50), newcomer(seconds=2000))
    assert (sim.evicted(), sim.started("large")) == ([], NOW + 2005)


def test_crashes_that_end_first_do_not_make_their_running_siblings_look_short():
    crashed = [job(f"sweep-{n}", gpus=1, run_for=10, exit_code=1) for n in range(4)]
    running = [job(f"sweep-1{n}", gpus=1, run_for=5000) for n in range(4)]
    large, late = job("large", gpus=8, priority=9, at=1000), job("sweep-99", gpus=1, at=1001)
    sim = simulate(node("n1", gpus=8), crashed, running, large, late, config=holding())
    assert sim.started("large") == 5000


@pytest.mark.parametrize("limits", [{}, {"limit": "24h"}], ids=["no limits", "overstated"])
def test_a_hold_takes_the_node_that_is_predicted_to_drain_first(limits):
    past = history("train", 5000, **limits), history("eval", 500, **limits)
    running = [
        job("train-9", gpus=4, run_for=5000, at=NOW, **on("n1"), **limits),
        *(job(f"eval-{n}", gpus=2, run_for=500, at=NOW + 1, **on("n2"), **limits) for n in (8, 9)),
    ]
    waiting = job("large", gpus=8, priority=9, at=NOW + 2), job("other/long", gpus=4, at=NOW + 3)
    work = nodes(2, gpus=8), past, running, waiting

    assert simulate(work, config=holding()).started("large") == NOW + 501
    assert simulate(work, config=holding(predictRunTimes=False)).started("large") == NOW + 5000


def test_a_pod_that_has_outlasted_the_short_runs_is_predicted_from_the_long_ones():
    short, long = (
        history("mixed", 100, 12),
        [job(f"mixed-5{n}", gpus=1, run_for=4000) for n in range(3)],
    )
    running = [
        job("mixed-99", gpus=4, run_for=4000, at=NOW, **on("n1")),
        job("eval-99", gpus=4, run_for=900, at=NOW, **on("n2")),
    ]
    waiting = job("large", gpus=8, priority=9, at=NOW + 200), job("x/y", gpus=4, at=NOW + 201)
    sim = simulate(
        nodes(2, gpus=8), short, long, history("eval", 900), running, waiting, config=holding()
    )
    assert sim.started("large") == NOW + 900


def test_slack_lets_a_borrower_end_after_the_holders_start():
    work = history("eval", 400), newcomer(seconds=400)
    assert gap(work, holdSlack="2m").started("large") == NOW + 405
    assert gap(work, holdSlack="1m").started("large") == NOW + 300


@pytest.mark.parametrize("misses", [1, 3])
def test_slack_is_given_only_so_often(misses):
    stream = [job(f"eval-1{n}", gpus=1, run_for=50, at=NOW + 30 * n) for n in range(100)]
    sim = gap(history("eval", 50), stream, holdSlack="100s", maxHoldMisses=misses)
    assert NOW + 300 < sim.started("large") <= NOW + 300 + misses * 150


def test_slack_is_not_renewed_for_as_long_as_a_pod_that_ended_early_was_predicted_to_run():
    early = job("train-9", gpus=4, run_for=100, at=NOW)
    large = job("large", gpus=8, priority=9, run_for=10, at=NOW + 1)
    stream = [job(f"eval-1{n}", gpus=1, run_for=50, at=NOW + 30 * n) for n in range(100)]
    work = history("train", 3000), history("eval", 50), early, large, stream
    sim = simulate(node("n1", gpus=8), work, config=holding(holdSlack="100s", maxHoldMisses=1))
    assert sim.started("large") <= NOW + 300


def test_there_is_no_slack_without_predictions():
    sim = gap(newcomer(seconds=400, limit=400), holdSlack="1h", predictRunTimes=False)
    assert sim.started("large") == NOW + 300


def test_smallest_first_goes_by_the_predicted_run_time():
    waiting = [job(name, gpus=8, run_for=10, at=NOW + 1) for name in ("train-9", "eval-9")]
    work = history("train", 500), history("eval", 50), job("first", gpus=8, run_for=9, at=NOW)
    text = config("enqueue, allocate", "gang smallest-first predicates")
    sim = simulate(node("n1", gpus=8), work, waiting, config=text)
    assert sim.started("eval-9") < sim.started("train-9")


def test_an_edited_limit_is_predicted_again():
    sim = gap(history("eval", 50, limit=5000), newcomer(limit=90_000), until=NOW + 20)
    sim.patch(Job, "eval-77", {"metadata": {"annotations": {"lahar.dev/time-limit": "9000s"}}})
    assert sim.run().started("eval-77") == NOW + 20


def saved(text):
    return manifest("v1", "ConfigMap", "state", data={"run-times.json": text})


class TestSavedState:
    def test_another_scheduler_predicts_from_it(self):
        data = simulate(node("n1", gpus=8), history("eval", 50)).scheduler.saved_state.data(0)
        assert borrows(gap(saved(data["run-times.json"]), newcomer()))

    def test_version_1_is_read(self):
        text = (Path(__file__).parent / "run-times-1.json").read_text()
        assert borrows(gap(saved(text), newcomer()))
        assert borrows(gap(saved(text), newcomer("train-7", limit=9000)), "train-7")

    @pytest.mark.parametrize(
        "text", ["", "[]", "{", '{"version": 1, "runs": {"a": [-1]}}', "[" * 100_000]
    )
    def test_a_damaged_one_is_named_and_replaced(self, text):
        sim = gap(saved(text), history("eval", 50), newcomer())
        assert borrows(sim)
        assert "run times are learned afresh" in sim.report.warnings[0]
        assert json.loads(sim.scheduler.saved_state.data(0)["run-times.json"])["version"] == 1

    def test_that_of_a_later_release_is_left_alone(self):
        sim = gap(saved('{"version": 2}'), history("eval", 50), newcomer())
        assert (borrows(sim), sim.scheduler.saved_state.data(0)) == (True, {})
        assert "it has version 2" in sim.report.warnings[0]

    def test_it_stays_small_and_keeps_what_was_used_last(self):
        old = {f"namespace/{'n' * 60}{n}": [9_999_999] * 64 for n in range(1500)}
        sim = cluster(saved(json.dumps({"version": 1, "runs": old})), node("n1", gpus=8))
        text = sim.submit(history("eval", 50)).run().scheduler.saved_state.data(0)["run-times.json"]
        assert 450_000 < len(text) < 500_100
        assert borrows(gap(saved(text), newcomer()))
