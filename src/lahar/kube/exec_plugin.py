"""Gets a credential from the program that a kubeconfig's `exec` names."""

import asyncio
import base64
import json
import os
from contextlib import suppress
from datetime import datetime

import msgspec

from lahar.api.documents import decode_text, parse_config_file
from lahar.api.errors import InputError
from lahar.api.meta import Manifest
from lahar.kube.kubeconfig import Cluster, Exec

_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")
_CLUSTER_EXTENSION = "client.authentication.k8s.io/exec"


class ExecStatus(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _ExecCredential(msgspec.Struct, rename="camel"):
    api_version: str = ""
    status: ExecStatus | None = None


async def run_plugin(plugin: Exec, cluster: Cluster, authority: bytes) -> ExecStatus:
    """Run the plugin and return its credential. It shares our stderr, for login prompts."""
    if not plugin.command:
        raise InputError("it has no command")
    if plugin.api_version not in _VERSIONS:
        raise InputError(f"apiVersion must be {' or '.join(_VERSIONS)}")
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise InputError("interactiveMode is Always, but standard input is not a terminal")
    spec: Manifest = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster, authority)
    request = {"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec}
    env = os.environ | {each.name: each.value for each in plugin.env}
    env["KUBERNETES_EXEC_INFO"] = json.dumps(request, default=str)
    return _parse_credential(await _output_of(plugin, env, interactive), plugin)


def _cluster_info(cluster: Cluster, authority: bytes) -> Manifest:
    info = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": base64.b64encode(authority).decode(),
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    }
    extensions = {each.name: each.extension for each in cluster.extensions}
    config = {"config": extensions.get(_CLUSTER_EXTENSION)}
    return {key: value for key, value in info.items() if value} | config


async def _output_of(plugin: Exec, env: dict[str, str], interactive: bool) -> bytes:
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args,
            env=env,
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        hint = f"\n{plugin.install_hint}".rstrip()
        raise InputError(f"cannot run {plugin.command}: {cause}{hint}") from None
    try:
        output, _ = await process.communicate()
    except asyncio.CancelledError:
        with suppress(ProcessLookupError):
            process.kill()
        raise
    if process.returncode:
        raise InputError(f"{plugin.command} failed with exit code {process.returncode}")
    return output


def _parse_credential(output: bytes, plugin: Exec) -> ExecStatus:
    try:
        credential = msgspec.convert(parse_config_file(decode_text(output)), _ExecCredential)
    except (InputError, msgspec.ValidationError):  # its text could quote the credential
        raise InputError(f"{plugin.command} did not print an ExecCredential") from None
    if credential.api_version not in ("", plugin.api_version):
        raise InputError(f"{plugin.command} answered in another apiVersion than the one given")
    status = credential.status or ExecStatus()
    if bool(status.client_certificate_data) != bool(status.client_key_data):
        raise InputError(f"{plugin.command} gave a certificate or a key, but not both")
    if not (status.token or status.client_certificate_data):
        raise InputError(f"{plugin.command} gave neither a token nor a certificate")
    return status
