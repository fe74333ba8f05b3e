"""`lahar simulate` and `lahar import`, as a user runs them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests import builders
from tests.builders import config, job, node, pod
from tests.cli.terminal import Terminal

EXAMPLE = Path(__file__).parents[2] / "examples" / "shared-cluster"


def lahar(*arguments, stdin=b""):
    command = [sys.executable, "-c", "from lahar.cli.app import main; main()", *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, timeout=60)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def test_the_example_shows_a_hold_a_backfill_and_a_reclaim():
    code, out, err = lahar("simulate", EXAMPLE, "--validate", "-o", "json")
    assert (code, err) == (0, "")
    jobs = {row["job"].removeprefix("default/"): row for row in json.loads(out)["jobs"]}
    assert jobs["evaluate"]["started"] == jobs["evaluate"]["submitted"]
    assert jobs["pretrain"]["started"] == jobs["finetune"]["finished"] < jobs["ablation"]["started"]
    assert jobs["sweep"]["evictions"] > 0
    assert jobs["distill"]["started"] == jobs["distill"]["submitted"] + 30
    assert "nvidia.com/gpu" in jobs["too-wide"]["reason"]


def test_the_table_shows_users_text_as_text():
    objects = [node("n1"), job("a", run_for=90), pod("[red]b", schedulerName="\x1b[2J:smile:")]
    code, out, _ = lahar("simulate", "-", stdin=yaml.dump_all(objects).encode("utf-16"))
    assert code == 0
    assert out.splitlines()[1].split() == [
        "a",
        "default",
        "Completed",
        "-",
        "0s",
        "0s",
        "1m30s",
        "-",
    ]
    assert "[red]b: Its schedulerName is \\x1b[2J:smile:, not volcano" in out


def test_bad_input_exits_with_one_line(tmp_path):
    (tmp_path / "conf").write_text(config("enqueue, alocate"))
    code, out, err = lahar("simulate", EXAMPLE, "--config", tmp_path / "conf")
    assert (code, out, err.count("\n")) == (1, "", 1)
    assert err.startswith(f"lahar: {tmp_path / 'conf'}: ")
    assert "alocate" in err


def test_an_imported_trace_is_piped_into_the_simulator():
    trace = b"job_id,submission_time,duration,num_gpu\na,0,600,1\nb,100,600,16\n"
    _, manifests, _ = lahar("import", "itp", "-", "--nodes", 2, "--limits", 3, stdin=trace)
    _, out, _ = lahar("simulate", "-", "--until", "1h", "-o", "json", stdin=manifests.encode())
    summary = json.loads(out)["summary"]
    waits = {size: waits["p99"] for size, waits in summary["waitsBySize"].items()}
    assert (summary["end"], waits) == (3600, {"small": 0, "large": 500})


@pytest.mark.parametrize(
    "command",
    ["simulate", "compare --side vendor.conf", "tune --vary allocate.holds=false --workers 1"],
)
def test_unknown_plugins_are_skipped_only_when_asked(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    work = [builders.job(f"j{n}", gpus=1, run_for=90, at=60 * n) for n in range(40)]
    Path("work.json").write_text(json.dumps([builders.node("n1", gpus=2), *work]))
    Path("vendor.conf").write_text(builders.config("allocate", "gang cce-gpu"))
    line = f"{command} --config vendor.conf work.json"

    assert "--skip-unknown-plugins" in Terminal().error(line)
    result = Terminal().invoke(f"{line} --skip-unknown-plugins")
    assert result.exit_code == 0, result.exception
    assert "skipping the unknown plugin 'cce-gpu'" in result.stderr
