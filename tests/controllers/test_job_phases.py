"""A Job without policies: its objects, its phases and its size."""

import pytest

from lahar.api.batch import Job
from lahar.api.meta import timestamp
from lahar.api.pod import Pod
from lahar.api.scheduling import PodGroup
from lahar.api.storage import PersistentVolumeClaim
from tests.builders import GPU, cluster, job, manifest, node, pod, queue, task
from tests.controllers.support import (
    Tap,
    attempts,
    finish,
    phase,
    restart,
    running,
    status,
    tap,
    warnings,
)


def test_pods_are_named_marked_and_owned_as_in_volcano():
    marks = {"volcano.sh/preemptable": "false"}
    sim = running(job("a", pods=2, priority=5, annotations=marks, pod_labels={"team": "x"}))

    uid, made = sim.get(Job, "a").metadata.uid, sim.get(Pod, "a-w-1")
    shared = {
        "volcano.sh/job-name": "a",
        "volcano.sh/task-spec": "w",
        "volcano.sh/task-index": "1",
        "volcano.sh/queue-name": "default",
    }
    assert made.metadata.labels == shared | {"team": "x", "volcano.sh/job-namespace": "default"}
    assert made.metadata.annotations == shared | marks | {
        "scheduling.k8s.io/group-name": f"a-{uid}",
        "volcano.sh/job-version": "0",
        "volcano.sh/job-retry-count": "0",
        "volcano.sh/template-uid": "a-w",
    }
    assert made.metadata.controller.uid == uid
    assert (made.spec.scheduler_name, made.spec.priority_class_name) == ("volcano", "priority-5")
    assert sim.get(PodGroup, f"a-{uid}").metadata.annotations == marks


def test_no_pod_is_created_until_the_group_is_admitted():
    sim = cluster(queue("default", capability={"cpu": "1"}), job("a", cpu=2)).run(10)
    assert (len(sim.all(PodGroup)), sim.all(Pod), phase(sim)) == (1, [], "Pending")


def test_min_resources_are_in_quota_form_and_take_a_lone_limit_as_the_request():
    (group,) = running(job("a", pods=2, cpu="500m", gpus=1)).all(PodGroup)
    assert group.spec.min_resources == {
        **dict.fromkeys(("cpu", "requests.cpu", "limits.cpu"), "1"),
        **dict.fromkeys((GPU, f"requests.{GPU}", "pods", "count/pods"), "2"),
    }


@pytest.mark.parametrize(
    ("minimum", "cpu"),
    [
        pytest.param(1, 10, id="below the tasks' minimums, the highest priority goes first"),
        pytest.param(2, 11, id="each task's minimum comes first"),
        pytest.param(4, 22, id="further replicas follow by priority"),
    ],
)
def test_min_resources_choose_the_pods_of_the_gang(minimum, cpu):
    small = task("small", 3, minimum=1, cpu=1)
    big = task("big", 2, minimum=1, cpu=10, priorityClassName="priority-9")
    (group,) = running(job("a", small, big, minimum=minimum)).all(PodGroup)
    assert group.spec.min_resources["cpu"] == str(cpu)


def test_a_completed_job_keeps_its_counts_and_history_and_loses_its_group():
    sim = running(job("a", pods=2, run_for=90)).run(5)
    assert status(sim).task_status_count["w"].phase == {"Running": 2}

    sim.run(100).delete(Pod, "a-w-0")
    restart(sim).run()

    result = status(sim)
    assert [each.status for each in result.conditions] == ["Pending", "Running", "Completed"]
    assert (result.running, result.succeeded, result.running_duration) == (0, 2, "1m30s")
    assert result.task_status_count["w"].phase == {"Succeeded": 2}
    assert (sim.all(PodGroup), sim.names(Pod)) == ([], ["a-w-1"])
    assert sim.controllers.stats().completed_jobs == {("default/a", "default"): 1}
    assert sim.delete(Job, "a").run().controllers.stats().completed_jobs == {}


