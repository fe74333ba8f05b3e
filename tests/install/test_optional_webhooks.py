"""Resource groups, the queue allocation gate, namespaces' queues and skipped plugins, as the chart
turns them on."""

import json

import yaml

from lahar.api.batch import Job
from lahar.api.pod import Pod
from lahar.api.queue_gate import QUEUE_GATE
from lahar.api.scheduling import PodGroup
from tests.builders import amounts, config, job, manifest, node, pod, pod_group, queue
from tests.chart import NAMESPACE, rendered
from tests.cli.terminal import Terminal
from tests.install.release import Release
from tests.live import eventually

TOLERATION = {"key": "pool", "operator": "Exists"}
AFFINITY = {"podAntiAffinity": {}}
GROUPS = [
    {
        "resourceGroup": "management",
        "object": {"key": "namespace", "value": ["kube-public"]},
        "schedulerName": "default-scheduler",
        "tolerations": [TOLERATION],
        "affinity": json.dumps(AFFINITY),
    },
    {"object": {"key": "annotation", "value": ["team: a"]}, "labels": {"pool": "a"}},
    {"resourceGroup": "gpu", "schedulerName": "volcano", "labels": {"pool": "gpu"}},
]


def admission_conf(text):
    name = f"{NAMESPACE}/volcano-admission-configmap"
    return manifest("v1", "ConfigMap", name, data={"volcano-admission.conf": text})


def as_created(cluster, made):
    answer = cluster.kubectl(
        "create", "--dry-run=server", "-ojson", "-f-", stdin=[made], check=False
    )
    return json.loads(answer.stdout or "{}").get("spec", {})


def test_pods_have_no_webhook_by_default():
    hooks = [hook for each in rendered() for hook in each.get("webhooks", ())]
    assert hooks
    assert not [hook for hook in hooks if "pods" in hook["rules"][0]["resources"]]


def test_resource_groups_steer_pods_and_follow_their_configuration(cluster):
    cluster.create(admission_conf(yaml.safe_dump({"resourceGroups": GROUPS})))
    lahar = Release(cluster, "webhook.resourceGroups=true").start_replica()
    marks = {"volcano.sh/resource-group": "gpu"}
    gpu = pod("p", annotations=marks, schedulerName="other", nodeSelector={"pool": "x", "os": "l"})
    eventually(lambda: as_created(cluster, gpu).get("schedulerName") == "volcano")
    assert as_created(cluster, gpu)["nodeSelector"] == {"pool": "gpu", "os": "l"}
    first = as_created(cluster, pod("kube-public/p", annotations=marks))
    assert (first["schedulerName"], first["affinity"]) == ("default-scheduler", AFFINITY)
    assert TOLERATION in first["tolerations"]
    assert as_created(cluster, pod("p", annotations={"team": "a"}))["nodeSelector"] == {"pool": "a"}
    plain = as_created(cluster, pod("p", annotations={QUEUE_GATE: "true"}))
    assert not plain.keys() & {"nodeSelector", "schedulingGates"}

    cluster.call(cluster.client.apply(admission_conf("resourceGroups: [{lables: {}}]")))
    eventually(lambda: lahar.metric("lahar_configuration_accepted", component="admission") == 0)
    assert "lables" in lahar.output()
    assert as_created(cluster, gpu)["schedulerName"] == "volcano"
    cluster.call(cluster.client.apply(admission_conf("#resourceGroups:")))
    eventually(lambda: as_created(cluster, gpu)["schedulerName"] == "other")


def test_the_gate_namespaces_queues_and_a_vendors_plugin(cluster):
    cluster.configure(config("enqueue, allocate", "gang cce-gpu", "predicates proportion npu"))
    values = (
        "webhook.queueAllocationGate",
        "webhook.namespaceQueues",
        "scheduler.skipUnknownPlugins",
    )
    cluster.create(node("n1", cpu=8), queue("team", capability=amounts(cpu=2)), queue("other"))
    release = Release(cluster, "createConfigMaps=false", *(f"{each}=true" for each in values))
    lahar = release.start_replica()
    assert lahar.metric("lahar_plugin_skipped") == 2
    assert "skipping the unknown plugin 'npu'" in lahar.output()
    (event,) = eventually(lambda: cluster.events("volcano-scheduler-configmap"))
    assert "cce-gpu, npu" in event["message"]

    gated = pod("ns/gated", cpu=1, annotations={QUEUE_GATE: "true"})
    marks = {"scheduling.volcano.sh/queue-name": "team"}
    cluster.create(manifest("v1", "Namespace", "ns", annotations=marks))
    eventually(lambda: as_created(cluster, gated).get("schedulingGates"))
    assert as_created(cluster, pod_group("ns/g"))["queue"] == "team"
    assert as_created(cluster, job("ns/j", queue="other"))["queue"] == "other"
    assert as_created(cluster, job("j"))["queue"] == "default"
    for _ in range(2):
        cluster.kubectl("apply", "-f-", stdin=[job("ns/first", cpu=2, queue="default")])
    cluster.wait_until_bound("first")
    cluster.create(gated)

    def condition():
        return cluster.get(Pod, "gated", "ns")["status"]["conditions"][0]["reason"]

    eventually(lambda: condition() == "Queued")
    assert cluster.get(Pod, "gated", "ns")["spec"]["schedulingGates"]
    assert {each["spec"]["queue"] for each in cluster.list(PodGroup)} == {"team"}
    assert "quota" in Terminal(cluster.kubeconfig)("explain -n ns gated")
    cluster.delete(Job, "first", "ns")
    cluster.delete(Pod, "first-w-0", "ns", gracePeriodSeconds=0)
    assert cluster.wait_until_bound("gated") == {"gated": "n1"}
