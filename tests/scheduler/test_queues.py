import pytest

from lahar.api.scheduling import Queue
from tests.builders import amounts, cluster, config, job, node, nodes, plugin, queue, simulate

ACTIONS = "enqueue, allocate, reclaim"
FIRST = ["priority", plugin("gang", enableReclaimable=False)]
PROPORTION = config(ACTIONS, FIRST, "proportion predicates")
CAPACITY = config(ACTIONS, FIRST, "capacity predicates")
TREE = config(ACTIONS, FIRST, [plugin("capacity", enableHierarchy=True), "predicates"])


def gpus(count):
    return amounts(gpus=count)


def elastic(name, pods=16, **rest):
    return job(name, pods=pods, minimum=1, gpus=1, queue=name, **rest)


@pytest.mark.parametrize("text", [PROPORTION, CAPACITY, TREE], ids=["proportion", "flat", "tree"])
def test_a_guarantee_holds_against_all_other_queues_together(text):
    queues = [queue("a"), queue("b"), queue("c", guarantee=gpus(3), deserved=gpus(3))]
    owner = job("owner", pods=3, gpus=1, queue="c", at=10)
    sim = simulate(node("n1", gpus=8), queues, elastic("a"), elastic("b"), owner, config=text)
    assert sim.running("a") + sim.running("b") == 5
    assert (sim.started("owner"), sim.evicted()) == (10, [])


def test_a_guarantee_holds_within_its_parents_capability():
    queues = [
        queue("dept", capability=gpus(6), guarantee=gpus(2), deserved=gpus(6)),
        queue("a", parent="dept"),
        queue("b", parent="dept", guarantee=gpus(2), deserved=gpus(2)),
    ]
    assert simulate(node("n1", gpus=16), queues, elastic("a"), config=TREE).running("a") == 4


def test_two_jobs_that_each_exceed_their_share_do_not_leave_the_cluster_idle():
    jobs = [job(name, gpus=8, queue=name, run_for=100) for name in "ab"]
    sim = simulate(node("n1", gpus=8), queue("a"), queue("b"), jobs, config=PROPORTION)
    assert (sim.started("a"), sim.started("b")) == (0, 100)


def test_a_share_that_its_queue_cannot_use_is_lent():
    machines = [node("old", gpus=2, labels={"model": "old"}), node("new", gpus=14)]
    jobs = [elastic("a", nodeSelector={"model": "old"}), elastic("b", at=1)]
    sim = simulate(machines, queue("a"), queue("b"), jobs, config=PROPORTION)
    assert (sim.running("a"), sim.running("b")) == (2, 14)


def test_room_is_not_lent_that_a_queue_within_its_share_is_waiting_for():
    text = config("enqueue, allocate", FIRST, "proportion predicates")
    stream = [job(f"s{n}", gpus=1, queue="a", run_for=100 + n) for n in range(24)]
    owed = job("owed", gpus=4, queue="b", at=1)
    sim = simulate(node("n1", gpus=8), queue("a"), queue("b"), stream, owed, config=text)
    assert sim.started("owed") == 103


@pytest.mark.parametrize(
    ("settings", "evictions"),
    [
        pytest.param({}, 4, id="a borrower gives back"),
        pytest.param({"reclaimable": False}, 0, id="unless it is not reclaimable"),
        pytest.param({"guarantee": gpus(6), "deserved": gpus(6)}, 0, id="or its guarantee is hit"),
    ],
)
def test_reclaim_respects_the_victims_queue(settings, evictions):
    queues = [queue("a", **settings), queue("b", deserved=gpus(4))]
    owner = job("owner", pods=4, gpus=1, queue="b", at=5)
    sim = simulate(node("n1", gpus=8), queues, elastic("a"), owner, config=CAPACITY)
    assert len(sim.evicted()) == evictions


