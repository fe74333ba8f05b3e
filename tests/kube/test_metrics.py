"""What a simulated cluster exports under Volcano's names."""

from lahar.web.metrics import controller_metrics, exposition, scheduler_metrics
from tests.builders import cluster, job, manifest, node
from tests.scheduler.test_cards import card, user, vgpu_config, vgpu_node


def lines(sim):
    parts = [scheduler_metrics(sim.scheduler.stats()), controller_metrics(sim.controllers.stats())]
    return [line.replace("volcano_", "") for line in exposition(parts).decode().splitlines()]


def test_each_card_shows_what_its_pods_hold():
    pods = user("a", number=1, memory=3000, cores=10), user("b", number=1, memory=5000, cores=30)
    idle = vgpu_node("n2", card("GPU-1", memory=1000))
    sim = cluster(vgpu_node("n1", card("GPU-0")), idle, *pods, config=vgpu_config()).run(10)

    where = 'NodeName="n1",devID="GPU-0"'
    assert {
        f"vgpu_device_shared_number{{{where}}} 2.0",
        f"vgpu_device_allocated_memory{{{where}}} 8000.0",
        f"vgpu_device_allocated_cores{{{where}}} 40.0",
        f"vgpu_device_memory_limit{{{where}}} 16000.0",
        f'vgpu_device_memory_allocation_for_a_certain_pod{{{where},podName="a"}} 3000.0',
        f'vgpu_device_core_allocation_for_a_certain_pod{{{where},podName="b"}} 30.0',
        'vgpu_device_shared_number{NodeName="n2",devID="GPU-1"} 0.0',
    } <= set(lines(sim))


def test_endings_are_counters_with_no_suffix_and_a_job_has_its_times():
    flows = "flow.volcano.sh/v1alpha1"
    sim = cluster(
        manifest(flows, "JobTemplate", "step", spec=job("x", cpu=1, run_for=5)["spec"]),
        manifest(flows, "JobFlow", "flow", spec={"flows": [{"name": "step"}]}),
        job("long", cpu=1),
        node("n1", at=20),
    ).run(60)

    shown = lines(sim)
    assert "# TYPE jobflow_succeed_phase_count counter" in shown
    assert 'jobflow_succeed_phase_count{jobflow_namespace="default"} 1.0' in shown
    start, last = (
        next(float(each.split()[1]) for each in shown if f'_{name}{{job_name="long' in each)
        for name in ("start_time", "last_time")
    )
    assert round(last - start) == 20
