"""Starting, configuring and watching `lahar run`."""

import re
import socket
import textwrap

from lahar.api.core import ConfigMap
from lahar.api.scheduling import HyperNode
from tests.builders import config, gang, job, manifest, nodes, pod
from tests.chart import NAMESPACE
from tests.install.test_rights import DISCOVERY
from tests.live import eventually

RBAC = "rbac.authorization.k8s.io"
WITH_GANGS = config("allocate", "gang predicates")
WITHOUT_GANGS = config("allocate", "predicates")


def failure(cluster, *flags, **options):
    lahar = cluster.run_lahar(*flags, wait=False, **options)
    assert lahar.process.wait(60) == 1
    return lahar.output()


def config_map(component, data):
    metadata = {"name": f"volcano-{component}-configmap", "namespace": NAMESPACE}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def test_a_missing_crd_is_named(cluster):
    cluster.remove_crd("podgroups.scheduling.volcano.sh")

    assert "lacks the CRDs podgroups.scheduling.volcano.sh." in failure(cluster)


def test_a_cluster_without_an_optional_crd_is_scheduled(cluster):
    cluster.remove_crd("hypernodes.topology.volcano.sh")
    cluster.create(nodes(1), gang("g", 1, cpu=1))

    lahar = cluster.run_lahar()

    cluster.wait_until_bound("g")
    assert "does not serve hypernodes.topology.volcano.sh" in lahar.output()


def test_missing_rights_are_named(cluster):
    rule = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch", "patch"]}
    cluster.create(
        manifest("v1", "ServiceAccount", "reader"),
        manifest(f"{RBAC}/v1", "ClusterRole", "reader", rules=[rule]),
        manifest(
            f"{RBAC}/v1",
            "ClusterRoleBinding",
            "reader",
            roleRef={"apiGroup": RBAC, "kind": "ClusterRole", "name": "reader"},
            subjects=[{"kind": "ServiceAccount", "namespace": "default", "name": "reader"}],
        ),
    )

    output = failure(cluster, kubeconfig=cluster.kubeconfig_for("default", "reader"), elect=True)

    assert "create pods/binding" in output
    assert "create, update leases.coordination.k8s.io in volcano-system" in output
    assert "watch" not in output


def test_a_port_that_is_taken_is_named(cluster):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"

        assert f"cannot listen on {address}" in failure(cluster, f"--listen-address={address}")


def test_a_bad_configuration_stops_a_start(cluster):
    cluster.configure(config("allocate", "gang no-such-plugin"))

    output = failure(cluster)

    assert "volcano-system/volcano-scheduler-configmap" in output
    assert "no-such-plugin" in output


def test_a_bad_configmap_is_reported_and_the_last_good_one_stays(cluster):
    cluster.create(nodes(1, cpu=1))
    cluster.configure(WITH_GANGS)
    lahar = cluster.run_lahar()

    cluster.configure(config("enqueue, allocate", "gang no-such-plugin"))

    [event] = eventually(lambda: cluster.events("volcano-scheduler-configmap"))
    assert "no-such-plugin" in event["message"]
    assert lahar.metric("lahar_configuration_accepted", component="scheduler") == 0
    cluster.create(gang("g", 2, cpu=1))
    eventually(lambda: cluster.events("g"))
    assert cluster.placements() == {}

    cluster.configure(WITHOUT_GANGS)

    cluster.wait_until_bound("g")
    assert lahar.metric("lahar_configuration_accepted", component="scheduler") == 1


def test_the_configuration_may_be_under_the_key_that_huaweis_clusters_use(cluster):
    settings = config_map("scheduler", {"default-scheduler.conf": WITHOUT_GANGS})
    cluster.create(settings, nodes(1, cpu=1), gang("g", 2, cpu=1))

    cluster.run_lahar()

    cluster.wait_until_bound("g", 1)


def test_a_bad_controller_configuration_only_turns_discovery_off(cluster):
    name, key = "volcano-controller-configmap", "volcano-controller.conf"
    wrapped = "|" + textwrap.indent(DISCOVERY, "  ")  # as Volcano's chart writes its override
    settings = config_map("controller", {key: wrapped})
    cluster.create(settings, nodes(1, labels={"rack": "r3"}), job("j", cpu=1))

    lahar = cluster.run_lahar()

    cluster.wait_until_bound("j")
    message = eventually(lambda: cluster.events(name))[0]["message"]
    assert re.search("one string.*discovery is off", message)
    assert lahar.metric("lahar_configuration_accepted", component="controller") == 0

    cluster.patch(ConfigMap, name, {"data": {key: DISCOVERY}}, NAMESPACE)

    eventually(lambda: cluster.get(HyperNode, "hypernode-fabric-tier1-r3"))
    assert lahar.metric("lahar_configuration_accepted", component="controller") == 1


def test_volcanos_command_line_works_and_a_mounted_file_is_reloaded(cluster, tmp_path):
    for name, text in (("old", WITH_GANGS), ("new", WITHOUT_GANGS)):
        (tmp_path / name).write_text(text, encoding="utf-16", newline="\r\n")
        (tmp_path / f"{name}.link").symlink_to(name)
    cluster.create(nodes(1), nodes(1, "ours", cpu=2, labels={"pool": "a"}))
    lahar = cluster.run_lahar(
        *("--logtostderr", f"--scheduler-conf={tmp_path / 'old.link'}", "--enable-healthz=true"),
        *("--kube-api-qps=2000", "--schedule-period=1s", "--node-worker-threads", "20", "-v=3"),
        *("--scheduler-name=other", "--node-selector=pool:a", "2>&1"),
    )
    cluster.create(gang("g", 3, cpu=1, schedulerName="other"), pod("theirs", cpu=1))
    eventually(lambda: cluster.events("g"))
    assert cluster.placements() == {}

    (tmp_path / "new.link").replace(tmp_path / "old.link")

    cluster.wait_until_bound("g", 2)
    assert list(cluster.placements().values()) == ["ours1", "ours1"]
    assert "--schedule-period has no effect" in lahar.output()


def test_metrics_have_volcanos_names_and_forget_deleted_jobs(cluster):
    cluster.create(nodes(1))
    lahar = cluster.run_lahar()
    cluster.create(gang("g", 2, cpu=1))
    cluster.wait_until_bound("g", 2)

    assert lahar.fetch("/healthz") == "ok"
    assert lahar.metric("volcano_queue_allocated_milli_cpu", queue_name="default") == 2000
    for counter in ("total_preemption_attempts", "job_completed_phase_count"):
        assert f"# TYPE volcano_{counter} counter\n" in lahar.fetch("/metrics")
    assert "\nvolcano_total_preemption_attempts 0.0\n" in lahar.fetch("/metrics")
    assert lahar.metric("volcano_e2e_scheduling_latency_milliseconds_count") > 0
    assert lahar.metric("volcano_e2e_job_scheduling_latency_milliseconds_count") == 1
    assert lahar.metric("volcano_action_scheduling_latency_milliseconds_sum", action="allocate") > 0
    assert (
        lahar.metric("volcano_plugin_scheduling_latency_milliseconds_sum", plugin="proportion") > 0
    )
    assert lahar.metric("volcano_e2e_job_scheduling_duration", job_name="g") is not None
    eventually(lambda: lahar.metric("volcano_queue_pod_group_running_count", queue_name="default"))

    cluster.kubectl("delete", "podgroups,pods", "--all", "--force", "--wait=false")

    eventually(lambda: '"g"' not in lahar.fetch("/metrics"))
