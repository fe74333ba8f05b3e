"""The simulator's idea of Kubernetes, checked against a real kube-apiserver and kubectl."""

import msgspec

from lahar.api.documents import parse_documents
from lahar.api.kinds import decode
from lahar.api.pod import Pod
from lahar.sim.inputs.files import Inputs
from lahar.sim.simulation import initial_state
from tests.builders import Cluster, inputs_of, job, manifest, node, pod, priority_class, workload

SANDBOXED = {"key": "sandbox", "operator": "Exists", "effect": "NoSchedule"}


def test_pods_get_the_same_defaults(cluster):
    sizes = {"requests": {"cpu": "1"}, "limits": {"cpu": "2", "memory": "1Gi"}}
    scheduling = {"nodeSelector": {"runtime": "kata"}, "tolerations": [SANDBOXED]}
    runtime = {
        "handler": "kata",
        "overhead": {"podFixed": {"cpu": "250m"}},
        "scheduling": scheduling,
    }
    objects = [
        priority_class("polite", 50, preemptionPolicy="Never"),
        manifest("node.k8s.io/v1", "RuntimeClass", "kata", **runtime),
        pod("bare", schedulerName="", restartPolicy=""),
        pod("limited", container={"resources": sizes}, priority="polite"),
        pod("critical", priority="system-node-critical"),
        pod("on-host", hostNetwork=True, container={"ports": [{"containerPort": 80}]}),
        pod("sandboxed", runtimeClassName="kata", nodeSelector={"zone": "a"}),
    ]
    cluster.kubectl("create", "-f", "-", stdin=objects)

    def essence(each):
        # Outages are tolerated by default, and the token's volume is no one's concern here.
        tolerations = [t for t in each.spec.tolerations if t.effect != "NoExecute"]
        return msgspec.structs.replace(each.spec, tolerations=tuple(tolerations), volumes=())

    printed = cluster.kubectl("get", "pods", "-o", "json").stdout
    real = [decode(item) for item in msgspec.json.decode(printed)["items"]]
    simulated = [obj for obj in initial_state(inputs_of(objects)).objects if isinstance(obj, Pod)]
    assert {p.key: essence(p) for p in simulated} == {p.key: essence(p) for p in real}


def test_scalars_are_read_as_kubectl_reads_them(cluster):
    scalars = "no y Off nO 010 0o17 0x1F 0b11 08 1_000 +5 1e3 2.0 .5 1. 1:30 2026-01-01 = 500m _1"
    text = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: c}\nvalues:\n"
    text += "".join(f"- {scalar}\n" for scalar in scalars.split())
    arguments = "create -f - --dry-run=client --validate=false -o json"
    printed = cluster.kubectl(*arguments.split(), stdin=text).stdout
    [(_, document)] = parse_documents(text)
    assert repr(document["values"]) == repr(msgspec.json.decode(printed)["values"])


def test_what_kubectl_prints_is_simulated_without_complaint(cluster):
    web = workload("Deployment", "web", cpu=1, spec={"replicas": 2})
    work = [web, workload("Job", "once", run_for=5), job("train", pods=2, gpus=4, run_for=60)]
    cluster.kubectl("create", "-f", "-", stdin=[node("n1", gpus=8), pod("old", node="n1"), *work])
    kinds = "nodes,pods,deployments,jobs.batch,jobs.batch.volcano.sh,priorityclasses,namespaces"
    inputs = Inputs()
    inputs.add_text(cluster.kubectl("get", kinds, "-o", "yaml").stdout, "dump")

    sim = Cluster(inputs).run()

    assert sim.report.warnings == []
    assert sorted(row.phase for row in sim.report.jobs) == ["Completed"] * 2 + ["Running"] * 2
    assert -60 < sim.job("train").submitted <= sim.started("train") == 0
