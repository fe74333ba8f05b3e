"""`import lahar`: simulations, and plugins from other packages."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import lahar
from lahar.scheduler.framework import registry
from tests.builders import config, job, node, nodes, plugin, pod, simulate
from tests.cli.terminal import Terminal
from tests.explain.asking import save

ROOT = Path(__file__).parents[2]


def test_importing_lahar_loads_no_engine():
    code = "import sys, lahar; print({'numpy', 'msgspec', 'yaml', 'typer'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_docs_name_all_that_is_public():
    page = (ROOT / "docs" / "plugins.md").read_text()
    assert [name for name in lahar.__all__ if f"`lahar.{name}" not in page] == []


def test_simulate_returns_what_the_command_prints(tmp_path):
    cluster = save(tmp_path / "nodes.json", nodes(1, gpus=8))
    jobs = [job(name, gpus=8, run_for=60) for name in "ab"]
    result = lahar.simulate(cluster, jobs, config=yaml.safe_load(config()), until=90)
    assert [row["started"] for row in result["jobs"]] == [0, 60]
    (tmp_path / "conf").write_text(config())
    line = f"simulate {cluster} {save(tmp_path / 'jobs.json', jobs)} --until 90s -o json"
    assert result == json.loads(Terminal()(line, "--config", tmp_path / "conf"))


@pytest.mark.parametrize(
    ("sources", "options", "message"),
    [
        ([], {}, "no nodes"),
        ([node("n"), {"kind": "Pod"}], {}, "source 2.*apiVersion is missing"),
        ([{"kind": object()}], {}, "source 1: it is not plain data"),
        ([node("n")], {"until": -1}, "until: .* is not a duration"),
        ([node("n")], {"config": {"actions": "alocate"}}, "did you mean 'allocate'"),
    ],
)
def test_simulate_names_bad_input(sources, options, message):
    with pytest.raises(lahar.InputError, match=message):
        lahar.simulate(*sources, **options)


@pytest.mark.slow
def test_the_example_plugin_is_found_once_it_is_installed(tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", tmp_path / "site", ROOT / "examples" / "plugin"], check=True)
    machines = [node("gpu", gpus=8), node("plain"), node("spot", labels={"cheap": "true"})]
    work = [job("large", gpus=8, run_for=60), job("small", gpus=1, run_for=60), pod("c", cpu=1)]
    thrift = plugin("thrift", {"label": "cheap"})
    (tmp_path / "conf").write_text(config("enqueue, allocate", ["gang", thrift], "predicates"))
    files = [save(tmp_path / "all.json", machines, work), "--config", tmp_path / "conf"]

    def run(*words):
        command = [Path(sys.executable).with_name("lahar"), *words, *files, "-o", "json"]
        env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        return json.loads(subprocess.check_output(command, env=env))

    runs = {each["job"]: (each["node"], each["start"]) for each in run("simulate")["runs"]}
    assert runs == {
        "default/c": ("spot", 0),
        "default/small": ("gpu", 0),
        "default/large": ("gpu", 60),
    }
    judged = run("explain", "-f")["pods"]["default/c"]["nodes"]["gpu"]
    assert judged == {"verdict": "never", "reasons": ["refused by plugin thrift"]}


class Emptiest(lahar.Plugin):
    def __init__(self, least):
        self.least = float(least)

    def filter(self, pod, nodes):
        return nodes.allocatable("cpu") >= self.least * pod.requests["cpu"]

    def score(self, pod, nodes):
        return nodes.free("cpu")


class Broken(lahar.Plugin):
    def filter(self, pod, nodes):
        return nodes.free("cpu") > 0 if "memory" in pod.requests else None

    def score(self, pod, nodes):
        return [1, 2, 3]

    def job_order(self, job):
        return job.labels["absent"]


class Stranger:
    pass


@pytest.fixture
def installed(tmp_path, monkeypatch):
    info = tmp_path / "mine-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    lines = [f"{name.lower()} = {__name__}:{name}" for name in ("Emptiest", "Broken", "Stranger")]
    (info / "entry_points.txt").write_text("\n".join(["[lahar.plugins]", *lines, "lost = no:Such"]))
    monkeypatch.syspath_prepend(tmp_path)
    registry._installed.cache_clear()
    yield
    registry._installed.cache_clear()


@pytest.mark.usefixtures("installed")
def test_a_plugin_sees_cores_and_each_placement_and_each_new_node():
    machines = [node("a", cpu=5), node("b", cpu=4), node("c", cpu=3), node("late", cpu=9, at=5)]
    work = [job("j", pods=4, cpu=2), job("k", cpu=2, at=9)]
    sim = simulate(machines, work, config=config("allocate", [plugin("emptiest", {"least": 2})]))
    assert [run.node for run in sim.runs()] == ["a", "b", "a", "b", "late"]


@pytest.mark.usefixtures("installed")
def test_a_plugin_that_fails_stops_only_the_pods_that_it_could_not_filter(caplog):
    work = [job("fine", cpu=1), job("unjudged", memory="1Gi")]
    sim = simulate(nodes(2), work, config=config("allocate", "broken"))
    assert (sim.running("fine"), sim.running("unjudged")) == (1, 0)
    assert "plugin broken failed with typeerror" in sim.reason("unjudged")
    assert len(caplog.records) == 3


@pytest.mark.usefixtures("installed")
@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (plugin("emptiest"), "plugin emptiest: .*least"),
        (plugin("emptiest", {"least": "x"}), "plugin emptiest: could not convert"),
        (plugin("stranger"), "not a subclass of lahar.Plugin"),
        (plugin("lost"), "no:Such cannot be loaded"),
    ],
)
def test_a_plugin_that_cannot_start_is_named(entry, message):
    with pytest.raises(lahar.InputError, match=message):
        simulate(nodes(1), config=config("allocate", [entry]))
