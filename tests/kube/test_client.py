"""The client against a real API server."""

import json
import sys

import pytest

from lahar.api.core import ConfigMap, Node
from lahar.api.errors import InputError
from lahar.kube import client as client_module
from lahar.kube.client import connect
from lahar.kube.transport import ApiError
from lahar.sandbox.setup import gpu_node


async def list_nodes(kubeconfig):
    async with connect(kubeconfig) as client:
        return await client.items(Node.resource)


def test_a_list_is_read_through_all_its_pages(bare_cluster, monkeypatch):
    monkeypatch.setattr(client_module, "_PAGE_SIZE", 2)
    bare_cluster.create_many(map(gpu_node, range(5)))

    names = [node["metadata"]["name"] for node in bare_cluster.list(Node)]

    assert names == [f"node-{index}" for index in range(5)]


@pytest.mark.parametrize("name", ["", "..", "a/../kept", "kept?x=", "kept#"])
def test_a_name_never_reaches_another_object(bare_cluster, name):
    bare_cluster.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "kept"}})

    with pytest.raises(ApiError):
        bare_cluster.delete(ConfigMap, name)

    assert bare_cluster.get(ConfigMap, "kept")


def test_an_exec_plugin_is_run_again_when_its_token_is_refused(bare_cluster, tmp_path):
    plane, version = bare_cluster.plane, "client.authentication.k8s.io/v1"
    answers = tmp_path / "answers"
    answers.mkdir()
    for name, token in enumerate(["expired", plane.token]):
        answer = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}}
        (answers / str(name)).write_text(json.dumps(answer))
    script = (
        "import pathlib, sys; file = min(pathlib.Path(sys.argv[1]).iterdir());"
        "print(file.read_text()); file.unlink()"
    )
    plugin = {
        "apiVersion": version,
        "command": sys.executable,
        "args": ["-c", script, f"{answers}"],
    }
    kubeconfig = plane.write_kubeconfig(tmp_path / "config", {"exec": plugin})

    assert bare_cluster.call(list_nodes(kubeconfig)) == []
    assert not list(answers.iterdir())


def test_a_refused_token_is_reported_but_not_shown(bare_cluster, tmp_path):
    kubeconfig = bare_cluster.plane.write_kubeconfig(tmp_path / "config", {"token": "hunter2"})

    with pytest.raises(InputError, match="Unauthorized") as caught:
        bare_cluster.call(list_nodes(kubeconfig))

    assert "hunter2" not in str(caught.value)
