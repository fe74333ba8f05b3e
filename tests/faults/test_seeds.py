"""A quick batch of fault seeds. `python -m tests.faults --seeds 10000` runs a long one."""

from itertools import chain

import pytest

from tests.faults.trial import (
    FIRST_ADMINISTERED,
    FIRST_WITH_DEVICES,
    FIRST_WITH_LOAD,
    Trial,
    replay_command,
)

FAILED_ONCE = [
    *(534, 1429, 1684, 2358, 2550, 2562, 2617, 3071, 3729, 4102, 4600, 4756, 5176),
    *(5321, 5419, 5484, 6077, 7423, 7742, 8298, 8416, 9193, 9311, 9460, 20528),
    *(1000039, 1000311),
]
"""Seeds with rare interleavings. A change to what is drawn makes them ordinary ones."""


BATCHES = [
    range(first, first + 60)
    for first in (0, FIRST_ADMINISTERED, FIRST_WITH_DEVICES, FIRST_WITH_LOAD)
]


@pytest.mark.parametrize("seed", [*chain(*BATCHES), *FAILED_ONCE])
def test_every_promise_holds_through_faults(seed):
    print(f"To replay: {replay_command(seed)}")
    Trial(seed).run()


def test_a_seed_replays_exactly():
    first, second = [], []
    for log in (first, second):
        Trial(7, log=log.append).run()
    assert any("Bind" in line for line in first)
    assert first == second
