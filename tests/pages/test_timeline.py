"""Where the report draws runs, holds and waits."""

from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lahar.pages.report.labels import WIDTH, short_names
from lahar.pages.report.timeline import lay_out
from tests.builders import amounts, config, job, node, nodes, pod, queue
from tests.pages.asking import record

END = 10_000
PREEMPTING = config("enqueue, allocate, preempt", "priority", "predicates")


def spans(recording, kind):
    timeline = lay_out(recording, END)
    return sorted(
        (recording.report.jobs[box.job].job.removeprefix("default/"), box.start, box.end)
        for box in (*timeline.boxes, *timeline.waits)
        if box.kind == kind
    )


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(1, 5), st.integers(0, 30), st.integers(1, 20)), max_size=14))
def test_boxes_never_overlap_and_are_as_large_as_the_gpu_time(pods):
    both_names = node("n", gpus=8, resources={"volcano.sh/gpu-number": 8})
    work = [pod(f"p{i}", gpus=n, at=at, run_for=time) for i, (n, at, time) in enumerate(pods)]

    timeline = lay_out(recording := record(both_names, work), END)

    runs = [box for box in timeline.boxes if box.kind == "run"]
    for a, b in (*combinations(runs, 2), *combinations(timeline.waits, 2)):
        assert a.end <= b.start or b.end <= a.start or a.bottom <= b.top or b.bottom <= a.top
    full = lay_out(record(both_names, pod("all", gpus=8)), END).boxes[0]
    for index, row in enumerate(recording.report.jobs):
        gpus, _, time = pods[int(row.job.removeprefix("default/p"))]
        area = sum((b.end - b.start) * (b.bottom - b.top) for b in runs if b.job == index)
        assert area == pytest.approx(time * gpus / 8 * (full.bottom - full.top), rel=0.01)


def test_a_hold_is_drawn_on_its_nodes_from_when_it_keeps_a_job_out():
    recording = record(
        nodes(2, gpus=8),
        job("first", gpus=8, run_for=100),
        job("large", pods=2, gpus=8, priority=9, run_for=10, at=10),
        job("small", gpus=8, run_for=10, at=20),
    )

    assert spans(recording, "hold") == [("large", 20, 100)] * 2
    assert spans(recording, "wait") == [("large", 10, 100), ("small", 20, 110)]


def test_an_evicted_job_waits_again_and_its_room_is_kept_meanwhile():
    recording = record(
        nodes(1, gpus=8),
        job("low", gpus=8, run_for=100),
        job("urgent", gpus=8, priority=9, run_for=20, at=10),
        config=PREEMPTING,
    )

    assert spans(recording, "evicted") == [("low", 0, 40)]
    assert spans(recording, "eviction") == [("urgent", 10, 40)]
    assert spans(recording, "wait") == [("low", 40, 60), ("urgent", 10, 40)]


def test_a_job_that_takes_an_earlier_name_has_its_own_boxes():
    recording = record(
        nodes(1, gpus=8), job("a", gpus=8, delete_at=10), job("a", gpus=4, run_for=5, at=100)
    )

    timeline = lay_out(recording, END)

    assert [recording.report.jobs[box.job].gpus for box in timeline.boxes] == [8, 4]


def test_usage_is_recorded_against_the_share_of_the_moment():
    recording = record(
        nodes(2, gpus=8),
        queue("a", capability=amounts(gpus=16)),
        queue("b"),
        job("wide", pods=2, minimum=1, gpus=8, queue="a", run_for=100),
        job("late", gpus=8, queue="b", run_for=100, at=50),
    )

    def level(time):
        return [each.gpus for each in recording.usage["a"] if each.since <= time][-1]

    assert level(10) == (16, 16, None, 16)
    assert level(60) == (16, 8, None, 16)
    assert level(200).used == 0


@pytest.mark.parametrize(
    ("form", "label"),
    [
        ("ip-10-0-{}-17.us-west-2.compute.internal", "ip-10-0-3-17"),
        ("gke-research-prod-a3-highgpu-8g-1a2b3c4d-x{}kq", "…gpu-8g-1a2b3c4d-x3kq"[-WIDTH + 1 :]),
        ("aks-gpupool-31415926-vmss00000{}", "vmss000003"),
        ("10.128.0.{}.nodes.example.internal", "10.128.0.3"),
        ("gpu{}-rack-with-a-long-name-of-the-hall", "gpu3-rack"),
        ("a-long-name-of-the-hall-{}-and-of-its-kind-of-card", "…3…"),
    ],
)
def test_a_long_node_name_keeps_what_tells_it_apart(form, label):
    labels = short_names([form.format(number) for number in range(8)])

    assert label in labels[3]
    assert max(map(len, labels)) <= WIDTH


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.sets(st.lists(st.sampled_from(["a" * 15, "1", "2", ".", "-b"]), max_size=7).map("".join)))
def test_no_two_nodes_get_one_label(names):
    assert len(set(short_names(list(names)))) == len(names)
