"""Given the same files, flags and environment, Lahar sends what the real kubectl sends.

Each cluster is a path on one endpoint, so the request shows which was chosen.
"""

import asyncio
import json
import os
import socket
import subprocess
from pathlib import Path
from string import Template
from unittest import mock

import pytest
import yaml

from lahar.api.errors import InputError
from lahar.kube.client import connect
from lahar.sandbox.binaries import binary
from lahar.sandbox.process import LOOPBACK
from tests.kube.wiretap import Wiretap, certificate, encoded

pytestmark = pytest.mark.slow
V1 = "client.authentication.k8s.io/v1"
LOGIN = """#!/bin/sh
echo "open the page and type $CODE" >&2
printf '{"info": %s, "args": "%s", "in": "%s"}' "$KUBERNETES_EXEC_INFO" "$*" "$PWD" > "$HOME/ran"
printf '%s' "$ANSWER"
exit ${STATUS:-0}
"""
NO_AUTHORITY = {"certificate-authority-data": None}
CERTIFICATE = {"client-certificate-data": "$certificate_data", "client-key-data": "$key_data"}
# Go sends no loopback address to a proxy. This one is not, yet leads straight to our endpoint.
ANY_ADDRESS = {"server": "https://0.0.0.0:$port/a"}


def config(name="a", *, current=..., cluster=None, user=None, **more):
    """One context, cluster and user, all called `name`."""
    place = {"server": f"https://{LOOPBACK}:$port/{name}", "certificate-authority-data": "$ca_data"}
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name if current is ... else current,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": place | (cluster or {})}],
        "users": [{"name": name, "user": {"token": f"of-{name}"} if user is None else user}],
    } | more


def plugin(status=None, version=V1, exit_code=0, answer=None, **fields):
    status = {"token": "from-plugin"} if status is None else status
    answer = answer or json.dumps(
        {"apiVersion": version, "kind": "ExecCredential", "status": status}
    )
    env = {"ANSWER": answer, "CODE": "1234", "STATUS": str(exit_code)}
    variables = [{"name": name, "value": value} for name, value in env.items()]
    usual = {"apiVersion": version, "command": "./bin/login", "interactiveMode": "Never"}
    return {"exec": usual | {"env": variables} | fields}


def one(*flags, env=None, **parts):
    return listed(config(**parts), flags=flags, env=env)


def listed(*documents, flags=(), env=None):
    """KUBECONFIG names these, each in a folder of its own. None is a missing file."""
    names = [f"../{index}/config" for index in range(len(documents))]
    files = {name: each for name, each in zip(names, documents, strict=True) if each is not None}
    return files, {"KUBECONFIG": ":".join(names)} | (env or {}), flags


def jwt(expiry):
    return f"e30.{encoded(json.dumps({'exp': expiry})).rstrip('=')}.c2ln"


def oidc(**settings):
    usual = {"idp-issuer-url": f"https://{LOOPBACK}:$port/issuer", "client-id": "c"}
    return {"auth-provider": {"name": "oidc", "config": usual | settings}}


