"""The README and the manual: their commands work, and their links lead somewhere."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from typer.main import get_command

from lahar.cli.app import app
from lahar.scheduler.framework.config import DEFAULT_CONFIG
from tests import builders
from tests.history.recording import record_simulation

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The benchmarks need traces that are not in the repository, and minutes.
RUNNABLE = [page for page in PAGES if page.name != "benchmarks.md"]
LAHAR = get_command(app)
FENCE = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```$")
NEEDS_NO_CLUSTER = re.compile(r"sed |lahar (simulate|compare|import|explain .*-f|check [\w.])")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, *languages):
    return [body for language, body in FENCE.findall(page.read_text()) if language in languages]


def prose(page):
    return FENCE.sub("", page.read_text())


def shell_lines(page):
    text = "".join(blocks(page, "sh")).replace("\\\n", " ").replace("python3 dev.py lahar", "lahar")
    return [line.partition(" #")[0].strip() for line in text.splitlines()]


def commands(page):
    """The words after each `lahar`, in shell blocks and in running text."""
    for line in (*shell_lines(page), *re.findall(r"`([^`]+)`", prose(page))):
        for stage in line.split("|"):
            if stage.split()[:1] == ["lahar"]:
                yield [word.strip("[]") for word in shlex.split(stage)[1:]]


def unknown_words(words):
    command = LAHAR
    while words and hasattr(command, "commands") and not words[0].startswith("-"):
        name, *words = words
        if name not in command.commands:
            return [name]
        command = command.commands[name]
    flags = {"--help"}.union(*(each.opts + each.secondary_opts for each in command.params))
    return [word for word in words if re.match("-.", word) and word.split("=")[0] not in flags]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture
def desk(tmp_path):
    """A folder with the examples, and with the reader's own files that the pages speak of."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    nodes = builders.nodes(2, gpus=8)
    train = builders.job("train", pods=3, gpus=8)
    small = builders.job("small", gpus=1, run_for=60)
    files = {
        "cluster.yaml": yaml.safe_dump_all([*nodes, train]),
        "cluster/nodes.yaml": yaml.safe_dump_all(nodes),
        "cluster.json": json.dumps({"apiVersion": "v1", "kind": "List", "items": nodes}),
        "train.yaml": yaml.safe_dump(train),
        "jobs/small.yaml new-job.yaml": yaml.safe_dump(small),
        "volcano-scheduler.conf other.conf": DEFAULT_CONFIG,
        "cluster04.csv jobs.csv": "job_id,submission_time,duration,num_gpu\na,0,60,16\n",
        "sacct.txt": "JobID|Submit|Elapsed|AllocTRES\n1|2024-03-25T08:00:00|00:01:00|cpu=1\n",
        "log.swf": "1 0 5 60 4 -1 -1 4 90 -1 1 1 1 -1 -1 -1 -1 -1\n",
    }
    for names, text in files.items():
        for name in names.split():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
    record_simulation(tmp_path / "lahar-history.db", nodes, small)
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in RUNNABLE if any(map(NEEDS_NO_CLUSTER.match, shell_lines(page)))],
    ids=lambda page: page.name,
)
def test_commands_that_need_no_cluster_run_as_written(page, desk):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for line in filter(NEEDS_NO_CLUSTER.match, shell_lines(page)):
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", line],
            cwd=desk,
            env=os.environ | {"PATH": path, "KUBECONFIG": str(desk / "none")},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
        assert done.stdout or ">" in line


@each_page
def test_every_command_and_flag_exists(page):
    assert [words for words in commands(page) if unknown_words(words)] == []


def test_every_command_is_in_the_manual():
    named = {words[0] for page in PAGES for words in commands(page) if words}
    assert set(LAHAR.commands) - named == set()


def test_every_flag_has_a_help_text():
    pending, bare = [LAHAR], []
    for command in pending:
        pending += getattr(command, "commands", {}).values()
        bare += [(command.name, each.name) for each in command.params if not each.help]
    assert bare == []


def test_the_python_examples_run(desk, monkeypatch, capsys):
    monkeypatch.chdir(desk)
    for code in blocks(ROOT / "docs/plugins.md", "python"):
        exec(code, {})
    assert "pretrain" in capsys.readouterr().out


def test_the_default_configuration_is_as_shown():
    shown = blocks(ROOT / "docs/configuration.md", "yaml")[0]
    assert yaml.safe_load(shown) == yaml.safe_load(DEFAULT_CONFIG)


@each_page
def test_links_and_anchors_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_lists_every_page():
    readme, *manual = PAGES
    assert [page.name for page in manual if f"(docs/{page.name})" not in prose(readme)] == []
