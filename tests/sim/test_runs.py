"""The course of a run: order, its end, dumps of a cluster, and the report."""

import copy

import pytest

from lahar.api.writes import Patch
from lahar.sim.apiserver.link import Link, LivelockError
from tests.builders import (
    GPU,
    NEVER,
    config,
    gang,
    job,
    manifest,
    node,
    nodes,
    pod,
    queue,
    simulate,
    workload,
)


def test_what_is_referred_to_may_come_later_in_the_file():
    sim = simulate(job("j", queue="leaf"), queue("leaf", parent="org"), queue("org"), node("n1"))
    assert sim.started("j") == 0


@pytest.mark.parametrize("make", [job, pod])
def test_file_order_breaks_ties_in_age(make):
    sim = simulate(node("n1", gpus=1), [make(name, gpus=1, run_for=10) for name in "zam"])
    assert [sim.started(name) for name in "zam"] == [0, 10, 20]


def test_under_another_name_jobs_default_to_it_and_volcano_is_foreign():
    sim = simulate(node("n1"), job("j"), pod("p"), scheduler_names=["lahar"])
    assert (sim.running("j"), sim.reason("p")) == (1, "its schedulername is volcano, not lahar.")


def settings(plugins, at):
    data = {"volcano-scheduler.conf": config("allocate", plugins)}
    return manifest("v1", "ConfigMap", "c", at=at, data=data)


def test_a_later_configuration_takes_effect_at_its_time():
    tainted = node("n1", taints=["a:NoSchedule"])
    objects = tainted, job("j", cpu=1), settings("predicates", 0), settings("gang", 50)
    assert simulate(objects).started("j") == 50
    assert simulate(objects, config=config()).started("j") == NEVER


def test_a_field_that_a_later_configuration_leaves_without_effect_is_named():
    def warnings(first, last):
        team = queue("team", deserved={"cpu": "1"})
        sim = simulate(node("n1"), team, settings(first, 0), settings(last, 50))
        return "\n".join(sim.report.warnings)

    lost = "under the last configuration, spec.deserved: has no effect"
    assert lost in warnings("capacity", "proportion")
    assert "has no effect" not in warnings("proportion", "capacity")


def test_a_run_with_no_set_end_stops_at_the_last_change():
    sim = simulate(node("n1"), pod("endless"), pod("slow", run_for="30d"), pod("large", gpus=1))
    assert (sim.report.summary.end, sim.report.warnings) == (30 * 86400, [])


def test_a_run_with_no_set_end_gives_recurring_work_a_day():
    spec = {"schedule": "0 */6 * * *", "jobTemplate": {"spec": job("j", run_for=60)["spec"]}}
    cron = manifest("batch.volcano.sh/v1alpha1", "CronJob", "c", spec=spec)
    sim = simulate(node("n1"), cron, pod("p", run_for=1, exit_code=1, restartPolicy="OnFailure"))
    assert [run.start / 3600 for run in sim.runs()] == [0, 6, 12, 18, 24]
    assert "--until" in sim.report.warnings[0]


def test_deciders_that_never_settle_are_an_error():
    class Restless(Link):
        def step(self, now):
            self.deliver(now)
            for entry in self._store.entries()[:1]:
                version = entry.obj.metadata.resource_version
                write = Patch(entry.obj.ref, {"metadata": {"labels": {"seen": version}}})
                self._server.write(write)
            return [write]

    with pytest.raises(LivelockError, match=r"stuck at 0s.*Patch Queue root"):
        simulate(node("n1"), link=Restless)


def dump(sim, without):
    """What `kubectl get -o json` would print."""
    items = [entry.manifest for entry in sim.simulation.store.entries()]
    items = copy.deepcopy([item for item in reversed(items) if item["kind"] != without])
    for item in items:
        item["metadata"].get("annotations", {}).pop("lahar.dev/submit-at", None)
    return {"apiVersion": "v1", "kind": "List", "items": items}


