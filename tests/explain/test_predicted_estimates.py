"""An estimate that rests on predicted run times says so, and has a range."""

import re
from datetime import datetime

from lahar.api.scheduling import PodGroup
from lahar.cli.explanations import print_job
from lahar.sim.explain.explanation import explain
from tests.builders import cluster, inputs_of, job, manifest, node

NOW = 10_000


def after_a_history(**options):
    """Ten runs of 100 to 1,000 s. One like them then starts, and another job waits for it."""
    past = [job(f"train-{n}", gpus=1, run_for=100 * n, **options) for n in range(1, 11)]
    running = job("train-99", gpus=1, run_for=950, at=NOW, **options)
    return cluster(node("n1", gpus=16), past, running, job("x", gpus=16, at=NOW + 1))


def message(sim):
    (group,) = (each for each in sim.all(PodGroup) if each.metadata.name.startswith("x"))
    return group.status.conditions[0].message


def times(sim):
    stamps = re.findall(r"\d{4}-\S+Z", message(sim).partition("Estimated start")[2])
    return [
        datetime.fromisoformat(each).timestamp() - sim.unix_now + sim.now - NOW for each in stamps
    ]


def test_the_condition_has_the_median_and_the_range():
    sim = after_a_history().run(NOW + 30)
    assert "predicted from earlier run times: likely between" in message(sim)
    assert times(sim) == [600, 200, 1000]


def test_an_overstated_limit_gives_way_to_the_prediction():
    assert times(after_a_history(limit=50_000).run(NOW + 30)) == [600, 200, 1000]


def test_it_moves_on_once_the_pod_has_outlasted_it_and_goes_when_nothing_is_known():
    sim = after_a_history().run(NOW + 650)
    assert times(sim) == [900, 700, 1000]
    assert times(sim.run(NOW + 930)) == []


def test_explain_predicts_from_the_saved_state(capsys):
    data = after_a_history().run(NOW - 1).scheduler.saved_state.data(0)
    work = job("train-99", gpus=1), job("x", gpus=16)
    inputs = inputs_of(node("n1", gpus=16), manifest("v1", "ConfigMap", "state", data=data), work)

    result = explain(inputs, name="x")

    found = result.jobs["default/x"]
    assert (found.predicted, found.starts_in) == (True, 600)
    assert found.earliest_start < found.estimated_start < found.latest_start
    print_job(result)
    assert f"likely between {found.earliest_start} and" in capsys.readouterr().out
