"""What is released: the wheel, the image's smaller set of dependencies, and the workflow."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

from lahar.sandbox.binaries import conda_package
from tests.builders import job, node

ROOT = Path(__file__).parent.parent


def test_the_wheel_holds_every_file_of_the_package_and_the_command(tmp_path):
    (built,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    source = ROOT / "src"
    files = {
        file.relative_to(source).as_posix()
        for file in (source / "lahar").rglob("[!.]*")
        if file.is_file() and "__pycache__" not in file.parts
    }
    with zipfile.ZipFile(built) as wheel:
        held = set(wheel.namelist())
        (entry_points,) = (name for name in held if name.endswith("/entry_points.txt"))
        assert b"lahar = lahar.cli.app:main" in wheel.read(entry_points)
    assert "lahar/pages/report/page.js" in files
    assert {name for name in held if ".dist-info/" not in name} == files


def lahar_without(package, *arguments, cwd):
    """Run the command as if the package were not installed, as in the container image."""
    main = f"import sys; sys.modules[{package!r}] = None; from lahar.cli.app import main; main()"
    nothing_installed = {"PATH": "", "KUBEBUILDER_ASSETS": "", "XDG_CACHE_HOME": str(cwd)}
    command = [sys.executable, "-c", main, *map(str, arguments)]
    environment = os.environ | nothing_installed
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def test_without_rattler_the_sandbox_says_what_it_lacks(tmp_path):
    done = lahar_without("rattler", "sandbox", cwd=tmp_path)
    assert done.returncode
    assert "without py-rattler, which Lahar's container image leaves out" in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_without_plotly_a_simulation_runs_but_a_report_is_refused(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps([node("n1"), job("a", run_for=1)]))
    assert "Completed" in lahar_without("plotly", "simulate", "a.json", cwd=tmp_path).stdout
    done = lahar_without("plotly", "simulate", "a.json", "--report=a.html", cwd=tmp_path)
    assert done.returncode
    assert "reports need plotly, which Lahar's container image leaves out" in done.stderr


@pytest.mark.slow
def test_actionlint_accepts_the_workflows():
    actionlint = conda_package("actionlint==1.7.12") / "bin" / "actionlint"
    shellcheck = conda_package("shellcheck==0.10.0") / "bin" / "shellcheck"
    workflows = list((ROOT / ".github/workflows").iterdir())
    command = [actionlint, f"-shellcheck={shellcheck}", *workflows]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