@pytest.mark.parametrize("without", [None, "ReplicaSet"])
def test_a_dump_carries_on_where_the_cluster_was(without):
    live = simulate(
        nodes(2, gpus=8),
        job("running", pods=2, gpus=8, run_for=1000),
        workload("Deployment", "web", cpu=1, spec={"replicas": 2}),
        workload("Job", "batch", cpu=1, run_for=500, spec={"completions": 2}),
        job("done", cpu=1, run_for=10),
        job("older", pods=2, gpus=8, run_for=100, at=100),
        job("newer", pods=2, gpus=8, run_for=100, at=300),
        until=300,
    )
    again = simulate(dump(live, without))

    def ahead(sim, shift):
        runs = [run for run in sim.runs() if run.end is None or run.end > shift]
        return sorted((run.job, run.start - shift, run.end and run.end - shift) for run in runs)

    assert ahead(again, 0) == ahead(live.run(), 300)
    assert (again.job("older").submitted, again.started("older")) == (-200, 700)
    assert (again.job("done").finished, again.report.summary.waits.waiting) == (-290, 0)


def test_there_is_a_row_for_each_job_group_and_lone_pod():
    sim = simulate(
        node("n1", gpus=16),
        queue("q"),
        job("team/j", pods=2, gpus=2, run_for=10, queue="q"),
        gang("g", 3, gpus=1, run_for=20),
        pod("p", run_for=30, queue="q"),
        pod("foreign", schedulerName="other"),
    )
    assert [(r.job, r.queue, r.phase, r.pods, r.gpus, r.finished) for r in sim.report.jobs] == [
        ("team/j", "q", "Completed", 2, 4, 10),
        ("default/g", "default", "Completed", 3, 3, 20),
        ("default/p", "q", "Completed", 1, 0, 30),
        ("default/foreign", "default", "Pending", 1, 0, None),
    ]


@pytest.mark.parametrize(
    ("waiting", "reason"),
    [
        (pod("x", schedulerName=""), "its schedulername is default-scheduler, not volcano"),
        (job("x", spec={"schedulerName": "other"}), "its schedulername is other"),
        (pod("x", group="lost"), "podgroup"),
        (pod("x", queue="lost"), "lost"),
        (pod("x", gpus=1), GPU),
        (job("x", priority="lost"), "priorityclass"),
        (job("x", spec={"volumes": [{"mountPath": "/d", "volumeClaimName": "lost"}]}), "lost"),
        (workload("StatefulSet", "x", priorityClassName="lost"), "no priorityclass 'lost'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_wait_has_its_reason(waiting, reason):
    sim = simulate(node("n1"), waiting, job("fine"), until=60)
    assert reason in sim.reason("x")
    assert sim.job("fine").reason is None


def test_the_summary_of_a_run_worked_out_by_hand():
    sim = simulate(
        node("n1", gpus=8),
        node("n2", gpus=8, at="1h"),
        queue("q"),
        job("small", gpus=4, run_for="2h"),
        job("large", pods=2, gpus=8, run_for="1h", queue="q"),
        job("never", gpus=9),
        until="4h",
        config=config("enqueue, allocate", "gang", "predicates"),
    )
    summary = sim.report.summary
    assert summary.gpu_hours == 4 * 2 + 16 * 1
    assert summary.utilisation[GPU] == round(24 / (8 * 4 + 8 * 3), 4)
    assert (summary.waits.started, summary.waits.waiting, summary.waits.mean) == (2, 1, 3600)
    assert (summary.waits_by_size["small"].p99, summary.waits_by_size["large"].p99) == (0, 7200)
    assert summary.waits_by_queue["q"].mean == 7200


def test_utilisation_while_waiting_leaves_out_the_quiet_time():
    jobs = [job(name, gpus=6, run_for=100) for name in "ab"]
    summary = simulate(node("n1", gpus=8), jobs, until=400).report.summary
    assert (summary.utilisation[GPU], summary.utilisation_while_waiting[GPU]) == (0.375, 0.75)


def test_evicted_work_is_counted_as_lost():
    sim = simulate(
        node("n1", gpus=8),
        pod("low", gpus=8, priority=1, terminationGracePeriodSeconds=0),
        pod("high", gpus=8, priority=9, at="30m"),
        config=config("enqueue, allocate, preempt", "priority", "predicates"),
    )
    assert (sim.report.summary.evictions, sim.report.summary.gpu_hours_lost) == (1, 4)
