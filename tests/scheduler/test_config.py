import pytest

from lahar.api.errors import InputError
from lahar.api.pod import Pod
from lahar.scheduler.framework.config import DEFAULT_CONFIG, config_key, parse_config
from tests.builders import cluster, config, job, node, plugin, pod, simulate


def test_the_charts_configuration_gives_no_warning():
    assert parse_config(DEFAULT_CONFIG).warnings == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (config("allocate, shuffle"), "action 'shuffle' is not supported"),
        (config("allocate, prempt"), "did you mean 'preempt'"),
        (config("enqueue"), "'allocate' is missing"),
        (config("allocate", "tdm"), "plugin 'tdm' is not supported"),
        (config("allocate", "binpak"), "did you mean 'binpack'"),
        (config("allocate", "proportion", "capacity"), "alternatives"),
        (config("allocate", [plugin("drf", enableHierarchy=True), "proportion"]), "share a tier"),
        (config("allocate", [plugin("gang", enablePreemptable="maybe")]), "enablePreemptable"),
        (config("allocate", [plugin("binpack", {"binpack.cpu": -1})]), "binpack.cpu: -1"),
        (config("allocate", [plugin("sla", {"sla-waiting-time": "soon"})]), "not a duration"),
        ("actions: allocate\ntiers: {plugins: []}", "tiers: expected a list"),
        ("actions: allocate\ntiers: [{plugins: [gang]}]", "mapping with a name"),
        ("actions: [", "not valid YAML"),
        ("[" * 5000, "nested past the limit"),
        ("", "'allocate' is missing"),
    ],
    ids=lambda value: value[:30],
)
def test_what_cannot_be_honoured_is_refused_by_name(text, message):
    with pytest.raises(InputError, match=message):
        parse_config(text)


def test_aliases_cannot_blow_a_small_file_up():
    levels = "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 10))
    with pytest.raises(InputError, match="100,000 values"):
        parse_config(f"actions: allocate\na0: &a0 [x]\n{levels}")


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (config("allocate", [plugin("gang", enablePremptable=False)]), "'enablePreemptable'?"),
        (config("allocate", [plugin("binpack", {"binpack.wieght": 2})]), "'binpack.weight'?"),
        (config("allocate", allocate={"hold": False}), "'holds'?"),
        ("actions: allocate\ntier: []", "'tiers'?"),
    ],
    ids=lambda value: value[:20],
)
def test_an_unknown_key_is_a_warning_with_the_nearest_spelling(text, warning):
    (given,) = parse_config(text).warnings
    assert given.endswith(warning)


@pytest.mark.parametrize("switch", ["DynamicResourceAllocation", "DRAConsumableCapacity"])
def test_turning_off_the_quota_of_devices_is_only_a_warning(switch):
    key = f"capacity.{switch}Enable"
    (given,) = parse_config(config("allocate", [plugin("capacity", {key: False})])).warnings
    assert f"{key}: has no effect" in given
    assert parse_config(config("allocate", [plugin("capacity", {key: "true"})])).warnings == []


@pytest.mark.parametrize(
    ("keys", "chosen"),
    [
        (["volcano-scheduler-ci.conf", "volcano-scheduler.conf"], "volcano-scheduler.conf"),
        (["default-scheduler.conf", "volcano-scheduler-ci.conf"], "volcano-scheduler-ci.conf"),
        (["other.conf", "default-scheduler.conf"], "default-scheduler.conf"),
        (["other.conf"], None),
    ],
)
def test_the_usual_key_of_a_config_map_wins(keys, chosen):
    assert config_key(keys) == chosen


def test_the_overcommit_factor_may_be_an_argument_of_enqueue():
    text = config("enqueue, allocate", "gang overcommit", enqueue={"overcommit-factor": 3})
    sim = simulate(node("n1", cpu=4), job("big", pods=10, cpu=1), config=text)
    assert len(sim.names(Pod)) == 10


@pytest.mark.parametrize(
    ("weight", "chosen"),
    [pytest.param(0, "n2", id="off"), pytest.param("10", "n1", id="a quoted number counts")],
)
def test_a_weight_decides_between_scores(weight, chosen):
    text = config("allocate", ["nodeorder", plugin("binpack", {"binpack.weight": weight})])
    objects = [node("n1", cpu=8), node("n2", cpu=8), pod("load", node="n1", cpu=4), pod("p", cpu=1)]
    assert simulate(*objects, config=text).node("p") == chosen


def test_a_new_configuration_applies_to_jobs_that_already_wait():
    tiers = ("priority", "predicates")
    sim = cluster(node("n1", gpus=8), config=config("enqueue, allocate", *tiers))
    sim.start(job("low", gpus=8, priority=1))
    sim.start(job("high", gpus=8, priority=9))
    assert sim.evicted() == []

    sim.scheduler.configure(parse_config(config("enqueue, allocate, preempt", *tiers)))
    sim.start(node("spare", cpu=1))
    sim.run_for(60)

    assert (sim.running("low"), sim.running("high")) == (0, 1)
