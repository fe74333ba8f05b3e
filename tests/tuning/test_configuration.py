"""The changes that `lahar tune` makes, the file that it writes, and what it refuses."""

from pathlib import Path

import pytest

from lahar.api.documents import parse_config_file
from lahar.scheduler.framework.config import DEFAULT_CONFIG, parse_config
from lahar.sim.inputs.files import Setting
from lahar.tuning.changes import usual_changes
from lahar.tuning.listed import listed_changes
from lahar.tuning.space import Space
from lahar.tuning.workload import Workload
from lahar.tuning.writing import write_config
from tests.builders import inputs_of, job, manifest, node, nodes, queue
from tests.tuning.histories import busy_day, lahar, save, save_history, tune

ROOT = Path(__file__).parents[2]
OWN = """\
# Ask the platform team before you change this.
actions: "enqueue, allocate, backfill"
tiers:
- plugins:
  - name: priority  # first, always
  - {name: gang, enabledPreemptable: false}
- plugins:
  - name: drf
  - name: predicates
    arguments: {predicate.GPUSharingEnable: false}
  - name: proportion
metrics:
  address: 'http://prometheus:9090'
"""


def written(text, *flags):
    space = Space(Setting(text, "own.conf"))
    warnings = write_config(Path("out"), text, space.candidate(*listed_changes(flags, space)))
    return Path("out").read_text(), warnings


def test_all_else_stays_as_the_user_wrote_it():
    text, warnings = written(OWN, "smallest-first=on", "gang.enablePreemptable=true", "preempt=on")

    expected = OWN.replace("allocate, ", "allocate, preempt, ").replace(
        "enabledPreemptable: false}\n", "enabledPreemptable: true}\n  - name: smallest-first\n"
    )
    assert text.endswith(f"#   preempt=on\n{expected}")
    assert warnings == []


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_indented_lists_stay_indented(line_end):
    own = "actions: allocate  # only\ntiers:\n  - plugins:\n      - name: gang\n"

    text, warnings = written(own.replace("\n", line_end), "drf=on")

    assert (text.endswith(f"{own}      - name: drf\n"), warnings) == (True, [])


def test_a_value_that_an_alias_shares_changes_in_one_place_only():
    shared = "actions: allocate\ntiers:\n- plugins:\n  - {name: binpack, arguments: &a {x: 1}}\n"

    text, (warning,) = written(f"{shared}  - {{name: drf, arguments: *a}}\n", "binpack.weight=5")

    binpack, drf = parse_config_file(text)["tiers"][0]["plugins"]
    assert (binpack["arguments"], drf["arguments"]) == ({"x": 1, "binpack.weight": 5}, {"x": 1})
    assert "not their comments" in warning


def test_changes_that_are_valid_only_together_are_taken():
    text, _ = written(OWN, "capacity=on", "proportion=off", 'binpack.resources="a/b, c/d"')

    config = parse_config(text)
    assert [each.name for each in config.tiers[1]][:3] == ["drf", "predicates", "capacity"]
    assert config.plugin("binpack").arguments == {"binpack.resources": "a/b, c/d"}


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(DEFAULT_CONFIG, id="the default"),
        pytest.param((ROOT / "examples/policies/low-wait.conf").read_text(), id="low-wait"),
        pytest.param((ROOT / "examples/operator/scheduler.conf").read_text(), id="the operator's"),
        pytest.param('{"actions": ["allocate", "preempt", "reclaim"]}', id="no tiers"),
    ],
)
def test_each_usual_change_is_valid_and_can_be_given_to_vary(text):
    jobs = job("x/a", gpus=1, queue="q", priority=1), job("y/b", gpus=1)
    workload = Workload(inputs_of(nodes(9, gpus=8), queue("q"), jobs))
    space = Space(Setting(text, "own.conf"))
    changes = usual_changes(space.config, workload)

    assert len({change.subject for change in changes}) == 8
    for candidate in map(space.candidate, changes):
        assert parse_config(candidate.text).warnings == space.config.warnings
        for edit in candidate.edits[:1]:
            assert [each.edits for each in listed_changes([str(edit)], space)] == [(edit,)]


@pytest.mark.slow
def test_the_configuration_in_the_input_is_the_one_that_is_changed():
    data = {"volcano-scheduler.conf": OWN}
    days = [busy_day(day) for day in range(4)]
    save("history.json", node("n1", gpus=8), manifest("v1", "ConfigMap", "c", data=data), days)

    tune("--vary smallest-first=on")

    assert "# first, always" in Path("tuned.conf").read_text()
    assert parse_config(Path("tuned.conf").read_text()).plugin("smallest-first")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("history.json --write history.json", "it is one of the inputs"),
        ("history.json --config own.conf --write link.conf", "it is one of the inputs"),
        ("history.json --config tuned.conf", "it is one of the inputs"),
        (". --write ./history.json", "it is one of the inputs"),
        (". --write new.yaml", "would be read as part of"),
        ("history.json", "tuned.conf: it exists already"),
        ("history.json --write no/such.conf", "there is no directory no"),
        ("history.json --write .", "not a regular file"),
    ],
)
def test_no_file_of_the_users_is_overwritten(arguments, message):
    save_history(map(busy_day, range(2)))
    save("own.conf", OWN)
    save("tuned.conf", OWN)
    Path("link.conf").symlink_to("own.conf")
    before = {path: path.read_text() for path in Path().iterdir()}

    assert message in lahar.error(f"tune {arguments}")
    assert {path: path.read_text() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("history.json --vary allocate.holdPatince=1h", "did you mean 'holdPatience'?"),
        ("history.json --vary allocate.holdPatience=1h,soon", "'soon' is not a duration"),
        ("history.json --vary binpak=on", "did you mean 'binpack'?"),
        ("history.json --vary holdPatience=1h", "as in allocate.holdPatience="),
        ("history.json --vary extender=on", "'extender' is not supported"),
        ("history.json --vary drf=maybe", "expected NAME=on,off"),
        ("history.json --vary drf", "expected NAME=on,off"),
        ("history.json --vary capacity=on", "proportion and capacity are alternatives"),
        ("history.json --vary drf=on", "has these values already"),
        ("history.json --holdout 0.3", "not a percentage"),
        ("history.json --holdout 100%", "at most 90%"),
        ("history.json --max-wait long", "--max-wait: "),
        ("history.json --store history.json", "--store history.json: "),
        ("history.json --dask= ", "expected an address"),
        ("endless.json", "there is no history to replay"),
        ("burst.json", "all jobs are submitted at once"),
    ],
)
def test_bad_arguments_are_refused_before_any_run(arguments, message):
    save_history(map(busy_day, range(2)))
    save("endless.json", node("n1"), job("a"), job("b", at=60))
    save("burst.json", node("n1"), job("a", run_for=1), job("b", run_for=1))

    assert message in lahar.error(f"tune {arguments}")
    assert not Path("cache").exists()
