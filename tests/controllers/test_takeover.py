"""Jobs as Volcano leaves them, and Jobs that no webhook has seen."""

import pytest

from lahar.api.batch import Job
from lahar.api.core import ConfigMap, Secret, Service
from lahar.api.pod import Pod
from lahar.api.scheduling import PodGroup
from lahar.api.writes import Create, Delete, Failure, Refusal
from tests.builders import job, manifest, pod, pod_group, task
from tests.controllers.support import phase, policy, running, smuggle, status, tap, warnings

OWNER = {
    "apiVersion": "batch.volcano.sh/v1alpha1",
    "kind": "Job",
    "name": "a",
    "uid": "u1",
    "controller": True,
    "blockOwnerDeletion": True,
}


def owned(obj):
    return obj | {"metadata": obj["metadata"] | {"ownerReferences": [OWNER]}}


def left_by_volcano(*, group="a-u1", state="Running", version=2, marks=None):
    """A Job of two pods that has been restarted once."""
    stored = {
        "state": {"phase": state},
        "version": 2,
        "retryCount": 1,
        "running": 2,
        "minAvailable": 2,
        "controlledResources": {"plugin-svc": "svc", "plugin-ssh": "ssh"},
    }
    made = job(
        "a",
        pods=2,
        policies=[policy("PodEvicted", "RestartJob")],
        spec={"plugins": {"svc": [], "ssh": []}},
        status=stored,
    )
    made["metadata"]["uid"] = "u1"
    annotations = {"volcano.sh/job-version": str(version), "volcano.sh/job-retry-count": "1"}
    pods = [
        pod(f"a-w-{index}", node="n1", group=group, task="w", status={"phase": "Running"})
        for index in range(2)
    ]
    for each in pods:
        each["metadata"]["annotations"] |= annotations | (marks or {})
    others = [
        pod_group(group, 2, minTaskMember={"w": 2}, status={"phase": "Running"}),
        manifest("v1", "Secret", "a-ssh", data={"id_rsa": "a2V5"}),
        manifest("v1", "ConfigMap", "a-svc"),
        manifest("v1", "Service", "a"),
    ]
    return [made, *map(owned, pods + others)]


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({}, id="running"),
        pytest.param({"group": "a"}, id="with a group named as the job"),
        pytest.param({"version": 1}, id="with pods that a restart overlooked"),
        pytest.param({"state": "Restarting"}, id="at the end of a partial restart"),
    ],
)
def test_a_job_is_adopted_with_nothing_created_or_deleted(options):
    sim = running()
    tap(sim).writes.clear()
    smuggle(sim, *left_by_volcano(**options)).run(100)

    assert not [write for write in tap(sim).writes if isinstance(write, Create | Delete)]
    assert (phase(sim), status(sim).retry_count, sim.running("a")) == ("Running", 1, 2)
    assert sim.manifest(Secret, "a-ssh")["data"] == {"id_rsa": "a2V5"}


@pytest.mark.parametrize(
    ("marks", "retries"),
    [
        pytest.param({}, 2, id="its policies go on working"),
        pytest.param({"volcano.sh/controller-out-of-sync": "true"}, 1, id="but not on a clean-up"),
    ],
)
def test_an_adopted_job_loses_a_pod(marks, retries):
    sim = smuggle(running(), *left_by_volcano(marks=marks)).run(10).delete(Pod, "a-w-0").run(200)
    assert (status(sim).retry_count, sim.running("a")) == (retries, 2)


def test_a_stop_that_volcano_began_is_finished():
    sim = smuggle(running(), *left_by_volcano(state="Terminating")).run(100)
    assert phase(sim) == "Terminated"
    assert not any(sim.all(kind) for kind in (Pod, PodGroup, Secret, ConfigMap, Service))