@pytest.mark.parametrize(
    ("minimums", "spec", "outcome"),
    [
        pytest.param((2, 1), {}, "Failed", id="fewer successes than minAvailable"),
        pytest.param((2, 0), {}, "Completed", id="a task that is not needed may fail"),
        pytest.param((1, 1), {}, "Failed", id="a task under its own minimum"),
        pytest.param((2, 1), {"minAvailable": 2}, "Completed", id="a low minAvailable overrides"),
        pytest.param((2, 0), {"minSuccess": 3}, "Failed", id="fewer successes than minSuccess"),
    ],
)
def test_the_outcome_when_all_pods_have_finished(minimums, spec, outcome):
    good = task("good", 2, minimum=minimums[0], run_for=10)
    bad = task("bad", 1, minimum=minimums[1], run_for=10, exit_code=1)
    sim = running(job("a", good, bad, spec=spec)).run()
    assert (phase(sim), sim.attempts("a")) == (outcome, 3)


def test_a_lost_pod_is_recreated_and_a_failed_one_is_left():
    sim = running(job("a", pods=3, minimum=1))
    finish(sim.delete(Pod, "a-w-0"), "a-w-1", 1).run(100)
    assert attempts(sim, "a-w-0", "a-w-1", "a-w-2") == [2, 1, 1]


@pytest.mark.parametrize("crash", [False, True], ids=["while watching", "while down"])
def test_a_pod_that_succeeded_is_not_run_again_when_its_node_goes(crash):
    sim = running(job("a", task("quick", run_for=10), task("slow", run_for=100))).run(20)
    sim.delete(Pod, "a-quick-0").delete(Pod, "a-slow-0")
    if crash:
        restart(sim)
    sim.run()
    # The slow pod needs its gang again, of which the quick one is no longer a visible part.
    assert attempts(sim, "a-quick-0", "a-slow-0") == [1, 2]
    assert (phase(sim), status(sim).succeeded) == ("Completed", 2)


def test_a_pod_that_exits_cleanly_because_it_is_evicted_has_not_succeeded():
    sim = running(job("a"))
    finish(sim.delete(Pod, "a-w-0"), "a-w-0").run(100)
    assert (phase(sim), sim.attempts("a")) == ("Running", 2)


def test_a_success_counts_though_it_is_first_seen_with_the_pods_deletion():
    sim = running(job("a")).run(10)
    ended = {"terminated": {"exitCode": 0, "finishedAt": timestamp(sim.unix_now - 1)}}
    result = {"phase": "Succeeded", "containerStatuses": [{"name": "main", "state": ended}]}
    sim.delete(Pod, "a-w-0").patch(Pod, "a-w-0", {"status": result}).run()
    assert (phase(sim), sim.attempts("a")) == ("Completed", 1)


def test_a_pod_whose_name_is_taken_waits_with_an_event():
    sim = running(pod("a-w-0", delete_at=200), job("a", at=1)).run(190)
    assert "already exists" in warnings(sim, "a", "FailedCreate")[0]
    assert sim.run().running("a") == 1


def test_the_group_follows_a_change_of_size():
    sim = running(job("a", pods=2, minimum=2, cpu=1))
    sim.start(job("a", pods=4, minimum=3, cpu=1))
    (group,) = sim.all(PodGroup)
    assert (group.spec.min_member, group.spec.min_task_member) == (3, {"w": 3})
    assert (group.spec.min_resources["cpu"], sim.running("a")) == ("3", 4)


def test_an_index_that_was_scaled_away_runs_anew_when_it_comes_back():
    sim = running(job("a", pods=2, minimum=1))
    finish(sim, "a-w-1").run(5)
    sim.start(job("a", pods=1, minimum=1)).start(job("a", pods=2, minimum=1))
    assert attempts(sim, "a-w-0", "a-w-1") == [1, 2]


def test_a_task_that_waits_is_left_out_of_the_gang():
    late = node("late", labels={"role": "server"}, at=60)
    server = task("server", cpu=1, nodeSelector={"role": "server"})
    sim = running(late, job("a", task("client", 2, cpu=2, depends_on=["server"]), server))
    (group,) = sim.all(PodGroup)
    assert (group.spec.min_member, group.spec.min_task_member) == (1, {"server": 1})
    assert group.spec.min_resources["cpu"] == "1"

    sim.run(100)
    assert (sim.started("a-client-0"), sim.running("a"), phase(sim)) == (60, 3, "Running")


