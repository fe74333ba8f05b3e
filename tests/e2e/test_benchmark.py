"""The live benchmark runs, and would notice a contender that cheats."""

import json

import pytest

from benchmarks.live import main
from benchmarks.live_workloads import violations


@pytest.mark.cluster
def test_lahar_binds_gangs_with_rules_validly_and_its_events_arrive(capsys):
    main(["--nodes=12", "--pods=40", "--rules", "--contenders=lahar", "--patience=60", "--json"])

    [figures] = json.loads(capsys.readouterr().out)["lahar"]
    assert min(figures[unit] for unit in ("pods/s", "peak MiB", "CPU s")) > 0


@pytest.mark.parametrize(
    ("hosts", "rules", "violation"),
    [
        pytest.param([0, 1, 2, 3], True, None, id="apart and spread"),
        pytest.param([0, 1, 2, 0], True, "share a node", id="anti-affinity"),
        pytest.param([0, 1, 3], True, "not spread", id="an empty zone counts"),
        pytest.param([0] * 65, False, "65 pods", id="overfull"),
        pytest.param([6], False, "no node-6", id="unknown node"),
    ],
)
def test_the_check_of_placements_finds_each_kind_of_violation(hosts, rules, violation):
    placed = {f"gang-0-{index}": f"node-{host}" for index, host in enumerate(hosts)}

    found = [violation in each for each in violations(placed, 6, rules=rules)]

    assert found == ([True] if violation else [])
