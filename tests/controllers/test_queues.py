"""Queue states."""

import pytest

from lahar.api.batch import Job
from lahar.api.bus import Command
from lahar.api.scheduling import Queue
from tests.builders import job, queue
from tests.controllers.support import command, restart, running, smuggle, warnings


def order(sim, action, name):
    return restart(sim.start(command(action, name, "Queue"))).run_for(1)


def states(sim, *names):
    return [sim.get(Queue, name).status.state for name in names]


def test_the_built_in_queues_are_made_when_missing():
    sim = running()
    for entry in list(sim.simulation.store.table(Queue).values()):
        sim.simulation.store.remove(entry)
    sim.run(5)
    assert states(sim, "root", "default") == ["Open", "Open"]
    assert not sim.get(Queue, "root").spec.reclaimable


def test_a_new_queue_opens_under_root():
    sim = smuggle(running(), queue("q")).run(5)
    assert (states(sim, "q"), sim.get(Queue, "q").spec.parent) == (["Open"], "root")


def test_a_queue_is_closing_until_its_last_group_has_gone():
    sim = order(running(queue("q"), job("a", queue="q")), "CloseQueue", "q")
    assert (states(sim, "q"), sim.running("a"), sim.all(Command)) == (["Closing"], 1, [])
    assert sum(sim.controllers.stats().pod_groups["q"].values()) == 1
    assert states(sim.delete(Job, "a").run(), "q") == ["Closed"]
    assert states(order(sim, "OpenQueue", "q"), "q") == ["Open"]


def test_only_children_that_closed_with_their_parent_reopen_with_it():
    names = "top", "mid", "leaf", "before", "during"
    parents = "root", "top", "mid", "top", "top"
    sim = running(
        *(queue(name, parent=parent) for name, parent in zip(names, parents, strict=True))
    )
    order(order(sim, "CloseQueue", "before"), "CloseQueue", "top")
    assert states(sim, *names) == ["Closed"] * 5
    order(order(sim, "CloseQueue", "during"), "OpenQueue", "top")
    assert states(sim, *names) == ["Open", "Open", "Open", "Closed", "Closed"]


@pytest.mark.parametrize(
    ("action", "name", "state", "says"),
    [
        ("CloseQueue", "root", "Open", "cannot be closed"),
        ("OpenQueue", "child", "Closed", "while its parent is closed"),
        ("AbortJob", "default", "Open", "neither OpenQueue nor CloseQueue"),
    ],
)
def test_an_impossible_command_is_dropped_with_a_warning(action, name, state, says):
    sim = order(running(queue("top"), queue("child", parent="top")), "CloseQueue", "top")
    order(sim, action, name)
    assert (states(sim, name), sim.all(Command)) == ([state], [])
    assert says in warnings(sim, name, "CommandIgnored")[0]
