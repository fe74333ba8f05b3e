"""A quick batch of fault seeds. `python -m tests.faults --seeds 10000` runs a long one."""

import pytest

from tests.faults.trial import Trial, replay_command


@pytest.mark.parametrize("seed", range(60))
def test_every_promise_holds_through_faults(seed):
    print(f"To replay: {replay_command(seed)}")
    Trial(seed).run()


def test_a_seed_replays_exactly():
    first, second = [], []
    for log in (first, second):
        Trial(7, log=log.append).run()
    assert any("Bind" in line for line in first)
    assert first == second