@pytest.mark.parametrize(("iteration", "start"), [("any", 0), ("all", 60)])
def test_a_task_waits_for_any_or_all_of_the_others(iteration, start):
    needs = {"dependsOn": {"name": ["x", "y"], "iteration": iteration}}
    tasks = task("x"), task("y", nodeSelector={"late": "1"}), task("z", spec=needs)
    sim = running(node("late", labels={"late": "1"}, at=60), job("a", *tasks, minimum=1))
    assert sim.run(100).started("a-z-0") == start


def test_a_job_fails_when_what_a_task_waits_for_has_failed():
    first = task("first", run_for=0, exit_code=1)
    sim = cluster(node("n1"), job("a", first, task("second", depends_on=["first"]))).run()
    assert (phase(sim), sim.names(Pod)) == ("Failed", ["a-first-0"])


def test_partitions_become_subgroups():
    topology = {"mode": "soft", "highestTierAllowed": 1}
    partitions = {"totalPartitions": 2, "partitionSize": 2, "minPartitions": 1}
    spec = {"partitionPolicy": partitions | {"networkTopology": topology}}
    sim = running(job("a", task("w", 4, spec=spec)))

    (group,) = sim.all(PodGroup)
    assert sim.manifest(PodGroup, group.key)["spec"]["subGroupPolicy"] == [
        {
            "name": "w",
            "labelSelector": {"matchLabels": {"volcano.sh/task-spec": "w"}},
            "matchLabelKeys": ["volcano.sh/partition-id"],
            "subGroupSize": 2,
            "minSubGroups": 1,
            "networkTopology": topology,
        }
    ]
    ids = [each.metadata.labels["volcano.sh/partition-id"] for each in sim.all(Pod)]
    assert (group.spec.min_member, ids) == (2, ["0", "0", "1", "1"])


def test_a_finished_job_is_deleted_after_its_ttl_even_across_a_restart():
    sim = running(job("a", run_for=10, spec={"ttlSecondsAfterFinished": 50})).run(30)
    assert restart(sim).run(59).names(Job) == ["a"]
    assert (sim.run(60).names(Job), sim.names(Pod)) == ([], [])


def test_a_claim_is_made_once_named_in_the_spec_and_mounted():
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    sim = running(job("a", spec={"volumes": [{"mountPath": "/data", "volumeClaim": claim}]}))
    restart(sim).run(5)

    (name,) = sim.names(PersistentVolumeClaim)
    assert sim.get(Job, "a").spec.volumes[0].volume_claim_name == name
    assert status(sim).controlled_resources == {f"volume-pvc-{name}": name}
    spec = sim.manifest(Pod, "a-w-0")["spec"]
    (volume,), (mount,) = spec["volumes"], spec["containers"][0]["volumeMounts"]
    assert volume["persistentVolumeClaim"] == {"claimName": name}
    assert mount == {"name": volume["name"], "mountPath": "/data"}


def test_a_job_waits_outside_its_queue_for_a_claim_that_it_names():
    sim = running(job("a", spec={"volumes": [{"mountPath": "/data", "volumeClaimName": "data"}]}))
    assert sim.all(PodGroup) == []
    assert "PersistentVolumeClaim data" in warnings(sim, "a", "PVCError")[0]

    sim.start(manifest("v1", "PersistentVolumeClaim", "data", spec={"volumeName": "disk"}))
    assert sim.names(Pod) == ["a-w-0"]


@pytest.mark.parametrize("pods", [1, 300])
def test_a_job_costs_two_writes_a_pod_and_four_more(pods):
    sim = cluster(node("n1", pods=300), link=Tap).run(1)
    tap(sim).writes.clear()
    sim.submit(job("a", pods=pods, run_for=60)).run()
    assert (phase(sim), len(tap(sim).writes)) == ("Completed", 2 * pods + 4)
