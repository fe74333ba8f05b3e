"""Credentials in a pod, over time, and on a real API server."""

import asyncio
import json
import time

import pytest
import yaml
from yarl import URL

from lahar.api.core import Node
from lahar.api.errors import InputError
from lahar.api.scheduling import Queue
from lahar.kube import credentials
from lahar.kube.client import connect
from lahar.kube.credentials import load_credentials
from lahar.kube.proxies import proxy_for
from tests.builders import queue
from tests.cli.terminal import Terminal
from tests.kube.wiretap import Wiretap, certificate, encoded
from tests.proxy import Proxy, refusal

POD = "https://[::1]:444"


def kubeconfig(path, current, user=None, **servers):
    document = {
        "current-context": current,
        "contexts": [
            {"name": each, "context": {"cluster": each, "user": each}} for each in servers
        ],
        "clusters": [{"name": each, "cluster": {"server": url}} for each, url in servers.items()],
        "users": [{"name": each, "user": user or {"token": each}} for each in servers],
    }
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(document))
    return path


def load(*arguments):
    return asyncio.run(load_credentials(*arguments))


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The place of ~/.kube/config, in a pod."""
    files = {"token": "own\n", "namespace": "team", "ca.crt": certificate("cluster")[0]}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "444")
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("KUBECONFIG", "POD_NAMESPACE"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / ".kube" / "config"


def test_a_pod_uses_its_service_account_only_where_no_context_applies(home):
    own = load(None)
    assert (own.server, own.namespace) == (POD, "team")
    assert ("Authorization", "Bearer own") in own.headers
    assert own.stale_at <= time.monotonic() + 60

    kubeconfig(home, "", live="https://localhost:1")
    assert load(None).server == POD
    assert load(None, "live").server == "https://localhost:1"

    kubeconfig(home, "live", live="https://localhost:1")
    assert load(None).server == "https://localhost:1"


def test_in_a_pod_an_unknown_context_or_a_missing_file_is_an_error(home):
    with pytest.raises(InputError, match="no context 'no-such'"):
        load(None, "no-such")
    with pytest.raises(InputError, match="no kubeconfig at"):
        load(home)


@pytest.mark.parametrize(
    ("entry", "exempt"),
    [
        *((each, True) for each in ("example.test", ".example.test", "*.example.test")),
        *((each, True) for each in ("API.example.test", "a,example.test:6443")),
        *((each, False) for each in ("ample.test", ".api.example.test", "example.test:443", ",")),
    ],
)
def test_no_proxy_names_a_domain_and_those_below_it(monkeypatch, entry, exempt):
    monkeypatch.setenv("HTTPS_PROXY", "http://localhost:1")
    monkeypatch.setenv("NO_PROXY", entry)

    assert (proxy_for(URL("https://api.example.test:6443"), "") is None) == exempt


def test_a_socks_proxy_is_refused_by_name():
    with pytest.raises(InputError, match="proxy-url: SOCKS"):
        proxy_for(URL("https://localhost"), "socks5://localhost:1080")


def test_an_expired_oidc_token_is_refreshed_once_and_saved(tmp_path):
    tap = Wiretap(tmp_path)
    issuer = f"https://127.0.0.1:{tap.port}"
    old, new = (f"e30.{encoded(json.dumps({'exp': each}))}.c2ln" for each in (1, 4e9))
    tap.answer = {"token_endpoint": f"{issuer}/token", "id_token": new, "refresh_token": "second"}
    settings = {"idp-issuer-url": issuer, "client-id": "c", "refresh-token": "first"}
    settings |= {"id-token": old, "idp-certificate-authority-data": encoded(tap.authority)}
    user = {"auth-provider": {"name": "oidc", "config": settings}}
    path = kubeconfig(tmp_path / "config", "a", user, a=issuer)

    try:
        assert all(("Authorization", f"Bearer {new}") in load(path).headers for _ in range(2))
    finally:
        tap.close()

    assert [each["path"] for each in tap.seen].count("/token") == 1
    saved = yaml.safe_load(path.read_text())["users"][0]["user"]["auth-provider"]["config"]
    assert saved == settings | {"id-token": new, "refresh-token": "second"}
    from kubernetes_asyncio.client import CoreV1Api  # a plugin may use the library too

    assert CoreV1Api.list_node


@pytest.mark.parametrize("change", ["another context", "another server"])
def test_renewal_never_sends_another_clusters_token(bare_cluster, tmp_path, change):
    proxy, path, tokens = Proxy(bare_cluster), tmp_path / "config", set()
    kubeconfig(path, "test", test=proxy.server)

    async def refuse(request):
        tokens.add(request.headers["Authorization"])
        return refusal(401)

    async def work():
        async with connect(path) as client:
            if change == "another context":
                kubeconfig(path, "live", test=proxy.server, live=proxy.server)
            else:
                kubeconfig(path, "test", {"token": "live"}, test=f"{proxy.server}/live")
            await client.items(Node.resource)

    proxy.intercept = refuse
    with pytest.raises(InputError, match="refused by the test"):
        bare_cluster.call(work())

    assert tokens == {"Bearer test"}


def test_a_command_has_only_the_rights_of_the_user_that_it_impersonates(cluster, tmp_path):
    cluster.create(queue("q"))
    user = {"token": cluster.plane.token, "as": "viewer"}
    viewer = cluster.plane.write_kubeconfig(tmp_path / "viewer", user)
    admin = cluster.kubeconfig

    assert 'User "viewer" cannot delete' in Terminal(f"{viewer}:{admin}").error("queue delete -n q")
    assert cluster.get(Queue, "q")
    Terminal(f"{admin}:{viewer}")("queue delete -n q")
    assert not cluster.get(Queue, "q")
