"""What holds may keep idle, who holds first, and work that never ends."""

from pathlib import Path

import pytest

from lahar.api.errors import InputError
from tests.builders import NEVER, amounts, config, job, node, nodes, pod, queue, simulate, workload

TIERS = ("priority gang conformance", "predicates capacity")
PACKING = ["predicates", {"name": "binpack", "arguments": {"binpack.resources": "nvidia.com/gpu"}}]


def holding(*tiers, **arguments):
    return config("enqueue, allocate", *tiers or TIERS, allocate=arguments)


def on(name):
    return {"nodeSelector": {"kubernetes.io/hostname": name}}


def pools(count, **large):
    """Each node is half full, and has a large job and a later small one that want only it."""
    work = []
    for n in range(1, count + 1):
        work += [
            job(f"first{n}", gpus=4, run_for=100, **on(f"n{n}")),
            job(f"large{n}", gpus=8, priority=9, run_for=10, at=1, **on(f"n{n}"), **large),
            job(f"small{n}", gpus=4, run_for=500, at=2, **on(f"n{n}")),
        ]
    return nodes(count, gpus=8), work


def held(sim, count):
    return [n for n in range(1, count + 1) if sim.started(f"small{n}") > 2]


@pytest.mark.parametrize(("most", "holders"), [("100%", 10), ("30%", 3), ("0%", 1), (None, 8)])
def test_holds_in_all_pools_together_stay_within_a_part_of_the_cluster(most, holders):
    sim = simulate(pools(10), config=holding(maxHeld=most), until=50)
    assert held(sim, 10) == list(range(1, holders + 1))


def test_by_default_they_may_take_a_quarter_of_a_large_cluster():
    assert len(held(simulate(pools(40), config=holding(), until=50), 40)) == 10


def test_the_job_that_is_longest_overdue_holds_beyond_that():
    sim = simulate(
        pools(10, annotations={"sla-waiting-time": "1s"}), config=holding(maxHeld="30%"), until=50
    )
    assert held(sim, 10) == [1, 2, 3, 4]


def test_urgent_jobs_elsewhere_do_not_starve_a_job_of_its_hold():
    urgent = [
        job(f"u{n}", gpus=8, priority=9, run_for=50, at=30 * n, **on("n1")) for n in range(40)
    ]
    small = [job(f"s{n}", gpus=1, run_for=50, at=20 * n, **on("n2")) for n in range(50)]
    large = job("large", gpus=8, at=1, annotations={"sla-waiting-time": "100s"}, **on("n2"))
    text = holding(maxHeld="0%", predictRunTimes=False)
    assert simulate(nodes(2, gpus=8), urgent, small, large, config=text).started("large") == 150


@pytest.mark.parametrize("value", [0.5, "50", "101%", "-1%", "half", ["5%"]])
def test_a_bound_that_is_no_percentage_is_refused(value):
    with pytest.raises(InputError, match="maxHeld"):
        simulate(node("n1"), config=holding(maxHeld=value))


def test_guarantees_do_not_make_a_hold_keep_its_size_twice():
    """The pods that it waits for are another queue's, and free room beside the guarantee too."""
    queues = queue("a"), queue("idle", guarantee=amounts(gpus=4), deserved=amounts(gpus=4))
    work = [
        job("first", gpus=8, run_for=100, limit=100, queue="a", **on("n1")),
        job("second", gpus=2, **on("n2")),
        job("large", gpus=8, priority=9, at=1, **on("n1")),
        job("small", gpus=2, at=2, **on("n2")),
    ]
    sim = simulate(nodes(2, gpus=8), queues, work, config=holding())
    assert (sim.started("small"), sim.started("large")) == (2, 100)


def test_the_summary_has_the_gpu_hours_that_holds_kept_from_waiting_jobs():
    first, large = job("first", gpus=5, run_for="3h"), job("large", gpus=8, priority=9, at=1)
    small = job("small", gpus=1, at="1h")

    def idle(*work, **options):
        return simulate(
            node("n1", gpus=8), work, **options
        ).report.summary.gpu_hours_idle_under_holds

    assert idle(first, large, small) == 3 * 2
    assert idle(first, large, small, until="2h") == 3
    wide = job("wide", gpus=8, cpu=64, priority=9, at=1)
    assert idle(first, wide, job("cpus", cpu=1, at="1h")) == 0
    assert idle(first, large) == idle(first, large, small, config=holding(holds=False)) == 0


class TestInOrder:
    def run(self, *work, **arguments):
        tiers = "priority gang smallest-first", "predicates"
        return simulate(node("n1", gpus=8), work, config=holding(*tiers, **arguments))

    @pytest.mark.parametrize(("in_order", "start"), [(True, 100), (False, 5002)])
    def test_a_job_holds_at_once_against_those_after_it(self, in_order, start):
        work = [
            job("first", gpus=4, run_for=100, limit=100),
            job("wide", gpus=8, run_for=10, limit=10, at=1),
            job("long", gpus=4, run_for=5000, limit=5000, at=2),
        ]
        assert self.run(work, holdInOrder=in_order).started("wide") == start

    def test_a_job_whose_waiting_time_is_up_holds_before_them(self):
        stream = [job(f"s{n}", gpus=5, run_for=50, limit=50, at=25 * n) for n in range(40)]
        marks = {"sla-waiting-time": "120s"}
        large = job("large", gpus=8, run_for=10, limit=9000, at=1, annotations=marks)
        assert self.run(stream, large, holdInOrder=True).started("large") == 150


