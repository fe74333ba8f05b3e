"""The same manifests meet the same fates in the simulator and on real nodes."""

import pytest

from tests.node.scenarios import SCENARIOS
from tests.node.worlds import Real, Simulated


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.__name__)
def test_jobs_fare_alike(scenario, cluster):
    scenario(Simulated())
    scenario(Real(cluster))
