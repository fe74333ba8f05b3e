"""What the plugins add to pods, and the objects that they keep."""

import json
import shutil
import socket
import subprocess
from base64 import b64decode

import pytest
from cryptography.hazmat.primitives import serialization

from lahar.api.batch import Job
from lahar.api.core import ConfigMap, NetworkPolicy, Secret, Service
from lahar.api.plugins import read_flags
from lahar.api.pod import Pod
from tests.builders import job, manifest, task
from tests.controllers.support import command, restart, running, smuggle, status, tap, warnings

GIVEN_KEY = ["--ssh-private-key=private", "--ssh-public-key", "public"]
SELECTOR = {"volcano.sh/job-name": "a", "volcano.sh/job-namespace": "default"}


def trainer(*tasks, **plugins):
    return job("a", *(tasks or (task("master"), task("worker", 2))), spec={"plugins": plugins})


def container(sim, pod, kind="containers"):
    return sim.manifest(Pod, pod)["spec"][kind][0]


def env(sim, pod, kind="containers"):
    variables = container(sim, pod, kind).get("env", ())
    return {each["name"]: each["value"] for each in variables if "value" in each}


def secret(sim):
    return {name: b64decode(data) for name, data in sim.manifest(Secret, "a-ssh")["data"].items()}


def test_env_tells_every_container_its_index():
    sim = running(trainer(task("w", 2, initContainers=[{"name": "i", "image": "i"}]), env=[]))
    expected = {"VC_TASK_INDEX": "1", "VK_TASK_INDEX": "1"}
    assert env(sim, "a-w-1") == env(sim, "a-w-1", "initContainers") == expected


def test_svc_gives_pods_names_and_tells_them_each_others():
    sim = running(trainer(task("big-w", 2), task("ps", 2, hostname="h", subdomain="d"), svc=[]))

    assert sim.get(ConfigMap, "a-svc").data == {
        "big_w.host": "a-big-w-0.a\na-big-w-1.a",
        "VC_BIG_W_HOSTS": "a-big-w-0.a,a-big-w-1.a",
        "VC_BIG_W_NUM": "2",
        "ps.host": "h.d",
        "VC_PS_HOSTS": "h.d",
        "VC_PS_NUM": "1",
    }
    assert sim.manifest(Service, "a")["spec"] == {"clusterIP": "None", "selector": SELECTOR}
    own = {"podSelector": {"matchLabels": SELECTOR}}
    policy = own | {"ingress": [{"from": [own]}], "policyTypes": ["Ingress"]}
    assert sim.manifest(NetworkPolicy, "a")["spec"] == policy
    spec, main = sim.manifest(Pod, "a-big-w-1")["spec"], container(sim, "a-big-w-1")
    assert (spec["hostname"], spec["subdomain"]) == ("a-big-w-1", "a")
    assert main["volumeMounts"] == [{"name": "a-svc", "mountPath": "/etc/volcano"}]
    source = {"configMapKeyRef": {"name": "a-svc", "key": "VC_PS_NUM"}}
    assert {"name": "VC_PS_NUM", "valueFrom": source} in main["env"]


def test_svc_obeys_its_flags():
    flags = ["--publish-not-ready-addresses", "-disable-network-policy", "--inject-hosts-env=false"]
    sim = running(trainer(svc=flags))
    assert sim.manifest(Service, "a")["spec"]["publishNotReadyAddresses"]
    assert (sim.all(NetworkPolicy), container(sim, "a-master-0").get("env")) == ([], None)


def test_the_hosts_follow_a_change_of_size_made_while_the_controller_was_down():
    sim = running(trainer(task("w", 2, minimum=1), svc=[])).run(5)
    restart(sim).start(trainer(task("w", 3, minimum=1), svc=[]))
    assert sim.get(ConfigMap, "a-svc").data["VC_W_NUM"] == "3"


def test_ssh_makes_a_key_pair_and_a_config_that_outlive_the_controller():
    sim = running(trainer(task("w"), ssh=["--ssh-port=2200"]))
    files = secret(sim)
    key = serialization.load_pem_private_key(files["id_rsa"], None)
    assert files["id_rsa"].startswith(b"-----BEGIN RSA PRIVATE KEY-----")
    assert serialization.load_ssh_public_key(files["authorized_keys"]) == key.public_key()
    assert files["config"].endswith(b"Host a-w-0\n  HostName a-w-0.a\n  Port 2200\n")
    assert secret(restart(sim).run(10)) == files


