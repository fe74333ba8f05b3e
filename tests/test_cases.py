"""The acceptance cases: ordinary manifests whose header comments say what a user expects."""

import re
from pathlib import Path

import pytest

from lahar.sim.inputs.files import read_objects
from tests.builders import NEVER, Cluster

FOLDER = Path(__file__).parent / "cases"
QUESTIONS = "running started finished node nodes gpus evicted attempts phase reason"


def header(case, key):
    return re.findall(rf"^# {key}: *(.+?) *$", case.read_text(encoding="utf-8"), re.MULTILINE)


@pytest.mark.parametrize(
    "case", sorted(FOLDER.rglob("*.yaml")), ids=lambda case: f"{case.parent.name}/{case.stem}"
)
def test_case_holds_and_writing_status_changes_nothing(case):
    until = [*header(case, "until"), "600s"][0]
    quiet, written = (
        Cluster(read_objects([case]), write_status=on).run(until) for on in (False, True)
    )

    names = {name: getattr(quiet, name) for name in QUESTIONS.split()} | {"never": NEVER}
    expectations = header(case, "expect")
    assert expectations
    assert [each for each in expectations if not eval(each, names)] == []
    assert written.runs() == quiet.runs()
