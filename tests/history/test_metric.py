"""`lahar_gpu_seconds_total`."""

from lahar.web.gpu_seconds import GpuSeconds, GpuTally
from tests.builders import cluster, config, job, node, queue


def values(counter, now):
    return {tuple(each.labels.values()): each.value for each in counter.metric(now).samples}


def test_a_scheduler_counts_what_its_pods_held_and_none_of_its_dry_runs():
    text = config("enqueue, allocate, gangpreempt", "priority gang", "predicates")
    sim = cluster(
        *(node("n", gpus=8, labels={"nvidia.com/gpu.product": "H100"}), queue("q")),
        job("a/low", gpus=8, priority=1, run_for=500, queue="q"),
        job("b/high", gpus=4, priority=9, run_for=100, at=70, queue="q"),
        job("c/cpu", cpu=1, run_for=9),
        config=text,
    )
    sim.scheduler.cluster.add_tally(tally := GpuTally(sim.scheduler.cluster))

    sim.run(400)

    assert values(tally.seconds, sim.unix_now) == {
        ("q", "a", "H100"): 8 * (100 + 200),
        ("q", "b", "H100"): 4 * 100,
    }


def test_late_news_never_makes_it_fall_and_an_idle_series_goes():
    counter, labels = GpuSeconds(), ("q", "n", "")
    counter.change(labels, 2, 0)
    assert values(counter, 10) == {labels: 20}
    counter.change(labels, -2, 9)
    assert values(counter, 11) == {labels: 20}
    counter.change(labels, 1, 5)
    counter.change(labels, -1, 8)
    assert values(counter, 12) == {labels: 21}
    assert values(counter, 2 * 86400) == {}