@pytest.mark.parametrize("text", [PROPORTION, CAPACITY, TREE], ids=["proportion", "flat", "tree"])
def test_a_large_gang_reclaims_its_whole_share_from_many_jobs(text):
    queues = [queue(name, deserved=gpus(16)) for name in "ab"]
    borrowers = [job(f"a{n}", gpus=1, queue="a") for n in range(32)]
    owner = job("owner", pods=16, gpus=1, queue="b", at=5)
    sim = simulate(nodes(4, gpus=8), queues, borrowers, owner, config=text)
    assert (sim.started("owner"), len(sim.evicted())) == (35, 16)


def test_reclaim_takes_from_the_nearest_relative_first():
    queues = [
        queue("dept", deserved=gpus(4)),
        queue("sibling", parent="dept", deserved=gpus(1)),
        queue("owner", parent="dept", deserved=gpus(2)),
        queue("stranger", deserved=gpus(1)),
    ]
    jobs = [elastic("sibling", 4, priority=9), elastic("stranger", 4, priority=1)]
    sim = simulate(node("n1", gpus=8), queues, jobs, elastic("owner", 2, at=5), config=TREE)
    assert sim.evicted() == ["sibling-w-3"]


def test_reclaim_frees_a_parents_capability_on_an_idle_cluster():
    queues = [
        queue("dept", capability=gpus(4), deserved=gpus(4)),
        *(queue(name, parent="dept", deserved=gpus(2)) for name in "ab"),
    ]
    owner = job("owner", pods=2, gpus=1, queue="b", at=5)
    sim = simulate(nodes(2, gpus=8), queues, elastic("a"), owner, config=TREE)
    assert (sim.running("a"), sim.running("owner"), len(sim.evicted())) == (2, 2, 2)


def test_jobs_that_each_borrow_what_the_other_is_owed_do_not_swap_for_ever():
    queues = [
        queue("a", deserved=amounts(cpu=8, gpus=1)),
        queue("b", deserved=amounts(cpu=1, gpus=8)),
    ]
    jobs = [job("a", cpu=8, gpus=8, queue="a"), job("b", cpu=8, gpus=8, queue="b", at=5)]
    sim = simulate(node("n1", cpu=8, gpus=8), queues, jobs, config=CAPACITY, until=3600)
    assert sim.evicted() == ["a-w-0"]


def test_a_queue_of_higher_priority_goes_first():
    queues = [queue("a"), queue("b", priority=1)]
    sim = simulate(node("n1", gpus=8), queues, elastic("a"), elastic("b"), config=CAPACITY)
    assert sim.running("b") == 7


def test_hierarchical_drf_splits_level_by_level():
    def leaf(name, path, weights):
        marks = {"volcano.sh/hierarchy": path, "volcano.sh/hierarchy-weights": weights}
        return queue(name, annotations=marks)

    queues = [
        leaf("sci", "root/sci", "1/1"),
        leaf("dev", "root/eng/dev", "1/1/1"),
        leaf("prod", "root/eng/prod", "1/1/3"),
    ]
    text = config(ACTIONS, FIRST, [plugin("drf", enableHierarchy=True), "predicates"])
    sim = simulate(
        nodes(2, gpus=8), queues, [elastic(name) for name in ("sci", "dev", "prod")], config=text
    )
    assert [sim.running(name) for name in ("sci", "dev", "prod")] == [8, 2, 6]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        pytest.param({"a": {"spec": {"parent": "gone"}}}, "gone of a does not exist", id="orphan"),
        pytest.param(
            {"a": {"spec": {"parent": "c"}}, "c": {"spec": {"parent": "a"}}}, "cycle", id="cycle"
        ),
        pytest.param({"c": {"spec": {"parent": "a"}}}, "only a leaf", id="not a leaf"),
        pytest.param({"a": {"spec": {"capability": {"cpu": "-1"}}}}, "negative", id="bad quantity"),
    ],
)
def test_a_broken_queue_affects_only_its_own_jobs_and_says_so(change, reason):
    sim = cluster([queue(name) for name in "abc"], elastic("a", 1), elastic("b", 1), config=TREE)
    sim.run(1)
    for name, patch in change.items():
        sim.patch(Queue, name, patch)
    sim.start(node("n1", gpus=8))
    assert (sim.running("a"), sim.running("b")) == (0, 1)
    assert reason in sim.reason("a")
