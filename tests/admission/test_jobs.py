"""A Job's defaults, and what is denied when it is created or changed."""

import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lahar.admission.review import Settings, admit
from lahar.api.batch import Job
from lahar.api.errors import InputError
from tests.admission.manifests import container, job, queue, queues, task

QUEUES = queues(
    queue("new"),
    queue("closing", status={"state": "Closing"}),
    queue("dept", status={"state": "Open"}),
    queue("team", parent="dept", status={"state": "Open"}),
)
RESTART = {"action": "RestartJob"}
PARTITIONS = {"totalPartitions": 3, "partitionSize": 2}
CLAIM = {"mountPath": "/data", "volumeClaim": {"accessModes": ["ReadWriteOnce"]}}


def admitted(manifest, old=None):
    return admit(Job, manifest, old, QUEUES)


def pod(**spec):
    return job(task(pod=spec))


def node_affinity(**requirement):
    terms = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "gpu", **requirement}]}]}
    return pod(affinity={"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}})


def test_defaults_fill_in_what_was_left_out_and_leave_the_input_alone():
    given = job(
        task(name="", replicas=3, pod={"hostNetwork": True}),
        task(name="", replicas=6, partitionPolicy=PARTITIONS | {"minPartitions": 2}),
        task(name="spare", minAvailable=0, maxRetry=9),
        plugins={"mpi": ["--master=spare"], "ssh": ["--ssh-port=23"]},
    )
    before = copy.deepcopy(given)
    spec = admitted(given)["spec"]
    assert given == before
    assert [(each["name"], each["minAvailable"], each["maxRetry"]) for each in spec["tasks"]] == [
        ("default0", 3, 3),
        ("default1", 4, 3),
        ("spare", 0, 9),
    ]
    assert [spec[key] for key in ("schedulerName", "queue", "minAvailable", "maxRetry")] == [
        *("volcano", "default", 7, 3)
    ]
    assert spec["plugins"] == {"mpi": ["--master=spare"], "ssh": ["--ssh-port=23"], "svc": []}
    assert spec["tasks"][0]["template"]["spec"]["dnsPolicy"] == "ClusterFirstWithHostNet"


def test_the_default_scheduler_is_the_one_lahar_runs_as():
    assert admit(Job, job(), None, {}, Settings("lahar"))["spec"]["schedulerName"] == "lahar"


@pytest.mark.parametrize(
    "manifest",
    [
        pytest.param(job(queue="new"), id="a queue that is about to open"),
        pytest.param(job(queue="team"), id="a leaf queue"),
        pytest.param(job(task(replicas=0)), id="scaled to nothing"),
        pytest.param(job(task(replicas=100_000)), id="as many replicas as the limit"),
        pytest.param(job(task(replicas=11), name="j" * 59), id="long pod names without svc"),
        pytest.param(job(volumes=[CLAIM]), id="a claim to be made"),
        pytest.param(job(policies=[RESTART | {"event": "*"}, RESTART | {"exitCode": 3}]), id="*"),
        pytest.param(job(annotations={"lahar.dev/of-next-year": "x"}), id="a newer annotation"),
        pytest.param(
            job(queue="closing", volumes=[CLAIM | {"volumeClaimName": "train-pvc-abc"}])
            | {"status": {"state": {"phase": "Running"}}},
            id="a running Job read from a cluster",
        ),
    ],
)
def test_admitted_and_the_same_when_admitted_again(manifest):
    once = admitted(manifest)
    assert admitted(once) == admitted(manifest, once) == once


DENIED = {
    "spec.tasks: a Job needs at least one task": job(tasks=[]),
    "spec.tasks: duplicate task name 'default1'": job(task(name="default1"), task(name="")),
    "spec.tasks: 100,001 replicas are above the limit of 100,000": job(task(replicas=100_001)),
    "spec.tasks: there are 2,001": job(*[task(name=f"t{i}") for i in range(2001)]),
    "spec.tasks[0].name: 'Worker' must be lower-case": job(task(name="Worker")),
    "spec.tasks[0].replicas: -1 is below 0": job(task(replicas=-1)),
    "spec.tasks[0].replicas: Expected `int`, got `str`": job(task(replicas="2")),
    "spec.tasks[0].minAvailable: 3 is more than its 2": job(task(minAvailable=3)),
    "spec.minAvailable: 3 is more than the 2 replicas": job(minAvailable=3),
    "spec.minSuccess: 0 is below 1": job(minSuccess=0),
    "has 64 characters": job(name="j" * 64),
    "would have 64 characters": job(task(replicas=11), name="j" * 59, plugins={"svc": []}),
    "the svc plugin's Service: 'a.b'": job(name="a.b", plugins={"tensorflow": []}),
    "spec.plugins: 'horovod' is not one of": job(plugins={"horovod": []}),
    "spec.plugins.mpi": job(plugins={"mpi": []}),
    "spec.runningEstimate: '10 min' is not a duration": job(runningEstimate="10 min"),
    "time-limit]: '5' is not a duration": job(annotations={"lahar.dev/time-limit": "5"}),
    "did you mean lahar.dev/time-limit?": job(annotations={"lahar.dev/timeLimit": "5m"}),
    "spec.queue: queue 'gone' does not exist": job(queue="gone"),
    "spec.queue: queue 'closing' is Closing": job(queue="closing"),
    "spec.queue: queue 'dept' has children (team)": job(queue="dept"),
    "spec.queue: the root queue takes no jobs": job(queue="root"),
    "'w' depends on 'ps', which is not a task": job(task(dependsOn={"name": ["ps"]})),
    "dependsOn forms a cycle: a -> b -> a": job(
        task(name="a", dependsOn={"name": ["b"]}), task(name="b", dependsOn={"name": ["a"]})
    ),
    "policies[0]: set either": job(policies=[RESTART]),
    "policies[1]: set either": job(
        policies=[RESTART | {"exitCode": 1}, RESTART | {"exitCode": 2, "event": "PodFailed"}]
    ),
    "policies[0].exitCode: 0 is not a failure": job(policies=[RESTART | {"exitCode": 0}]),
    "duplicate exitCode '3'": job(policies=[RESTART | {"exitCode": 3}] * 2),
    "'*' cannot be combined": job(policies=[RESTART | {"events": ["*", "PodFailed"]}]),
    "event: 'OutOfSync' is not one of": job(task(policies=[RESTART | {"event": "OutOfSync"}])),
    "action: 'Retry' is not one of": job(policies=[{"event": "PodFailed", "action": "Retry"}]),
    "policies[0].timeout: 'soon'": job(policies=[RESTART | {"event": "*", "timeout": "soon"}]),
    "volumes[0].mountPath: is missing": job(volumes=[{"volumeClaimName": "data"}]),
    "volumes[0]: set exactly one": job(volumes=[CLAIM | {"volumeClaimName": "data"}]),
    "volumes[1]: set exactly one": job(volumes=[CLAIM, {"mountPath": "/other"}]),
    "duplicate mountPath '/data'": job(volumes=[CLAIM, CLAIM]),
    "replicas: must be totalPartitions times partitionSize, 6": job(
        task(partitionPolicy=PARTITIONS)
    ),
    "minAvailable: must be minPartitions times partitionSize, 4": job(
        task(replicas=6, minAvailable=3, partitionPolicy=PARTITIONS | {"minPartitions": 2})
    ),
    "spec.networkTopology: set highestTierAllowed or": job(
        networkTopology={"highestTierAllowed": 1, "highestTierName": "rack"}
    ),
    "whole number of CPUs": job(task(container(cpu="1500m"), topologyPolicy="restricted")),
    "template.spec.containers: a pod needs": pod(containers=[]),
    "containers[0].image": pod(containers=[{"name": "main"}]),
    "duplicate container name 'main'": pod(initContainers=[container()]),
    "requests: memory: '4GB' is not a quantity": job(task(container(memory="4GB"))),
    "cpu: 2 must not exceed the limit, 1": job(task(container(cpu=2, limits={"cpu": 1}))),
    "nvidia.com/gpu: 1 must equal the limit, 2": job(
        task(container(limits={"nvidia.com/gpu": 2}, **{"nvidia.com/gpu": 1}))
    ),
    "template.spec.nodeSelector[...]: Expected `str`": pod(nodeSelector={"gpu": True}),
    "nodeSelector[zone]: 'a b'": pod(nodeSelector={"zone": "a b"}),
    "restartPolicy: 'never' is not one of": pod(restartPolicy="never"),
    "tolerations[0].operator": pod(tolerations=[{"value": "x"}]),
    "nodeAffinity: operator In on gpu needs values": node_affinity(operator="In"),
    "maxSkew: 0 is below 1": pod(topologySpreadConstraints=[{"maxSkew": 0, "topologyKey": "zone"}]),
}


@pytest.mark.parametrize("message", DENIED)
def test_denied_with_the_field_and_the_cause(message):
    with pytest.raises(InputError) as denial:
        admitted(DENIED[message])
    assert message in str(denial.value)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        pytest.param(
            job(), job(task(replicas=5), priorityClassName="high"), id="scale and priority"
        ),
        pytest.param(
            job(volumes=[CLAIM]),
            job(volumes=[CLAIM | {"volumeClaimName": "train-pvc-abc"}]),
            id="the controller names a claim",
        ),
        pytest.param(
            job(task(container(cpu=1) | {"ports": [{"containerPort": 80}]}), runningEstimate="90s"),
            job(
                task(
                    container(cpu="1000m") | {"ports": [{"containerPort": 80, "protocol": "TCP"}]},
                    pod={"securityContext": {}},
                ),
                runningEstimate="1m30s",
            ),
            id="a Go client respells it",
        ),
    ],
)
def test_an_update_is_admitted(old, new):
    for stored in (old, admitted(old)):
        assert admitted(new, stored)["spec"]["minAvailable"] == new["spec"]["tasks"][0]["replicas"]


