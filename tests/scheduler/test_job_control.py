"""Jobs that are put on hold or on top, or moved to another queue."""

from lahar.api.batch import Job
from lahar.api.scheduling import PodGroup, Queue
from tests.builders import amounts, cluster, config, gang, job, node, queue, rules, simulate

HOLD, RELEASE = ({"metadata": {"annotations": {"lahar.dev/on-hold": v}}} for v in ("true", None))


def busy(*objects, **options):
    sim = cluster(node("n1", gpus=8), objects, **options)
    return sim.start(job("first", gpus=8, run_for=100))


def put_on_top(sim, *names):
    marks = rules(top=",".join(["v1", *(f"default/{name}" for name in names)]))
    return sim.patch(Queue, "root", {"metadata": {"annotations": marks}})


def test_a_job_on_hold_is_passed_and_gets_its_place_back():
    sim = busy()
    for name in ("old", "middle", "young"):
        sim.start(job(name, gpus=8, run_for=100))
    sim.patch(Job, "old", HOLD).run(150).restart_scheduler().run(160)
    assert "it is on hold" in sim.reason("old")
    sim.patch(Job, "old", RELEASE).run()
    assert [sim.started(name) for name in ("middle", "old", "young")] == [100, 200, 300]


def test_a_job_on_hold_gives_up_its_held_room_and_evicts_nobody():
    sim = cluster(node("n1", gpus=8)).start(job("half", gpus=4))
    sim.start(gang("big", 1, gpus=8, priority=9)).start(job("small", gpus=4))
    assert sim.running("small") == 0
    assert sim.patch(PodGroup, "big", HOLD).run_for(1).running("small") == 1
    conf = config("enqueue, allocate, gangpreempt")
    urgent = job("urgent", gpus=8, priority=9, annotations=rules(on_hold="true"), at=5)
    assert simulate(node("n1", gpus=8), job("low", gpus=8), urgent, config=conf).evicted() == []


def test_the_job_on_top_goes_before_higher_queues_and_priorities():
    sim = busy(queue("vip", priority=9))
    sim.start(job("vip", gpus=8, queue="vip", priority=9, run_for=100))
    sim.start(job("b", gpus=8, run_for=100), job("a", gpus=8, run_for=100))
    put_on_top(sim, "a", "b").run(50).restart_scheduler().run()
    assert [sim.started(name) for name in ("a", "b", "vip")] == [100, 200, 300]


def test_the_job_on_top_holds_room_against_a_queue_within_its_share():
    conf = config("enqueue, allocate", "priority gang", "predicates capacity")
    sim = cluster(node("n1", gpus=8), queue("owner", deserved=amounts(gpus=8)), config=conf)
    sim.start(job("half", gpus=4, run_for=100)).start(job("big", gpus=8, run_for=10))
    put_on_top(sim, "big").submit(job("small", gpus=4, queue="owner", priority=9)).run(200)
    assert (sim.started("big"), sim.started("small")) == (100, 110)


def test_a_waiting_job_moves_to_another_queue_with_its_age():
    sim = busy(queue("stuck", capability=amounts(gpus=1)))
    sim.start(job("old", gpus=8, queue="stuck", run_for=9)).start(job("young", gpus=8, run_for=9))
    sim.submit(job("old", gpus=8, queue="default", run_for=9)).run()
    assert (sim.started("old"), sim.started("young")) == (100, 109)
