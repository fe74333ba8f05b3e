"""Finds the API server, and the identity to use there, as kubectl does."""

import base64
import math
import os
import ssl
import time
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import NamedTemporaryFile
from urllib.parse import quote

from msgspec.structs import replace
from yarl import URL

from lahar.api.errors import InputError, at
from lahar.kube import oidc
from lahar.kube.exec_plugin import ExecStatus, run_plugin
from lahar.kube.kubeconfig import Cluster, Context, Kubeconfig, User, files_to_read, merge
from lahar.kube.proxies import is_loopback, proxy_for

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_TOKEN_SECONDS = 60  # the kubelet replaces a pod's token well before it expires

Headers = list[tuple[str, str]]


@dataclass(slots=True)
class Credentials:
    server: str
    tls: ssl.SSLContext
    headers: Headers = field(repr=False)
    """For every request: who we are, and whom we impersonate."""
    server_name: str | None
    proxy: str | None = field(repr=False)
    namespace: str
    context: str
    """The kubeconfig's context that they come from, if any."""
    stale_at: float = math.inf
    """When, on the monotonic clock, to load them again without waiting for a 401."""


async def load_credentials(
    kubeconfig: Path | None, context: str | None = None, server: str | None = None
) -> Credentials:
    """Load the credentials of a kubeconfig's context or, with no context, the service account's.

    `server` overrides the address found there.
    """
    paths = files_to_read(kubeconfig)
    config, source = merge(paths), os.pathsep.join(map(str, paths))
    if name := context or config.current_context:
        if name not in config.contexts:
            raise InputError(f"there is no context {name!r} in {source}")
        with at(f"context {name!r} in {source}"):
            return await _from_context(config, name, server)
    if _in_pod():
        with at("the pod's service account"):
            return await _from_context(_service_account(), "", server)
    if server:
        return await _from_context(Kubeconfig(contexts={"": Context()}), "", server)
    if any(path.exists() for path in paths):
        raise InputError(f"{source} sets no current-context. Name a context with --context")
    raise InputError(
        f"there is no kubeconfig at {source}. Name one with --kubeconfig, "
        "or start a cluster to try things on with `lahar sandbox`"
    )


def _in_pod() -> bool:
    named = os.environ.get("KUBERNETES_SERVICE_HOST") and os.environ.get("KUBERNETES_SERVICE_PORT")
    return bool(named) and (SERVICE_ACCOUNT / "token").is_file()


def _service_account() -> Kubeconfig:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return Kubeconfig(
        clusters={"": Cluster(server, certificate_authority=str(SERVICE_ACCOUNT / "ca.crt"))},
        users={"": User(token_file=str(SERVICE_ACCOUNT / "token"))},
        contexts={"": Context()},
    )


def _default_namespace() -> str:
    if not _in_pod():
        return "default"
    file = SERVICE_ACCOUNT / "namespace"
    own = os.environ.get("POD_NAMESPACE") or (file.is_file() and file.read_text().strip())
    return own or "default"


async def _from_context(config: Kubeconfig, name: str, server: str | None) -> Credentials:
    context = config.contexts[name]
    cluster = config.clusters.get(context.cluster, Cluster())
    if server:
        cluster = replace(cluster, server=server, tls_server_name="")
    if not cluster.server:
        raise InputError(f"cluster {context.cluster!r} is not defined, or has no server")
    url = _server_url(cluster.server)
    authority = _contents(
        "certificate-authority", cluster.certificate_authority, cluster.certificate_authority_data
    )
    user = config.users.get(context.user)
    if user is None and context.user and url.scheme == "https":
        raise InputError(f"user {context.user!r} is not defined, or lacks the key user")
    user = user or User()
    found = Credentials(
        server=str(url).rstrip("/"),
        tls=_tls_context(authority, cluster.insecure_skip_tls_verify),
        headers=_impersonation(user),
        server_name=(url.scheme == "https" and cluster.tls_server_name) or None,
        proxy=proxy_for(url, cluster.proxy_url),
        namespace=context.namespace or _default_namespace(),
        context=name,
    )
    if cluster.disable_compression or is_loopback(url):  # there, gzip only costs both sides time
        found.headers.append(("Accept-Encoding", "identity"))
    if url.scheme == "https" or is_loopback(url):  # no secret crosses a network in the clear
        if not _use_stored_identity(found, user) and user.exec:
            with at("exec"):
                _use_exec_identity(found, await run_plugin(user.exec, cluster, authority))
        if (provider := user.auth_provider) and not (user.token or user.token_file):
            with at("auth-provider"):
                file = config.user_files[context.user]
                _use_token(found, await oidc.id_token(provider, context.user, file))
    for header, value in found.headers:
        if not value.isprintable():
            raise InputError(f"the value for the header {header} has a control character")
    return found


