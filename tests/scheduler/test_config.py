import pytest

from lahar.api.errors import InputError
from lahar.api.pod import Pod
from lahar.scheduler.framework.config import DEFAULT_CONFIG, config_key, parse_config
from tests.builders import cluster, config, job, node, plugin, pod, simulate


def with_arguments(name, arguments):
    return config("allocate", [plugin(name, arguments)])


def test_the_charts_configuration_gives_no_warning():
    assert parse_config(DEFAULT_CONFIG).warnings == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (config("allocate", "extender"), "'extender' is not supported.*Python plugin"),
        (config("allocate", "cce-gpu gang", "xgpu"), "'cce-gpu'.*'xgpu'.*--skip-unknown-plugins"),
        (config("allocate", "usage") + "metrics: {type: promethus}", "did you mean 'prometheus'"),
        (config("allocate", "usage") + "metrics: {address: 'prom:9090'}", "expected a URL"),
        (with_arguments("tdm", {"tdm.revocable-zone.a": "9-17"}), "not a window"),
        (with_arguments("tdm", {"tdm.timeZone": "Mars"}), "not a zone"),
        (with_arguments("usage", {"thresholds": 80}), "thresholds: expected a mapping"),
        (with_arguments("usage", {"estimator": {"be_mem": "lots"}}), "be_mem"),
        (with_arguments("rescheduling", {"strategies": [{"name": "lowNodes"}]}), "'lowNodes'"),
        (with_arguments("predicates", {"volumebinding.shape": [{"score": 11}]}), "scores up to 10"),
        (with_arguments("predicates", {"dynamicresources.filterTimeoutSeconds": "x"}), "number"),
        (config("allocate, prempt"), "did you mean 'preempt'"),
        (config("enqueue"), "'allocate' is missing"),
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


def test_unknown_plugins_can_be_skipped_but_not_the_extender():
    text = config("allocate", ["gang", plugin("npu", {"a": 1}, enableFoo=3)], "xgpu drf")
    parsed = parse_config(text, skip_unknown_plugins=True)
    assert [[each.name for each in tier] for tier in parsed.tiers] == [["gang"], ["drf"]]
    assert (parsed.skipped_plugins, len(parsed.warnings)) == (["npu", "xgpu"], 2)
    with pytest.raises(InputError, match="extender"):
        parse_config(config("allocate", "extender"), skip_unknown_plugins=True)


def test_what_volcano_removed_loads_with_a_note():
    parsed = parse_config(config("elect, allocate, reserve, gangPreempt", "gang reservation"))
    assert (parsed.actions, parsed.plugin("reservation")) == (["allocate", "gangpreempt"], None)
    assert ["holds do its work" in each for each in parsed.warnings] == [True] * 3


def test_a_threshold_out_of_range_keeps_its_default_with_a_warning():
    (warning,) = parse_config(with_arguments("usage", {"thresholds": {"cpu": 180}})).warnings
    assert "thresholds: cpu: has no effect: 180 is not from 0 to 100, so 80 is used" in warning


def test_metrics_may_be_dotted_or_nested():
    def source(section):
        return parse_config(config("allocate", "usage") + f"metrics: {section}").metrics

    assert source("{tls.insecureSkipVerify: 'true'}") == source("{tls: {insecureSkipVerify: true}}")
    assert not source("{tls.insecureSkipVerify: 'true'}").verify_tls


def test_shuffle_without_allocate_starts_nothing_and_says_so():
    sim = cluster(node("n1"), job("a", cpu=1), config=config("shuffle")).run(10)
    assert (sim.runs(), "the action allocate is not configured" in sim.reason("a")) == ([], True)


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
