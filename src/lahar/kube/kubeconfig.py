"""Reads kubeconfig files, and merges them by kubectl's rules.

Python's Kubernetes clients merge in another order, and so can choose another cluster.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec

from lahar.api.documents import DocumentError, decode_text, parse_documents
from lahar.api.errors import InputError, at

_MAX_BYTES = 16 << 20


class Extension(msgspec.Struct):
    name: str = ""
    extension: Any = None


class Cluster(msgspec.Struct, rename="kebab"):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: list[Extension] = []


class EnvVar(msgspec.Struct):
    name: str
    value: str = ""


class Exec(msgspec.Struct, rename="camel"):
    command: str = ""
    api_version: str = ""
    args: list[str] = []
    env: list[EnvVar] = []
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["", "Never", "IfAvailable", "Always"] = ""


class AuthProvider(msgspec.Struct):
    name: str = ""
    config: dict[str, str] = {}


class User(msgspec.Struct, rename="kebab"):
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}
    exec: Exec | None = None
    auth_provider: AuthProvider | None = None


class Context(msgspec.Struct):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Named(msgspec.Struct):
    name: str = ""
    cluster: Cluster = msgspec.field(default_factory=Cluster)
    user: User | None = None
    context: Context = msgspec.field(default_factory=Context)


class _File(msgspec.Struct, rename="kebab"):
    kind: Literal["Config", ""] = ""
    api_version: Literal["v1", ""] = msgspec.field(default="", name="apiVersion")
    current_context: str = ""
    clusters: list[_Named] = []
    users: list[_Named] = []
    contexts: list[_Named] = []


@dataclass
class Kubeconfig:
    """The merged files. Every path in it is absolute."""

    current_context: str = ""
    clusters: dict[str, Cluster] = field(default_factory=dict)
    users: dict[str, User | None] = field(default_factory=dict)
    contexts: dict[str, Context] = field(default_factory=dict)
    user_files: dict[str, Path] = field(default_factory=dict)
    """The file that defines each user."""


def files_to_read(explicit: Path | None) -> list[Path]:
    """The file of `--kubeconfig`, else those of $KUBECONFIG, else ~/.kube/config."""
    if explicit and explicit != Path():  # an empty flag, as from an unset variable
        if not (path := explicit.expanduser()).exists():
            raise InputError(f"there is no kubeconfig at {explicit}")
        return [path]
    if listed := os.environ.get("KUBECONFIG"):
        return [Path(each) for each in listed.split(os.pathsep) if each]
    return [Path(os.environ.get("HOME", ""), ".kube", "config")]


def merge(paths: Iterable[Path]) -> Kubeconfig:
    """Merge kubeconfigs. The first file to set the current context, or to define a name, wins."""
    merged = Kubeconfig()
    for path in paths:
        with at(str(path)):
            file = _parse(read_document(path))
        merged.current_context = merged.current_context or file.current_context
        for each in (*file.clusters, *file.users):
            _resolve_paths(each, path.absolute().parent)
        for each in file.clusters:
            merged.clusters.setdefault(each.name, each.cluster)
        for each in file.contexts:
            merged.contexts.setdefault(each.name, each.context)
        for each in file.users:
            merged.users.setdefault(each.name, each.user)
            merged.user_files.setdefault(each.name, path)
    return merged


def read_document(path: Path) -> Any:
    """One file as plain data. A missing or empty file is an empty map."""
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise InputError("it is larger than the limit of 16 MiB")
        _, document = next(parse_documents(decode_text(data), strict=False), (1, None))
        return document or {}
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise InputError(error.strerror or "it cannot be read") from None
    except DocumentError as error:  # its full text could quote a token
        raise InputError(f"line {error.line} is not valid YAML") from None


def _parse(document: object) -> _File:
    try:
        file = msgspec.convert(document, _File)
    except msgspec.ValidationError as error:
        raise InputError(f"it is not a kubeconfig: {error}") from None
    for part in ("clusters", "users", "contexts"):
        names = set()
        for each in getattr(file, part):
            if each.name in names:
                raise InputError(f"{part}: {each.name!r} is defined twice")
            names.add(each.name)
    return file


def _resolve_paths(entry: _Named, folder: Path) -> None:
    def absolute(path: str) -> str:
        return path and os.path.normpath(folder / path)

    cluster, user = entry.cluster, entry.user or User()
    cluster.certificate_authority = absolute(cluster.certificate_authority)
    user.client_certificate = absolute(user.client_certificate)
    user.client_key = absolute(user.client_key)
    user.token_file = absolute(user.token_file)
    if user.exec and os.sep in user.exec.command:  # a bare name is looked for on PATH
        user.exec.command = absolute(user.exec.command)