def test_the_webhooks_defaults_apply_without_it():
    tasks = [task("", 2, hostNetwork=True)]
    sim = smuggle(running(), job("a", *tasks, spec={"plugins": {"pytorch": []}})).run(10)
    assert (sim.names(Pod), sim.names(Service)) == (["a-default0-0", "a-default0-1"], ["a"])
    assert sim.manifest(Pod, "a-default0-0")["spec"]["dnsPolicy"] == "ClusterFirstWithHostNet"
    assert (sim.all(PodGroup)[0].spec.min_member, phase(sim)) == (2, "Running")


def broken(*tasks, **spec):
    return job("a", *tasks, spec=spec)


@pytest.mark.parametrize(
    ("bad", "says"),
    [
        (broken(tasks=[]), "at least one task"),
        (broken(task("w"), task("w")), "same name"),
        (broken(task("w", 2**31 - 1)), "limit of 100000"),
        (broken(task("w", -1)), "must not be negative"),
        (broken(task("w", minimum=2)), "spec.tasks[0]: minAvailable"),
        (broken(minAvailable=2), "spec.minAvailable"),
        (broken(task("w", cpu="lots")), "'lots' is not a quantity"),
        (broken(task("w", spec={"template": {}})), "at least one container"),
        (broken(task("w", containers="main")), "spec.tasks[0]: template"),
        (broken(task("w", spec={"partitionPolicy": {}})), "partitionSize"),
        (broken(task("w", depends_on=["x"])), "'x', which is not a task"),
        (broken(task("w", depends_on=["x"]), task("x", depends_on=["w"])), "cycle"),
        (broken(policies=[policy("*", "AbortJob", timeout="soon")]), "'soon' is not a duration"),
        (broken(volumes=[{"mountPath": "/data"}]), "spec.volumes[0]"),
        (broken(plugins={"horovod": []}), "'horovod' is not one of"),
        (broken(plugins={"ray": []}), "head task 'head' does not exist"),
        (broken(task("w", container={"env": "A=1"}), plugins={"env": []}), "containers[0].env"),
        (broken(task("worker", 9000), plugins={"tensorflow": []}), "128 KiB"),
    ],
)
def test_a_malformed_job_gets_an_event_and_harms_no_other(bad, says):
    sim = smuggle(running(), bad).start(job("b"))
    (message,) = warnings(sim, "a", "InvalidJob")
    assert says in message
    assert (sim.names(Pod), len(sim.all(PodGroup)), phase(sim)) == (["b-w-0"], 1, "Pending")


def test_a_running_job_keeps_its_pods_through_a_bad_edit():
    sim = running(job("a", pods=2)).patch(Job, "a", {"spec": {"tasks": [task("w", -1)]}}).run(100)
    assert (sim.running("a"), phase(sim)) == (2, "Running")


def deny_pods(write):
    denied = isinstance(write, Create) and write.target.kind is Pod
    return denied and Refusal(Failure.DENIED, "exceeded quota")


def test_denied_pods_are_retried_one_at_a_time_until_they_get_through():
    sim = running()
    tap(sim).refuse = deny_pods
    sim.submit(job("a", pods=50)).run(100)
    assert len(list(filter(deny_pods, tap(sim).writes))) < 60
    assert warnings(sim, "a", "FailedCreate") == ["Cannot create Pod a-w-0: exceeded quota"]

    tap(sim).refuse = lambda write: None
    assert sim.run(200).running("a") == 50


def test_a_job_whose_pods_are_denied_for_good_gives_up_its_place():
    sim = running()
    tap(sim).refuse = deny_pods
    sim.submit(job("a")).run()
    assert (phase(sim), sim.all(PodGroup)) == ("Terminated", [])
    assert "exceeded quota" in status(sim).state.message


def test_a_running_job_is_not_stopped_for_a_pod_that_is_denied():
    sim = running(job("a", minimum=1))
    tap(sim).refuse = deny_pods
    sim.submit(job("a", pods=2, minimum=1)).run("1h")
    assert (phase(sim), sim.running("a")) == ("Running", 1)