@pytest.mark.parametrize(("path", "mode"), [("/root/.ssh", 0o600), ("/home/me/.ssh", 0o644)])
def test_ssh_mounts_a_given_key_where_its_user_can_read_it(path, mode):
    sim = running(trainer(task("w"), ssh=[*GIVEN_KEY, f"--ssh-key-file-path={path}"]))
    assert (secret(sim)["id_rsa"], secret(sim)["id_rsa.pub"]) == (b"private", b"public")
    (volume,) = sim.manifest(Pod, "a-w-0")["spec"]["volumes"]
    (mount,) = container(sim, "a-w-0")["volumeMounts"]
    assert volume["secret"]["defaultMode"] == mode
    assert mount == {"name": "a-ssh", "mountPath": path, "subPath": ".ssh"}


def test_the_objects_go_when_the_job_stops_and_return_when_it_resumes():
    sim = running(trainer(svc=[], ssh=GIVEN_KEY)).run(5)
    kinds = ConfigMap, Service, NetworkPolicy, Secret
    assert {"plugin-svc": "svc", "plugin-ssh": "ssh"}.items() <= status(
        sim
    ).controlled_resources.items()
    restart(sim).submit(command("AbortJob")).run(100)
    assert [len(sim.all(kind)) for kind in kinds] == [0, 0, 0, 0]
    assert "plugin-svc" not in status(sim).controlled_resources
    sim.submit(command("ResumeJob")).run(200)
    assert [len(sim.all(kind)) for kind in kinds] == [1, 1, 1, 1]


def test_objects_left_by_an_earlier_job_of_the_name_are_taken_over():
    left = manifest("v1", "ConfigMap", "a-svc", data={"VC_W_NUM": "9"})
    sim = smuggle(running(), left).start(trainer(task("w"), svc=[]))
    config_map = sim.get(ConfigMap, "a-svc")
    assert config_map.metadata.controller.uid == sim.get(Job, "a").metadata.uid
    assert (config_map.data["VC_W_NUM"], sim.running("a")) == ("1", 1)


def test_pytorch_ranks_the_master_and_the_workers():
    sim = running(trainer(task("master"), task("worker", 2), task("log"), pytorch=["--port=7"]))
    shared = {"MASTER_ADDR": "a-master-0.a", "MASTER_PORT": "7", "WORLD_SIZE": "3"}
    assert env(sim, "a-master-0") == shared | {"RANK": "0"}
    assert env(sim, "a-worker-1") == shared | {"RANK": "2"}
    assert env(sim, "a-log-0") == shared
    assert container(sim, "a-log-0")["ports"][0]["name"] == "pytorchjob-port"


@pytest.mark.parametrize(("listening", "exit_code"), [(True, 0), (False, 1)])
def test_pytorch_workers_can_wait_for_the_master(listening, exit_code):
    sim = running(trainer(pytorch=["--wait-master-enabled", "--wait-master-timeout=0"]))
    _, flag, script, name, *arguments = container(sim, "a-worker-0", "initContainers")["command"]
    assert arguments == ["a-master-0.a", "23456", "0"]
    assert "initContainers" not in sim.manifest(Pod, "a-master-0")["spec"]

    with socket.socket() as master:
        master.bind(("127.0.0.1", 0))
        if listening:
            master.listen()
        address = map(str, master.getsockname())
        waited = subprocess.run(["bash", flag, script, name, *address, "0"], capture_output=True)
    assert waited.returncode == exit_code
    assert (b"no answer from 127.0.0.1:" in waited.stderr) != listening


@pytest.mark.parametrize(
    ("nc", "said"),
    [('echo "nc: bad address $3" >&2; exit 1', "bad address a-master-0.a"), (None, "neither nc")],
)
def test_the_wait_for_the_master_hides_no_error(tmp_path, nc, said):
    sim = running(trainer(pytorch=["--wait-master-enabled", "--wait-master-timeout=0"]))
    waiter = container(sim, "a-worker-0", "initContainers")
    for name in ("sh", "date"):
        (tmp_path / name).symlink_to(shutil.which(name))
    if nc:
        (tmp_path / "nc").write_text(f"#!/bin/sh\n{nc}")
        (tmp_path / "nc").chmod(0o755)

    waited = subprocess.run(waiter["command"], env={"PATH": str(tmp_path)}, capture_output=True)

    assert (waited.returncode, said in waited.stderr.decode()) == (1, True)
    assert waiter["terminationMessagePolicy"] == "FallbackToLogsOnError"


