"""The simulator's half of the conformance test, which needs no virtual machine."""

import pytest

pytest.register_assert_rewrite("tests.node.scenarios", "tests.node.worlds")

from tests.node.scenarios import SCENARIOS  # noqa: E402
from tests.node.worlds import Simulated  # noqa: E402


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.__name__)
def test_the_simulator_gives_jobs_the_fates_that_real_nodes_do(scenario):
    scenario(Simulated())
