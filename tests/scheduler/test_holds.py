import pytest

from lahar.api.pod import Pod
from tests.builders import amounts, config, job, node, nodes, queue, simulate

TIERS = ("priority gang conformance", "predicates proportion")
HOLDING = config("enqueue, allocate", *TIERS)


def run(*objects, text=HOLDING, **options):
    return simulate(*objects, config=text, **options)


def half(name, seconds, **rest):
    return job(name, gpus=4, run_for=seconds, **rest)


def test_holds_can_be_turned_off():
    text = config("enqueue, allocate", *TIERS, allocate={"holds": False})
    jobs = [half("first", 100), job("large", gpus=8, priority=9, at=1), half("small", 500, at=2)]
    assert run(node("n1", gpus=8), jobs, text=text).started("large") == 502


@pytest.mark.parametrize(
    ("strategy", "arrival", "overtakes"),
    [("traverse", 4 * 3600, True), ("traverse", 4 * 3600 + 2, False), ("fifo", 2, False)],
)
def test_equals_may_overtake_until_the_waiting_time_is_up(strategy, arrival, overtakes):
    jobs = [
        half("first", 20_000, queue="q"),
        job("large", gpus=8, queue="q", at=1),
        half("small", 20_000, queue="q", at=arrival),
    ]
    sim = run(node("n1", gpus=8), queue("q", dequeueStrategy=strategy), jobs)
    assert (sim.started("small") == arrival) == overtakes


@pytest.mark.parametrize("limits", [{}, {"limit": 1000}], ids=["no limits", "limits"])
def test_several_jobs_hold_at_once_in_order(limits):
    running = [job(f"r{n}", gpus=5, run_for=100 * n, **limits) for n in (1, 2)]
    large = [job(f"large{n}", gpus=8, priority=9, at=n) for n in (1, 2)]
    sim = run(nodes(2, gpus=8), running, large, job("small", gpus=1, at=5))
    assert (sim.started("large1"), sim.started("large2"), sim.running("small")) == (100, 200, 0)


def test_a_hold_takes_only_what_the_awaited_pods_will_not_hand_over():
    jobs = [
        job("first", gpus=6, run_for=100, limit=100),
        job("large", gpus=7, priority=9, at=1),
        *(job(f"small{n}", gpus=1, at=2) for n in (1, 2)),
    ]
    sim = run(node("n1", gpus=8), jobs)
    assert (sim.started("small1"), sim.running("small2"), sim.started("large")) == (2, 0, 100)


def test_a_hold_moves_when_a_better_place_appears():
    def on(name):
        return {"nodeSelector": {"kubernetes.io/hostname": name}}

    jobs = [
        half("a", 500, limit=500, **on("n1")),
        half("b", 200, limit=200, **on("n2")),
        half("c", 50, limit=900, **on("n2")),
        job("large", gpus=8, priority=9, at=1),
        job("small", gpus=4, at=2),
    ]
    sim = run(nodes(2, gpus=8), jobs)
    assert (sim.started("small"), sim.node("small"), sim.started("large")) == (50, "n1", 200)


def test_a_job_holds_behind_one_whose_pods_are_still_being_created():
    jobs = [
        half("first", 100, priority=20),
        job("large", gpus=8, priority=9),
        half("small", 500, priority=1),
    ]
    assert run(node("n1", gpus=8), jobs).started("large") == 100


def test_a_hold_ends_when_its_job_does():
    large = job("large", gpus=8, priority=9, at=1, delete_at=40)
    assert run(node("n1", gpus=8), half("first", 100), large, half("s", 9, at=2)).started("s") == 40


def test_nothing_is_held_behind_a_service():
    service = job("service", gpus=4, restartPolicy="Always")
    jobs = [service, job("large", gpus=8, priority=9, at=1), half("small", 9, at=2)]
    assert run(node("n1", gpus=8), jobs).started("small") == 2


def test_a_queues_quota_is_held_on_an_idle_cluster():
    team = queue("team", capability=amounts(gpus=8))
    jobs = [
        half("first", 100, queue="team"),
        job("large", gpus=8, priority=9, queue="team", run_for=50, at=1),
        half("small", 500, queue="team", at=2),
        half("stranger", 500, at=2),
    ]
    sim = run(nodes(4, gpus=8), team, jobs)
    assert [sim.started(name) for name in ("stranger", "large", "small")] == [2, 100, 150]


def test_a_hold_never_keeps_another_queue_from_its_share():
    jobs = [
        half("first", 100),
        job("large", gpus=8, priority=9, at=1),
        half("other", 500, queue="q", at=2),
    ]
    assert run(node("n1", gpus=8), queue("q"), jobs).started("other") == 2