def test_a_job_that_bypassed_the_rules_can_still_be_relabelled():
    broken = job(minAvailable=9, queue="gone", annotations={"lahar.dev/time-limit": "?"})
    relabelled = broken | {"metadata": broken["metadata"] | {"labels": {"a": "b"}}}
    assert admitted(relabelled, broken) == relabelled


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (job(queue="closing"), "spec.queue: queue 'closing' is Closing"),
        (job(queue="dept"), "spec.queue: queue 'dept' has children"),
        (job(task(), task(name="more")), "spec.tasks: cannot be changed"),
        (job(task(container(cpu="2"))), "containers[0].resources.requests.cpu: cannot be changed"),
        (job(task(pod={"nodeSelector": {"a": "b"}})), "nodeSelector.a: cannot be changed"),
        (job(plugins={"env": []}), "spec.plugins: cannot be changed"),
        (job(task(replicas=1), minAvailable=2), "spec.minAvailable: 2 is more than"),
        (job(task(replicas=10**6)), "above the limit"),
    ],
)
def test_an_update_is_denied(new, message):
    with pytest.raises(InputError) as denial:
        admitted(new, admitted(job()))
    assert message in str(denial.value)


def test_the_queue_can_be_changed_only_while_the_job_waits():
    waiting = admitted(job())
    assert admitted(job(queue="new"), waiting)["spec"]["queue"] == "new"
    with pytest.raises(InputError, match="cannot be changed, except while the job waits"):
        admitted(job(queue="new"), waiting | {"status": {"state": {"phase": "Running"}}})


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.data(), st.sampled_from([None, True, -1, 2**70, 0.5, "", "x\n", [], [[]], {}, {"a": {}}]))
def test_any_value_in_any_field_gives_a_verdict_and_never_a_crash(data, junk):
    valid = job(
        task(name="master", replicas=6, partitionPolicy=PARTITIONS, pod={"hostNetwork": True}),
        task(dependsOn={"name": ["master"]}, policies=[RESTART | {"event": "*", "timeout": "1m"}]),
        plugins={"mpi": ["--port=23"]},
        volumes=[CLAIM],
        annotations={"lahar.dev/time-limit": "1h"},
    )
    spoilt = copy.deepcopy(valid)
    holder, key = data.draw(st.sampled_from(list(places(spoilt))))
    holder[key] = junk
    for old in (None, admitted(valid)):
        try:
            assert admitted(spoilt, old)["spec"]["schedulerName"] == "volcano"
        except InputError as error:
            assert ": " in str(error)  # noqa: PT017 (either verdict will do)