HOME = {"../.kube/config": config("home")}
PROXY = {"HTTPS_PROXY": "http://$proxy"}
ACCEPTED = {
    "the first current-context wins": listed(config("a"), config("b")),
    "an empty current-context is skipped": listed(config("a", current=""), config("b")),
    "a last empty current-context": listed(config("a"), config("b", current="")),
    "empty and missing files": listed("", None, "# nothing\n", config("b"), ""),
    "a context chosen in another file": listed({"current-context": "b"}, config("a"), config("b")),
    "the first of a name wins whole": listed(
        config(), config(user={"token": "x", "as": "y"}, cluster={"tls-server-name": "api.test"})
    ),
    "parts in three files": listed(
        config(clusters=None, users=None), config(users=[]), config(user={"token": "third"})
    ),
    "empty entries in the list": ({"c": config()}, {"KUBECONFIG": "::c:c:"}, ()),
    "a tilde is not expanded": (HOME | {"c": config()}, {"KUBECONFIG": "~/.kube/config:c"}, ()),
    "the home file": (HOME, {}, ()),
    "an empty variable": (HOME, {"KUBECONFIG": ""}, ()),
    "an empty flag": (HOME, {}, ["--kubeconfig="]),
    "the variable before home": (HOME | {"c": config()}, {"KUBECONFIG": "c"}, ()),
    "the flag before the variable": (
        {"c": config(), "d": config("d")},
        {"KUBECONFIG": "c"},
        ["--kubeconfig=d"],
    ),
    "--context": listed(config("a"), config("b"), flags=["--context=b"]),
    "--context, past a bad current one": one("--context=a", current="gone"),
    "--server drops the server name": one(
        f"--server=https://{LOOPBACK}:$port/other", cluster={"tls-server-name": "api.test"}
    ),
    "--server and no file": ({}, {}, ["--server=http://$proxy/plain"]),
    "JSON with tabs": listed(json.dumps(config(), indent="\t")),
    "a byte-order mark and CRLF": listed("\ufeff" + yaml.dump(config()).replace("\n", "\r\n")),
    "a second document": listed(yaml.dump_all([config("a"), config("b")])),
    "a name like a date": listed(yaml.dump(config("2026-01-02")).replace("'", "")),
    "no kind, and unknown fields": one(kind=None, apiVersion=None, colour="blue"),
    "a slash and a query": one(cluster={"server": f"https://{LOOPBACK}:$port/k8s/c-1/?x=1"}),
    "paths are relative to their own file": listed(
        config(users=None, cluster=NO_AUTHORITY | {"certificate-authority": "ca.pem"}),
        config(user={"tokenFile": "token"}),
    ),
    "tokenFile before token": one(user={"token": "inline", "tokenFile": "token"}),
    "token, if tokenFile is missing": one(user={"token": "inline", "tokenFile": "gone"}),
    "a password": one(user={"username": "u", "password": "p:é"}),
    "certificate files": one(user={"client-certificate": "cert.pem", "client-key": "../0/key.pem"}),
    "certificate data and a token": one(user=CERTIFICATE | {"token": "both"}),
    "tls-server-name": one(cluster={"tls-server-name": "api.test"}),
    "insecure": one(cluster=NO_AUTHORITY | {"insecure-skip-tls-verify": True}),
    "impersonation": one(
        user={
            "token": "admin",
            "as": "viewer",
            "as-uid": "7",
            "as-groups": ["x", "y z"],
            "as-user-extra": {"example.com/scope": ["1", "2"]},
        }
    ),
    "a plugin beside its file": listed(config(users=None), config(user=plugin(args=["a b", "c"]))),
    "a plugin on PATH": one(user=plugin(command="login"), env={"PATH": "$home/0/bin"}),
    "a plugin of v1beta1": one(user=plugin(version=f"{V1}beta1", interactiveMode=None, args=None)),
    "a plugin's certificate and token": one(
        user=plugin({"clientCertificateData": "$pem", "clientKeyData": "$key", "token": "t"})
    ),
    "provideClusterInfo": one(
        user=plugin(provideClusterInfo=True),
        cluster=NO_AUTHORITY
        | {
            "certificate-authority": "ca.pem",
            "tls-server-name": "api.test",
            "proxy-url": "http://$proxy",
            "disable-compression": True,
            "extensions": [{"name": "client.authentication.k8s.io/exec", "extension": {"a": 1}}],
        },
    ),
    "provideClusterInfo with little to tell": one(user=plugin(provideClusterInfo=True)),
    "a token before a plugin": one(user=plugin() | {"token": "inline"}),
    "a certificate before a plugin": one(user=plugin() | CERTIFICATE),
    "an OIDC token": one(user=oidc(**{"id-token": jwt(4e9)})),
    "proxy-url": one(cluster={"proxy-url": "http://me:secret@$proxy"}, env={"NO_PROXY": "*"}),
    "HTTPS_PROXY": one(cluster=ANY_ADDRESS, env=PROXY),
    "https_proxy with no scheme": one(cluster=ANY_ADDRESS, env={"https_proxy": "$proxy"}),
    "HTTP_PROXY is not for TLS": one(cluster=ANY_ADDRESS, env={"HTTP_PROXY": "http://$proxy"}),
    "no proxy for loopback": one(env=PROXY),
    "no token in the clear": one(
        cluster={"server": "http://0.0.0.0:$port/a"}, env={"HTTP_PROXY": "http://$proxy"}
    ),
    **{
        f"NO_PROXY={value}": one(cluster=ANY_ADDRESS, env=PROXY | {"NO_PROXY": value})
        for value in ("*", "x, 0.0.0.0", "0.0.0.0/8", "10.0.0.0/8", "0.0.0.0:$port", "0.0.0.0:1")
    },
}
REFUSED = {
    "there is no kubeconfig at ../0/config": (HOME, {"KUBECONFIG": "../0/config"}, ()),
    "there is no kubeconfig at gone": (HOME, {}, ["--kubeconfig=gone"]),
    "sets no current-context": one(current=None),
    "no context 'gone'": one(current="gone"),
    "no context 'b'": one("--context=b"),
    "cluster 'a' is not defined": one(clusters=[]),
    "1/config: line 1 is not valid YAML": listed(config(), "token: secret: ["),
    "not a kubeconfig.*kind": listed(config(), {"apiVersion": "v1", "kind": "Pod"}),
    "'a' is defined twice": one(users=config()["users"] * 2),
    "certificate verify failed": one(
        cluster={"certificate-authority-data": encoded(certificate("other")[0])}
    ),
    "not valid for 'other.test'": one(cluster={"tls-server-name": "other.test"}),
    "certificate-authority-data, not both": one(cluster={"certificate-authority": "ca.pem"}),
    "insecure-skip-tls-verify, not both": one(cluster={"insecure-skip-tls-verify": True}),
    "tokenFile: cannot read": one(user={"tokenFile": "gone"}),
    "not a pair": one(user={"client-certificate": "ca.pem", "client-key": "key.pem"}),
    "both a token and a username": one(user={"token": "secret", "username": "u"}),
    "control character": one(user={"token": "secret\nX: y"}),
    "need `as`": one(user={"token": "secret", "as-groups": ["x"]}),
    "auth-provider: 'gcp'": one(user={"auth-provider": {"name": "gcp"}}),
    "no refresh-token": one(user=oidc(**{"id-token": jwt(1)})),
    "Get it here": one(user=plugin(command="absent", installHint="Get it here")),
    "exit code 3": one(user=plugin(exit_code=3)),
    "did not print an ExecCredential": one(user=plugin(answer="secret: [")),
    "neither a token nor": one(user=plugin({})),
    "another apiVersion": one(user=plugin(apiVersion=f"{V1}beta1")),
    "apiVersion must be": one(user=plugin(version=f"{V1}alpha1")),
    "not a terminal": one(user=plugin(interactiveMode="Always")),
    "proxy-url is not": one(cluster={"proxy-url": "ftp://me:secret@$proxy"}),
}