def test_another_queue_takes_held_room_only_if_there_is_no_other():
    machines = [node("n1", gpus=8), node("n2", gpus=7), node("n3", gpus=7)]
    first = job("first", gpus=4, run_for=100, nodeSelector={"kubernetes.io/hostname": "n1"})
    jobs = [first, job("large", gpus=8, priority=9, at=1), half("other", 500, queue="q", at=2)]
    sim = run(machines, queue("q"), jobs)
    assert (sim.started("other"), sim.started("large")) == (2, 100)


class TestBorrowing:
    def around(self, borrower):
        first = half("first", 300, limit=300)
        return run(node("n1", gpus=8), first, job("large", gpus=8, priority=9, at=1), borrower)

    @pytest.mark.parametrize(
        "declared",
        [{"limit": 100}, {"activeDeadlineSeconds": 100}, {"spec": {"runningEstimate": "100s"}}],
        ids=["annotation", "deadline", "estimate"],
    )
    def test_any_kind_of_limit_opens_the_gap(self, declared):
        assert self.around(half("short", 90, at=5, **declared)).started("short") == 5

    def test_a_short_run_with_no_limit_does_not(self):
        assert self.around(half("short", 1, at=5)).running("short", at=5) == 0

    def test_a_job_that_overruns_goes_whole_once_the_holder_is_otherwise_ready(self):
        sim = self.around(job("liar", pods=2, gpus=2, limit=100, at=5))
        assert sim.evicted() == ["liar-w-0", "liar-w-1"]
        assert (sim.running("liar", at=299), sim.started("large")) == (2, 330)

    @pytest.mark.parametrize(
        ("declared", "borrows"), [({"limit": 100}, 0), ({"activeDeadlineSeconds": 100}, 1)]
    )
    def test_a_protected_pod_borrows_only_under_a_deadline(self, declared, borrows):
        sim = self.around(half("kube-system/short", 90, at=5, **declared))
        assert sim.running("kube-system/short", at=5) == borrows


def test_smallest_first_lets_short_jobs_pass_until_a_long_one_holds():
    text = config("enqueue, allocate", "gang smallest-first predicates")
    long = job("long", gpus=8, run_for=1000, at=1, limit=1000)
    long["metadata"]["annotations"] |= {"sla-waiting-time": "250s"}
    short = [job(f"s{n}", gpus=8, run_for=100, limit=100, at=n) for n in range(6)]
    assert run(node("n1", gpus=8), short, long, text=text).started("long") == 300


def behind_a_notebook(*more, hours=1):
    """A job that needs the whole node, behind a pod with no time limit."""
    text = config("enqueue, allocate", *TIERS, allocate={"holdPatience": f"{hours}h"})
    notebook, large = job("notebook", gpus=1, run_for="20h"), job("large", gpus=8, priority=9, at=1)
    return run(node("n1", gpus=8), notebook, large, *more, text=text, until="3d")


def test_a_hold_lapses_when_no_awaited_pod_ends_and_returns_when_one_does():
    sim = behind_a_notebook(half("early", 60, at=2), half("late", 60, at=20 * 3600))
    assert 3600 <= sim.started("early") < 3610
    assert sim.started("large") == 20 * 3600
    assert sim.running("late") == 0


def test_a_job_waits_twice_as_long_after_a_lapse():
    second = job("second", gpus=1, run_for="30h", at=2)
    sim = behind_a_notebook(second, half("small", 60, at=20 * 3600 + 1))
    assert 22 * 3600 <= sim.started("small") < 22 * 3600 + 10
    assert sim.started("large") == sim.finished("second")


def test_a_hold_behind_pods_with_time_limits_does_not_lapse():
    text = config("enqueue, allocate", *TIERS, allocate={"holdPatience": "1h"})
    jobs = [half("first", "9h", limit="9h"), job("large", gpus=8, run_for=1, priority=9, at=1)]
    sim = run(node("n1", gpus=8), jobs, half("small", 60, at=2), text=text)
    assert sim.started("small") == 9 * 3600 + 1


@pytest.mark.parametrize(("term", "evicted"), [(True, ["liar-w-0"]), (False, [])])
def test_a_loan_keeps_its_term_through_a_restart_unless_it_was_stored_without_one(term, evicted):
    jobs = [half("first", 100, limit=100), job("large", gpus=8, priority=9, at=1)]
    sim = run(node("n1", gpus=8), jobs, half("liar", 999, limit=50, at=2), until=10)
    marks = {"lahar.dev/time-limit": "2000s"} | ({} if term else {"lahar.dev/loan-term": None})
    sim.patch(Pod, "liar-w-0", {"metadata": {"annotations": marks}}).restart_scheduler()
    assert sim.run(500).evicted() == evicted
