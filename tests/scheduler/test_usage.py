"""The plugins usage and rescheduling, which go by the nodes' measured load."""

import pytest

from lahar.api.batch import Job
from lahar.api.core import Node
from lahar.api.errors import InputError
from lahar.api.node_usage import LOAD, Sample
from lahar.api.pod import Pod
from lahar.scheduler.framework.config import parse_config
from tests.builders import (
    NEVER,
    cluster,
    config,
    job,
    manifest,
    node,
    plugin,
    pod,
    queue,
    workload,
)


def loaded(name, cpu, memory=10, **rest):
    size = {"cpu": 10, "memory": "100Gi"}
    return node(name, annotations={LOAD: f"cpu={cpu},memory={memory}"}, **size | rest)


def set_load(sim, name, text):
    sim.patch(Node, name, {"metadata": {"annotations": {LOAD: text}}})


def usage(arguments=None, **switches):
    second = ["predicates", plugin("usage", arguments, **switches)]
    return config("enqueue, allocate, preempt, backfill", "priority", second)


@pytest.mark.parametrize(
    ("cpu", "memory", "starts"), [(80, 70, True), (80.1, 0, False), (0, 70.1, False)]
)
def test_a_node_strictly_above_a_threshold_takes_no_pod(cpu, memory, starts):
    settings = usage({"thresholds": {"mem": 70}})
    sim = cluster(loaded("n1", cpu, memory), job("a", cpu=1), config=settings).run(10)
    assert sim.running("a") == starts
    assert starts or "usage above" in sim.reason("a")


def test_overload_evicts_nobody_and_its_end_starts_the_job():
    sim = cluster(loaded("n1", 10), job("low", cpu=10, priority=1), config=usage()).run(10)
    set_load(sim, "n1", "cpu=95")
    sim.submit(job("urgent", cpu=1, priority=9)).run(1000)
    assert (sim.evicted(), sim.started("urgent")) == ([], NEVER)

    set_load(sim, "n1", "cpu=50")

    assert sim.run(1100).evicted() == ["low-w-0"]
    assert sim.running("urgent") == 1


def test_a_stale_sample_stops_nothing():
    sim = cluster(node("n1"), config=usage()).run(1)
    sim.scheduler.observe_usage({"n1": Sample(99, 99, sim.unix_now)}, sim.unix_now)
    assert sim.submit(job("a", cpu=1)).run(1000).started("a") == 301


def test_without_its_filter_it_only_prefers_the_quieter_node():
    machines = [loaded("n1", 99), loaded("n2", 90), node("n3")]
    sim = cluster(machines, job("a", cpu=1), config=usage(enablePredicate=False)).run(10)
    assert sim.node("a") == "n2"


@pytest.mark.parametrize("gang", [True, False])
def test_new_pods_count_by_their_estimates(gang):
    """Each is taken for 7% of a node's CPU, so three fill the gap of 20 points."""
    work = job("a", pods=5, cpu=1, minimum=5 if gang else 1)
    sim = cluster(loaded("n1", 10), loaded("n2", 30), work, config=usage()).run(10)
    assert sorted(run.node for run in sim.runs()) == ["n1", "n1", "n1", "n1", "n2"]


def test_an_estimate_lasts_only_until_the_samples_would_show_the_pod():
    first, soon, late = job("first", cpu=5), job("soon", cpu=1, at=10), job("late", cpu=1, at=60)
    sim = cluster(loaded("n1", 10), loaded("n2", 30), first, soon, late, config=usage()).run(70)
    assert [sim.node(each) for each in ("first", "soon", "late")] == ["n1", "n2", "n1"]


@pytest.mark.parametrize(
    ("estimator", "expected"),
    [({}, "n1"), ({"burst_ratio": 1}, "n2"), ({"risk_threshold": 0, "risk_factor": 9}, "n2")],
)
def test_the_estimator_goes_by_limits_and_risk(estimator, expected):
    bursts = {"resources": {"requests": {"cpu": "1"}, "limits": {"cpu": "8"}}}
    work = [job("first", container=bursts), job("second", cpu=1, at=5)]
    settings = usage({"estimator": estimator})
    sim = cluster(loaded("n1", 10), loaded("n2", 30), work, config=settings).run(10)
    assert sim.node("second") == expected