def _server_url(text: str) -> URL:
    try:
        url = URL(text if "://" in text else f"https://{text}")
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise InputError("server is not an http or https URL")
    if url.user or url.password:
        raise InputError("server: a user or a password in the URL is not supported")
    return url.with_query(None).with_fragment(None)


def _impersonation(user: User) -> Headers:
    if not user.as_user:
        if user.as_uid or user.as_groups or user.as_user_extra:
            raise InputError("as-uid, as-groups and as-user-extra need `as` too")
        return []
    headers = [("Impersonate-User", user.as_user)]
    headers += [("Impersonate-Uid", user.as_uid)] if user.as_uid else []
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return headers


def _use_stored_identity(found: Credentials, user: User) -> bool:
    """Add the user's own certificate, and token or password. Returns whether there is any."""
    if user.exec and user.auth_provider:
        raise InputError("a user cannot have both exec and auth-provider")
    certificate = _contents(
        "client-certificate", user.client_certificate, user.client_certificate_data
    )
    if certificate:
        key = _contents("client-key", user.client_key, user.client_key_data)
        _use_certificate(found, certificate, key)
    token = user.token
    if user.token_file:
        found.stale_at = time.monotonic() + _TOKEN_SECONDS
        if not token or Path(user.token_file).is_file():
            token = (
                _contents("tokenFile", user.token_file, "").decode(errors="replace").strip()
                or token
            )
        if not token:
            raise InputError(f"tokenFile: {user.token_file} is empty")
    if token and (user.username or user.password):
        raise InputError("a user cannot have both a token and a username or password")
    _use_token(found, token)
    if user.username:
        pair = base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
        found.headers.append(("Authorization", f"Basic {pair}"))
    return bool(certificate or token or user.username)


def _use_exec_identity(found: Credentials, status: ExecStatus) -> None:
    _use_token(found, status.token or "")
    if (certificate := status.client_certificate_data) and (key := status.client_key_data):
        _use_certificate(found, certificate.encode(), key.encode())
    if expiry := status.expiration_timestamp:
        found.stale_at = time.monotonic() + expiry.timestamp() - time.time()


def _use_token(found: Credentials, token: str) -> None:
    if token:
        found.headers.append(("Authorization", f"Bearer {token.strip()}"))


def _use_certificate(found: Credentials, certificate: bytes, key: bytes) -> None:
    with NamedTemporaryFile(buffering=0) as file:  # ssl takes a key from nothing but a file
        file.write(certificate + b"\n" + key)
        try:
            found.tls.load_cert_chain(file.name, password="")
        except ssl.SSLError:
            raise InputError("client-certificate and client-key are not a pair in PEM") from None


def _contents(name: str, path: str, data: str) -> bytes:
    """The contents of the field `name`, which is a path, or of `name`-data."""
    if path and data:
        raise InputError(f"give {name} or {name}-data, not both")
    try:
        return Path(path).read_bytes() if path else base64.b64decode(data)
    except OSError as error:
        raise InputError(f"{name}: cannot read {path}: {error.strerror}") from None
    except ValueError:
        raise InputError(f"{name}-data is not base64") from None


def _tls_context(authority: bytes, insecure: bool) -> ssl.SSLContext:
    if authority and insecure:
        raise InputError("give certificate-authority or insecure-skip-tls-verify, not both")
    try:
        tls = ssl.create_default_context(cadata=authority.decode("ascii", "ignore") or None)
    except ssl.SSLError:
        raise InputError("certificate-authority holds no certificate in PEM") from None
    # Python 3.13 is stricter than Go, and would refuse the authorities of many older clusters.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as in Go, an intermediate can be trusted
    if insecure:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    return tls
