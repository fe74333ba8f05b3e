"""`lahar check`."""

import json
import re
from pathlib import Path

import pytest
import yaml

from lahar.scheduler.framework.config import ACTIONS, DEFAULT_CONFIG, parse_config
from lahar.scheduler.framework.registry import NOT_SUPPORTED, plugin_names
from tests.admission.manifests import container, job, job_flow, manifest, queue, task
from tests.cli.terminal import Terminal
from tests.devices import device, resource_slice
from tests.live import VOLCANO, volcano_crds
from tests.shared_devices import geometries

GROUPS = "resourceGroups: [{object: {key: label}}]"
CONFIG = """
actions: enqueue, allocate, shuffel
tiers:
- plugins:
  - name: cce-gpu
  - {name: gang, enablePremptable: false}
- plugins:
  - name: extender
  - {name: binpack, arguments: {binpack.wieght: 2}}
"""


def findings(lahar, line, stdin=None):
    result = lahar.invoke(f"check -o json {line}", stdin=stdin)
    found = {each["message"]: each["objects"] for each in json.loads(result.stdout)["findings"]}
    assert result.exit_code == bool(found)
    return found


def config_map(text, namespace="default"):
    metadata = {"name": "volcano-scheduler-configmap", "namespace": namespace}
    data = {"volcano-scheduler.conf": text}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def deployment(**main):
    labels = {"app": "a"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container() | main]}}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    return manifest("apps/v1", "Deployment", "volcano", spec)


@pytest.mark.parametrize("text", [CONFIG, yaml.dump(config_map(CONFIG))], ids=["bare", "wrapped"])
def test_every_fault_of_a_configuration_is_listed_at_once(text):
    found = findings(Terminal(), "-", text)
    faults = ("'shuffel'", "'cce-gpu'", "'extender'", "'enablePremptable'", "'binpack.wieght'")
    assert [sum(fault in message for message in found) for fault in faults] == [1] * 5
    assert len(found) == 5


def test_what_is_supported_passes():
    assert Terminal()("check -", stdin=DEFAULT_CONFIG) == "Checked: 1. Findings: 0.\n"
    assert findings(Terminal(), "-", yaml.dump_all([job(queue="elsewhere"), queue("q")])) == {}


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (job(annotations={"volcano.sh/qos-level": "BE"}), "colocation"),
        (config_map("") | {"data": {"volcano-admission.conf": GROUPS}}, "[0]: object.key"),
        (config_map("actions: allocate\ntiers: [{plugins: [{name: usage}]}]"), "has no address"),
        (job(task(container(**{"huawei.com/npu-core": 1}))), "Ascend vNPU through MindCluster"),
        (job(plugins={"svc": ["--fast"]}), "--fast is not one of its flags"),
        (job(task(replicas=10**6)), "above the limit"),
        (resource_slice("n1", [device("a", bindingConditions=["ready"])]), "bindingConditions"),
        (job(tasks=3), "spec.tasks: Expected `array`"),
        (queue("q", extendClusters=[{"name": "far"}]), "forwarding to other clusters"),
        (job_flow() | {"spec": {"flows": [{"name": "a", "patch": {"jobSpec": {}}}]}}, "no effect"),
        (manifest("shard.volcano.sh/v1alpha1", "NodeShard", "s", {}), "does not read NodeShard"),
        (deployment(image="volcanosh/vc-agent:v1.13"), "no colocation agent"),
        (deployment(image="x/vc-scheduler", args=["--plugins-dir=/p", "-v=3"]), "--plugins-dir"),
        (config_map("tiers: 3\nactions: allocate"), "expected a list"),
        (config_map("[a"), "not valid YAML"),
        (geometries(text="vnpus: [3]"), "device-config.yaml: vnpus.configs[0]: Expected `object`"),
        (geometries(text="nvidia: {resourceCountName: a/b}"), "renaming volcano.sh/vgpu-number"),
    ],
)
def test_an_object_is_named_with_its_cause(given, cause):
    ((message, (place,)),) = findings(Terminal(), "-", yaml.dump(given)).items()
    assert cause in message
    assert place.startswith(f"standard input: {given['kind']} ")


@pytest.mark.parametrize("text", ["", "a: b", "just words"])
def test_a_file_with_nothing_to_check_does_not_pass(text):
    assert Terminal().error("check -", stdin=text)


@pytest.mark.skipif(not VOLCANO.exists(), reason="Volcano's examples are not beside the checkout")
def test_of_volcanos_examples_only_the_invalid_ones_are_found():
    places = [each for (each,) in findings(Terminal(), str(VOLCANO / "examples")).values()]
    assert ["invalid_jobs" in place for place in places] == [True] * 3


def test_a_live_cluster(bare_cluster):
    bare_cluster.use_crds(volcano_crds())
    lahar = Terminal(bare_cluster.kubeconfig)
    numa = task(topologyPolicy="restricted")
    no_cpus = {"policies": {"CPUManagerPolicy": "static", "TopologyManagerPolicy": "restricted"}}
    marked = {"name": "p", "annotations": {"volcano.sh/qos-level": "-1"}}
    pod = {"schedulerName": "volcano", "containers": [container()]}
    bare_cluster.create(
        config_map(DEFAULT_CONFIG.replace("binpack", "extender")),
        [job(numa, name="a"), job(numa, name="b"), job()],
        {"apiVersion": "v1", "kind": "Pod", "metadata": marked, "spec": pod},
        manifest("nodeinfo.volcano.sh/v1alpha1", "Numatopology", "n1", no_cpus),
    )
    assert sorted(findings(lahar, "-n default").values()) == [
        ["ConfigMap default/volcano-scheduler-configmap"],
        ["Job default/a", "Job default/b"],
        ["Numatopology n1"],
        ["Pod default/p"],
    ]
    assert "no scheduler configuration was found to check" in findings(lahar, "")


def test_the_migration_page_agrees_on_which_actions_and_plugins_are_there():
    page = (Path(__file__).parents[2] / "docs" / "migration.md").read_text()
    for row, config in (
        ("Actions", "actions: allocate, {}"),
        ("Scheduler plugins", "actions: allocate\ntiers: [plugins: [name: {}]]"),
    ):
        (supported,) = re.findall(rf"^\| {row} \|.*", page, re.MULTILINE)
        names = set(re.findall(r"`([a-z][a-z-]+)`", supported))
        assert names == (ACTIONS if row == "Actions" else set(plugin_names()))
        for name in names:
            parse_config(config.format(name))
    assert all(f"| The plugin `{name}`" in page for name in NOT_SUPPORTED)