def test_a_malformed_load_is_refused():
    with pytest.raises(InputError, match="is not percentages such as"):
        cluster(node("n1", annotations={LOAD: "cpu=0.5 cores"}))


def rescheduling(**arguments):
    params = {
        "thresholds": {"cpu": 20, "memory": 20},
        "targetThresholds": {"cpu": 50, "memory": 50},
    }
    arguments = {"strategies": [{"name": "lowNodeUtilization", "params": params}]} | arguments
    second = ["predicates", "binpack", plugin("rescheduling", arguments)]
    return config("enqueue, allocate, backfill, shuffle", "priority gang conformance pdb", second)


def crowded(*work, hot=75, cool=None, **arguments):
    """`work` runs on a hot node, and a cool one joins."""
    sim = cluster(loaded("hot", hot), *work, config=rescheduling(**arguments)).run(10)
    return sim.submit(cool or loaded("cool", 5))


def test_pods_move_after_an_interval_until_the_node_is_under_its_target():
    sim = crowded(workload("Deployment", "web", cpu=1, spec={"replicas": 6}))
    assert sim.run(299).evicted() == []

    sim.run(400)

    assert len(sim.evicted()) == 3
    assert sorted(run.node for run in sim.runs() if run.end is None) == ["cool"] * 3 + ["hot"] * 3
    assert "off node hot, whose cpu usage is high" in sim.events(reason="Evict")[0].message


def test_samples_that_lag_behind_a_move_cause_no_second_one():
    work = workload("Deployment", "web", cpu=1, spec={"replicas": 6})
    sim = crowded(work, hot=72, interval="1m", metricsPeriod="10m")
    assert len(sim.run(170).evicted()) == 3


def test_no_node_is_filled_above_the_target():
    sim = crowded(workload("Deployment", "web", cpu=2, spec={"replicas": 5}), hot=100)
    assert len(sim.run(400).evicted()) == 2


def test_the_lowest_priority_goes_first_and_then_the_lowest_class():
    burstable = {"resources": {"requests": {"cpu": "1"}}}
    work = [
        job("a-high", container=burstable, priority=9),
        job("b-guaranteed", cpu=1, memory="1Gi", priority=1),
        job("c-burstable", container=burstable, priority=1),
    ]
    sim = crowded(work, hot=55).run(400)
    assert sim.evicted() == ["c-burstable-w-0"]
    assert sim.get(Job, "c-burstable").status.retry_count == 0


def test_a_gang_moves_whole_or_not_at_all():
    assert crowded(job("small", pods=3, cpu=1), hot=55).run(400).nodes("small") == {"cool"}
    assert crowded(job("large", pods=5, cpu=1), hot=55).run(400).evicted() == []


BUDGET = {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}}


@pytest.mark.parametrize(
    "work",
    [
        pod("bare", cpu=1),
        workload("Job", "batch", cpu=1),
        job("pinned", cpu=1, nodeSelector={"kubernetes.io/hostname": "hot"}),
        job("marked", cpu=1, annotations={"volcano.sh/preemptable": "false"}),
        job("ends", cpu=1, policies=[{"event": "PodEvicted", "action": "AbortJob"}]),
        [
            workload("Deployment", "web", cpu=1),
            manifest("policy/v1", "PodDisruptionBudget", "web", spec=BUDGET),
        ],
    ],
)
def test_what_is_protected_or_would_not_run_again_stays(work):
    sim = crowded(work).run(1000)
    assert (sim.evicted(), len(sim.runs())) == ([], 1)


@pytest.mark.parametrize(
    "cool",
    [
        loaded("cool", 25),
        loaded("cool", 5, unschedulable=True),
        node("cool"),
        [loaded("cool", 5), pod("idle", node="cool", cpu=10, schedulerName="other")],
    ],
)
def test_nothing_moves_without_a_low_node_that_has_room(cool):
    assert crowded(job("a", cpu=1), cool=cool).run(1000).evicted() == []


def test_room_that_a_waiting_job_holds_is_not_moved_into():
    on_cool = {"nodeSelector": {"kubernetes.io/hostname": "cool"}}
    sim = crowded(job("a", cpu=1), job("b", cpu=5, run_for="1h", at=20, **on_cool))
    sim.submit(job("large", cpu=10, priority=9, at=30, **on_cool))
    assert sim.run(1000).evicted() == []


