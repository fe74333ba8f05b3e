"""Run times are learned on a real cluster, and outlive a restart."""

import json

import pytest
import yaml

from lahar.api.core import ConfigMap
from lahar.api.pod import Pod
from tests.builders import config, job, manifest, nodes, pod
from tests.chart import NAMESPACE
from tests.cli.terminal import Terminal
from tests.live import eventually

STATE = "volcano-scheduler-configmap-state"
SAVING_OFTEN = "import lahar.daemon.state_configmap as state; state._SAVE_SECONDS = 0.2"


def stored(cluster):
    found = [
        each for each in cluster.list(ConfigMap, NAMESPACE) if each["metadata"]["name"] == STATE
    ]
    return found[0]["data"] if found else {}


def learn(cluster, **options):
    cluster.configure(config("enqueue, allocate", "priority gang predicates"))
    cluster.create(nodes(1, gpus=8), [job(f"eval-{n}", gpus=1, run_for=1) for n in range(5)])
    cluster.start_kubelet()
    lahar = cluster.run_lahar(**options)
    eventually(lambda: lahar.metric("lahar_run_time_prediction_ratio_count"))
    return lahar


@pytest.mark.parametrize("killed", [False, True], ids=["stopped", "killed"])
def test_held_room_is_lent_on_what_was_learned_before_a_restart(cluster, killed):
    lahar = learn(cluster, prelude=SAVING_OFTEN if killed else "")
    if killed:
        runs = "namespace/default/name/eval/w"
        eventually(
            lambda: json.loads(stored(cluster).get("run-times.json", '{"runs": {}}'))["runs"].get(
                runs, []
            )[4:]
        )
        lahar.process.kill()
    lahar.stop(grace=30)

    cluster.create(pod("first", gpus=4, node="n1", limit="1h"))
    eventually(lambda: cluster.phase(Pod, "first") == "Running")
    cluster.create(job("large", gpus=8, annotations={"sla-waiting-time": "1ms"}))
    lahar = cluster.run_lahar()
    eventually(
        lambda: "Estimated start" in cluster.kubectl("get", "podgroups", "-o", "json").stdout
    )
    cluster.create(job("other", gpus=1), job("eval-9", gpus=1, run_for=1))

    cluster.wait_until_bound("eval-9")
    eventually(lambda: lahar.metric("lahar_held_idle_gpu_seconds_total") > 0)
    assert cluster.placements("other") == {}


def test_a_snapshot_has_what_was_learned(cluster):
    learn(cluster).stop(grace=30)

    header = next(yaml.safe_load_all(Terminal(cluster.kubeconfig)("snapshot")))

    assert header["data"]["run-times.json"] == stored(cluster)["run-times.json"]


def test_other_keys_and_a_later_version_stay(cluster):
    later = {"run-times.json": '{"version": 2}', "other": "kept"}
    cluster.create(manifest("v1", "ConfigMap", f"{NAMESPACE}/{STATE}", data=later))

    lahar = learn(cluster, prelude=SAVING_OFTEN)
    lahar.stop(grace=30)

    assert "it has version 2" in lahar.output()
    assert stored(cluster) == later