def test_mpi_tells_the_master_its_workers():
    sim = running(trainer(mpi=[], ssh=GIVEN_KEY))
    assert env(sim, "a-master-0") == {"MPI_HOST": "a-worker-0.a,a-worker-1.a"}
    assert env(sim, "a-worker-0") == {}
    assert container(sim, "a-worker-0")["ports"][0]["containerPort"] == 22


def test_tensorflow_describes_the_cluster_in_standard_roles():
    sim = running(trainer(task("store"), task("worker", 2), tensorflow=["--ps=store"]))
    assert json.loads(env(sim, "a-store-0")["TF_CONFIG"]) == {
        "cluster": {
            "ps": ["a-store-0.a:2222"],
            "worker": ["a-worker-0.a:2222", "a-worker-1.a:2222"],
        },
        "task": {"type": "ps", "index": 0},
    }
    assert env(running(trainer(task("worker"), tensorflow=[])), "a-worker-0") == {}


def test_ray_starts_a_head_and_workers_that_join_it():
    flags = ["--headContainer=main", "--workerContainer=main", "--port=7"]
    sim = running(trainer(task("head"), task("worker"), ray=flags))
    assert container(sim, "a-head-0")["command"][2] == (
        "ray start --head --block --dashboard-host=0.0.0.0 --port=7 --dashboard-port=8265 "
        "--ray-client-server-port=10001"
    )
    assert container(sim, "a-worker-0")["command"][2] == "ray start --block --address=a-head-0.a:7"
    service = sim.manifest(Service, "a-head-svc")["spec"]
    assert service["selector"] == SELECTOR | {"volcano.sh/task-spec": "head"}
    assert [port["port"] for port in service["ports"]] == [7, 8265, 10001]


def test_hcclrank_numbers_masters_then_workers_unless_rank_is_set():
    ranked = task("other", container={"env": [{"name": "RANK", "value": "9"}]})
    sim = running(trainer(task("master", 2), task("worker", 2), ranked, hcclrank=[]))
    assert [pod.metadata.annotations["hccl/rankIndex"] for pod in sim.all(Pod)] == list("01239")


@pytest.mark.parametrize(
    ("argument", "problem"),
    [
        ("--ssh-port=hunter2", "--ssh-port needs a whole number"),
        ("--ssh-port=70000", "--ssh-port needs a port from 1 to 65535"),
        ("--ssh-port", "--ssh-port needs a value"),
        ("--ssh-privat-key=hunter2", "--ssh-privat-key is not one of its flags"),
        ("-----BEGIN hunter2", "argument 0 is not of the form --flag=value"),
    ],
)
def test_a_bad_flag_is_named_but_never_quoted(argument, problem):
    flags, (message,) = read_flags("ssh", [argument])
    assert message.startswith(problem)
    assert "hunter2" not in message
    assert flags["ssh-port"] == 22


def test_a_bad_flag_is_reported_once_and_does_not_stop_the_job():
    sim = smuggle(running(), trainer(task("w"), svc=["--nonsense"])).run(10)
    (message,) = warnings(sim, "a", "PluginError")
    assert "--nonsense" in message
    assert sim.running("a") == 1
    tap(sim).writes.clear()
    assert tap(restart(sim).run(20)).writes == []


@pytest.mark.parametrize(
    ("context", "warned"),
    [({"fsGroup": 100}, True), ({"fsGroup": 100, "runAsUser": 1000}, False), ({}, False)],
    ids=str,
)
def test_an_ssh_key_that_fs_group_spoils_for_root_gets_a_warning(context, warned):
    plugins = {"ssh": ["--ssh-private-key=k"]}
    sim = running(job("a", securityContext=context, spec={"plugins": plugins}))
    said = warnings(sim, "a", "PluginWarning")
    assert (["task w sets fsGroup" in each for each in said], sim.running("a")) == (
        [True] * warned,
        1,
    )