@pytest.mark.parametrize(
    "selector", [{"queueSelector": ["offline"]}, {"labelSelector": {"business": "offline"}}]
)
def test_only_selected_pods_move(selector):
    offline = job("z", cpu=1, queue="offline", pod_labels={"business": "offline"})
    sim = crowded(queue("offline"), job("a", cpu=1), offline, **selector)
    assert sim.run(400).evicted() == ["z-w-0"]


def test_a_job_that_can_start_has_the_room_before_a_move():
    on_cool = {"nodeSelector": {"kubernetes.io/hostname": "cool"}}
    sim = crowded(job("a", cpu=1), pod("new", cpu=10, at=300, **on_cool)).run(400)
    assert (sim.started("new"), sim.evicted()) == (300, [])


def test_a_move_still_counts_after_the_configuration_is_edited():
    work, times = workload("Deployment", "web", cpu=1, spec={"replicas": 6}), {"interval": "1m"}
    sim = crowded(work, hot=72, metricsPeriod="10m", **times).run(100)
    sim.scheduler.configure(parse_config(rescheduling(metricsPeriod="10m", **times)))
    sim.simulation.links[1].wake()
    assert len(sim.run(195).evicted()) == 3


def test_a_limit_that_is_too_large_to_read_stops_nothing():
    sim = crowded(job("a", cpu=1), job("b", cpu=1)).run(20)
    huge = {"name": "main", "resources": {"requests": {"cpu": "1"}, "limits": {"cpu": "1e100"}}}
    sim.patch(Pod, "a-w-0", {"spec": {"containers": [huge]}})
    assert "b-w-0" in sim.run(400).evicted()


def test_a_round_goes_on_over_steps_and_moves_a_limited_number_of_pods(monkeypatch):
    monkeypatch.setattr("lahar.scheduler.plugins.rescheduling._PODS_PER_STEP", 1)
    monkeypatch.setattr("lahar.scheduler.plugins.rescheduling._MOVES_PER_ROUND", 2)
    hot = [loaded(f"hot{n}", 90 - n) for n in range(4)]
    stuck = pod("bare", cpu=10, nodeSelector={"kubernetes.io/hostname": "hot0"})
    sim = cluster(hot, stuck, config=rescheduling())
    sim.start([job(f"j{n}", cpu=1, host_port=80, at=1) for n in range(3)]).run(10)
    sim.submit([loaded(f"cool{n}", 5) for n in range(3)])
    assert len(sim.run(599).evicted()) == 2
    assert len(sim.run(700).evicted()) == 3


@pytest.mark.parametrize(
    ("params", "warning"),
    [
        (None, "strategies: has no effect"),
        ({"thresholds": {"cpu": 20}}, "targetThresholds: has no effect"),
        ({"targetThresholds": {"cpu": 60}}, "thresholds: has no effect"),
    ],
)
def test_settings_that_can_move_nothing_give_a_warning(params, warning):
    strategies = [{"name": "lowNodeUtilization", "params": params}] if params else []
    (given,) = parse_config(rescheduling(strategies=strategies)).warnings
    assert warning in given


def test_a_source_that_falls_silent_after_a_move_causes_no_second_one():
    size, work = {"cpu": 10}, workload("Deployment", "web", cpu=1, spec={"replicas": 6})
    sim = cluster(node("hot", **size), work, config=rescheduling(interval="1m")).run(10)
    sim.submit(node("cool", **size)).run(50)
    last = {"hot": Sample(72, 10, sim.unix_now), "cool": Sample(5, 10, sim.unix_now)}
    sim.scheduler.observe_usage(last, sim.unix_now)
    sim.simulation.links[1].wake()
    assert len(sim.run(1000).evicted()) == 3


def test_a_selector_in_the_form_of_kubernetes_is_refused():
    with pytest.raises(InputError, match="labelSelector: matchLabels: expected labels"):
        parse_config(rescheduling(labelSelector={"matchLabels": {"team": "a"}}))


def test_a_password_that_yaml_reads_as_a_number_gives_a_warning():
    (warning,) = parse_config(usage() + "metrics: {elasticsearch: {password: 012345}}").warnings
    assert warning.endswith("password: put it in quotes, or YAML may change it")


def test_a_round_moves_no_more_pods_than_a_gang_can_spare():
    assert len(crowded(job("a", pods=6, minimum=5, cpu=1)).run(400).evicted()) == 1