class TestWorkThatNeverEnds:
    def around(self, *later, **arguments):
        work = job("first", gpus=4, run_for=100), job("gang", pods=2, gpus=8, run_for=50, at=1)
        return simulate(nodes(2, gpus=8), work, later, config=holding(**arguments), until=1000)

    @pytest.mark.parametrize("arguments", [{}, {"holdInOrder": True}])
    @pytest.mark.parametrize("kind", ["Pod", "Deployment", "StatefulSet"])
    def test_it_waits_for_an_older_job_that_needs_the_room(self, kind, arguments):
        if kind == "Pod":
            endless = pod("notebook", gpus=1, restartPolicy="Always", at=2)
        else:
            endless = workload(kind, "notebook", gpus=1, at=2)
        sim = self.around(endless, **arguments)
        assert (sim.started("gang"), sim.runs()[-1].start) == (100, 150)

    @pytest.mark.parametrize(
        ("arguments", "marks"),
        [({"maxHolds": 1}, {}), ({"maxHeld": "0%"}, {}), ({}, {"sla-waiting-time": "99h"})],
    )
    def test_it_waits_for_an_older_job_that_has_no_hold(self, arguments, marks):
        work = [
            *(job(f"first{n}", gpus=4, run_for=100 * n, **on(f"n{n}")) for n in (1, 2)),
            job("holder", gpus=8, run_for=50, at=1),
            job("gang", pods=2, gpus=8, run_for=50, at=2, annotations=marks),
            pod("notebook", gpus=1, restartPolicy="Always", at=3),
        ]
        sim = simulate(nodes(2, gpus=8), work, config=holding(**arguments))
        assert (sim.started("gang"), sim.started("notebook")) == (200, 250)

    def test_it_goes_elsewhere_for_such_a_job_or_starts_once_that_is_deleted(self):
        def run(*more):
            work = [
                job("first", gpus=4, run_for=100, **on("n1")),
                job("gang", gpus=8, at=1, delete_at=50, **on("n1")),
                pod("notebook", gpus=1, restartPolicy="Always", at=3),
            ]
            text = holding("gang", PACKING, maxHolds=0)
            return simulate(node("n1", gpus=8), more, work, config=text)

        assert run().started("notebook") == 50
        sim = run(node("n2", gpus=8))
        assert (sim.started("notebook"), sim.node("notebook")) == (3, "n2")

    def test_it_takes_room_that_the_older_job_does_not_need(self):
        assert self.around(pod("web", cpu=1, restartPolicy="Always", at=2)).started("web") == 2

    def test_work_that_ends_still_passes(self):
        assert self.around(pod("batch", gpus=1, run_for=500, at=2)).started("batch") == 2

    def test_with_a_higher_priority_it_goes_first(self):
        sim = self.around(pod("notebook", gpus=1, restartPolicy="Always", priority=9, at=2))
        assert (sim.started("notebook"), sim.started("gang")) == (2, NEVER)

    def test_it_is_packed_with_its_like_although_another_node_is_fuller(self):
        batch = [
            job(f"b{n}", gpus=2 * n, run_for=100 * n, at=100 * n, **on(f"n{n}")) for n in (2, 3)
        ]
        endless = [pod(f"nb{n}", gpus=1, restartPolicy="Always", at=110 * n) for n in (0, 2, 3)]
        sim = simulate(nodes(3, gpus=8), batch, endless, config=holding("gang", PACKING))
        assert {sim.node(f"nb{n}") for n in (0, 2, 3)} == {"n1"}

    def test_a_node_whose_endless_pod_has_gone_attracts_no_other(self):
        endless = {"gpus": 1, "restartPolicy": "Always"}
        work = pod("old", delete_at=10, **endless), job("b", gpus=2, at=1, **on("n2"))
        sim = simulate(
            nodes(2, gpus=8), work, pod("new", at=99, **endless), config=holding("gang", PACKING)
        )
        assert (sim.node("old"), sim.node("new")) == ("n1", "n2")


def test_the_recommended_configuration_puts_small_jobs_first_and_starves_no_large_one():
    text = (Path(__file__).parents[2] / "examples" / "policies" / "low-wait.conf").read_text()
    stream = [job(f"s{n}", gpus=3, run_for="3h", at=f"{n}h") for n in range(60)]
    large = job("large", gpus=8, run_for="9h", at=1)

    sim = simulate(node("n1", gpus=8), stream, large, config=text, write_status=False)

    assert sim.report.warnings == []
    assert sim.started("s1") == 3600
    assert 24 * 3600 < sim.started("large") <= 28 * 3600
