"""MIG and Ascend vNPU on a real API server, with the chart's rights."""

import json
import subprocess
import sys
from pathlib import Path

import yaml

from lahar.api.pod import Pod
from tests.builders import job
from tests.live import eventually
from tests.shared_devices import card_node, cards, chip_node, geometries, npu, sharing, vgpu


def command(*arguments):
    lahar = Path(sys.executable).with_name("lahar")
    result = subprocess.run([lahar, *arguments], capture_output=True, text=True, timeout=120)
    assert result.stdout, result.stderr
    return result.stdout


def test_the_geometries_are_followed_and_devices_outlast_a_crash(cluster, tmp_path):
    def given(name, key="volcano.sh/vgpu-ids-new"):
        cluster.wait_until_bound(name)
        return cluster.get(Pod, f"{name}-w-0")["metadata"]["annotations"][key]

    def apply(manifest):
        cluster.call(cluster.client.apply(manifest))

    chips = "hami.io/Ascend310P-devices-allocated"
    cluster.configure(sharing(KnownGeometriesCMName="forbidden"))
    cluster.create(card_node("gpu", cards("A")), chip_node("npu", "B", "C"))
    first = cluster.run_lahar()
    first.wait_for_log("Cannot read ConfigMap kube-system/forbidden")
    cluster.create(job("a", resources=vgpu(5)), job("b", resources=npu(12000)))
    assert given("b", chips) == "B,Ascend310P,12288,0:;"

    cluster.configure(sharing())
    first.wait_for_log("There is no ConfigMap kube-system/volcano-vgpu-device-config")
    apply(geometries(text="nvidia: 3"))
    eventually(lambda: cluster.events("volcano-vgpu-device-config"))
    connection = f"--kubeconfig={cluster.kubeconfig}"
    assert "device-config.yaml: nvidia: Expected `object`" in command("check", connection)
    assert "is invalid: nvidia" in " ".join(command("explain", "a", connection).split())
    apply(geometries())
    assert given("a") == "A[mixed-1],NVIDIA,6000,0:"

    first.stop()
    cluster.create(job("c", resources=vgpu(5)), job("d", resources=npu(12000)))
    trial = cluster.run_lahar("--dry-run")
    trial.wait_for_log("Would bind 1 pod of default/c to gpu")
    assert trial.stop(10) == 0
    cluster.run_lahar()
    assert given("c") == "A[mixed-2],NVIDIA,6000,0:"
    assert given("d", chips) == "C,Ascend310P,12288,0:;"

    snapshot = tmp_path / "snapshot.yaml"
    more = [job("e", resources=vgpu(5)), job("f", resources=npu(5)), job("g", resources=npu())]
    snapshot.write_text(f"{command('snapshot', connection)}---\n{yaml.safe_dump_all(more)}")
    report = json.loads(command("simulate", snapshot, "--until=1m", "--output=json"))
    started = {run["pod"].removeprefix("default/")[0] for run in report["runs"]}
    assert started == set("abcdef")