@pytest.fixture(scope="module")
def tap(tmp_path_factory):
    tap = Wiretap(tmp_path_factory.mktemp("wiretap"))
    yield tap
    tap.close()


@pytest.fixture
def both(tap, tmp_path, monkeypatch, capfd):
    """Runs kubectl and Lahar. Returns what each did, and Lahar's error if it had one."""
    values = {
        "port": tap.port,
        "proxy": f"{LOOPBACK}:{tap.proxy_port}",
        "home": tmp_path,
        "ca_data": encoded(tap.authority),
        "certificate_data": encoded(tap.client_certificate),
        "key_data": encoded(tap.client_key),
        "pem": tap.client_certificate.replace("\n", r"\\n"),
        "key": tap.client_key.replace("\n", r"\\n"),
    }
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")
    kubectl = binary("kubectl")

    def fill(text):
        return Template(text).safe_substitute(values)

    def write(path, document):
        (path.parent / "bin").mkdir(parents=True, exist_ok=True)
        path.write_text(fill(document if isinstance(document, str) else json.dumps(document)))
        beside = {
            "ca.pem": tap.authority,
            "cert.pem": tap.client_certificate,
            "key.pem": tap.client_key,
            "token": f"in-{path.parent.name}\n",
            "bin/login": LOGIN,
        }
        for name, text in beside.items():
            (path.parent / name).write_text(text)
        (path.parent / "bin/login").chmod(0o700)

    def effects(succeeded, stderr):
        ran = tmp_path / "ran"
        seen = sorted({json.dumps(each) for each in tap.seen})  # kubectl asks twice
        plugin_saw = json.loads(ran.read_text()) if ran.exists() else None
        ran.unlink(missing_ok=True)
        tap.seen.clear()
        return succeeded, seen, plugin_saw, "type 1234" in stderr

    async def ask(options):
        file = Path(options["--kubeconfig"]) if "--kubeconfig" in options else None
        async with connect(file, options.get("--context"), options.get("--server")) as client:
            await client.request("GET", "/version")

    def run(files, env, flags):
        for name, document in files.items():
            write(Path(name), document)
        flags, error = [fill(each) for each in flags], None
        with socket.socket() as closed:
            # With no cluster, kubectl would try whatever listens on localhost:8080.
            closed.bind((LOOPBACK, 0))
            nowhere = f"http://{LOOPBACK}:{closed.getsockname()[1]}"
            env = {"HOME": str(tmp_path), "PATH": str(tmp_path), "KUBERNETES_MASTER": nowhere} | env
            env = {name: fill(value) for name, value in env.items()}
            command = [kubectl, "version", *flags]
            done = subprocess.run(command, env=env, input="", capture_output=True, text=True)
        print(done.stderr.replace("1234", ""))
        theirs = effects(done.returncode == 0, done.stderr)
        with mock.patch.dict(os.environ, env, clear=True):
            try:
                asyncio.run(ask(dict(each.split("=", 1) for each in flags)))
            except InputError as raised:
                error = raised
        return theirs, effects(not error, capfd.readouterr().err), error

    return run


@pytest.mark.parametrize("name", ACCEPTED)
def test_both_send_the_same_request(both, name):
    kubectls, ours, error = both(*ACCEPTED[name])

    assert error is None
    assert ours == kubectls


@pytest.mark.parametrize("message", REFUSED)
def test_both_refuse_and_send_nothing(both, message):
    kubectls, ours, error = both(*REFUSED[message])

    assert ours == kubectls
    assert ours[:2] == (False, [])
    with pytest.raises(InputError, match=message):
        raise error
    assert "secret" not in str(error)
