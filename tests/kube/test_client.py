"""The client against a real API server."""

import json
import sys

import pytest
from aiohttp import web

from lahar.api.core import ConfigMap, Node, Service
from lahar.api.errors import InputError
from lahar.api.meta import Ref
from lahar.api.writes import Create
from lahar.kube import client as client_module
from lahar.kube.client import connect
from lahar.kube.election import LEASES
from lahar.kube.sender import Sender
from lahar.kube.transport import ApiError
from lahar.sandbox.setup import gpu_node
from tests.live import eventually
from tests.proxy import Proxy, refusal


async def list_nodes(kubeconfig):
    async with connect(kubeconfig) as client:
        return await client.items(Node.resource)


def test_a_list_is_read_through_all_its_pages(bare_cluster, monkeypatch):
    monkeypatch.setattr(client_module, "_PAGE_SIZE", 2)
    bare_cluster.create_many(map(gpu_node, range(5)))

    names = [node["metadata"]["name"] for node in bare_cluster.list(Node)]

    assert names == [f"node-{index}" for index in range(5)]


def test_tests_do_not_count_what_the_server_writes_itself(bare_cluster):
    for resource in (LEASES, ConfigMap.resource, Service.resource):
        eventually(lambda each=resource: bare_cluster.call(bare_cluster.client.items(each)))
        assert bare_cluster.list(resource) == []


def test_a_list_that_expires_between_pages_is_read_whole(bare_cluster, monkeypatch):
    monkeypatch.setattr(client_module, "_PAGE_SIZE", 2)
    bare_cluster.create_many(map(gpu_node, range(3)))
    proxy = Proxy(bare_cluster, admin=True)

    async def expire(request):
        return refusal(410) if "continue" in request.query else None

    proxy.intercept = expire

    assert len(bare_cluster.call(list_nodes(proxy.kubeconfig))) == 3


def test_a_server_error_that_says_when_to_retry_is_retried(bare_cluster):
    proxy = Proxy(bare_cluster, admin=True)

    async def fail_once(request):
        proxy.intercept = None
        return refusal(503, **{"Retry-After": "0"})

    proxy.intercept = fail_once

    assert bare_cluster.call(list_nodes(proxy.kubeconfig)) == []


def test_a_list_that_is_cut_short_is_an_ordinary_failure(bare_cluster):
    proxy = Proxy(bare_cluster, admin=True)

    async def cut_short(request):
        return web.Response(text='{"metadata": {}, "items": [')

    proxy.intercept = cut_short

    with pytest.raises(InputError, match="not the Kubernetes API's JSON"):
        bare_cluster.call(list_nodes(proxy.kubeconfig))


def test_a_write_is_permitted_afresh_after_its_credentials_are_renewed(bare_cluster):
    proxy, seen_when_permitted = Proxy(bare_cluster, admin=True), []

    async def refuse_once(request):
        proxy.intercept = None
        return refusal(401)

    async def permit():
        seen_when_permitted.append(len(proxy.seen))

    async def send():
        async with connect(proxy.kubeconfig) as client:
            write = Create(Ref(ConfigMap, "default", "a"), {"metadata": {"name": "a"}})
            return await Sender(client, permit).send(write)

    proxy.intercept = refuse_once

    assert bare_cluster.call(send()) is None
    assert seen_when_permitted == [0, 1]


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
