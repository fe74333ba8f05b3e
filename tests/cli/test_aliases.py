"""vsub and its like, on a real API server."""

import sys
import tomllib
from pathlib import Path
from pkgutil import resolve_name

import pytest

from lahar.api.batch import Job
from lahar.api.bus import Command
from tests.builders import queue

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())


def test_each_does_what_volcanos_does(cluster, monkeypatch, capsys):
    def run(line, *more, status=0):
        program, *words = line.split()
        monkeypatch.setattr(sys, "argv", [program, *words, *more, "-k", str(cluster.kubeconfig)])
        with pytest.raises(SystemExit) as exit_:
            resolve_name(PROJECT["project"]["scripts"][program])()
        assert bool(exit_.value.code) == status, exit_.value
        return exit_.value.code or capsys.readouterr().out

    cluster.create(queue("research"))
    monkeypatch.setenv("VOLCANO_DEFAULT_IMAGE", "alpine")
    run("vsub -n train -N kube-public -m 0 -r 3 -R cpu=500m -c", "sh -c 'echo -n hi'")
    spec = cluster.get(Job, "train", "kube-public")["spec"]
    (main,) = spec["tasks"][0]["template"]["spec"]["containers"]
    assert (spec["minAvailable"], spec["tasks"][0]["replicas"]) == (0, 3)
    assert (main["image"], main["command"]) == ("alpine", ["sh", "-c", "echo -n hi"])
    assert "no closing quotation" in run("vsub -n other -c", "echo 'hi", status=1)

    assert "train" not in run("vjobs")
    assert "train" in run("vjobs --all-namespaces")
    assert "Min available" in run("vjobs -n train -N kube-public")
    assert "research" in run("vqueues")
    assert "not found" in run("vqueues -n gone", status=1)
    run("vsuspend -n train -N kube-public")
    run("vresume -n train -N kube-public")
    assert sorted(each["action"] for each in cluster.list(Command)) == ["AbortJob", "ResumeJob"]
    run("vcancel -n train -N kube-public")
    assert cluster.get(Job, "train", "kube-public") is None
