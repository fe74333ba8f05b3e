"""Where the API server is, and how to prove who we are."""

import math
import os
import ssl
import sys
import time
from dataclasses import dataclass, field, replace
from importlib.util import find_spec, module_from_spec
from pathlib import Path

import yaml
from yarl import URL

from lahar.api.errors import InputError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_TOKEN_SECONDS = 60  # the kubelet replaces a pod's token well before it expires


@dataclass(frozen=True, slots=True)
class Credentials:
    server: str
    tls: ssl.SSLContext
    authorization: str = field(default="", repr=False)
    server_name: str | None = None
    proxy: str | None = field(default=None, repr=False)
    namespace: str = "default"
    stale_at: float = math.inf
    """When, on the monotonic clock, to load them again without waiting for a refusal."""


async def load_credentials(
    kubeconfig: Path | None, context: str | None = None, server: str | None = None
) -> Credentials:
    """From `kubeconfig`, else $KUBECONFIG, else the pod's service account, else ~/.kube/config.

    `server` replaces the address found there.
    """
    paths = str(kubeconfig or os.environ.get("KUBECONFIG", ""))
    if not paths and "KUBERNETES_SERVICE_HOST" in os.environ:
        found = _in_cluster()
    else:
        found = await _from_kubeconfig(paths or "~/.kube/config", context)
    server = (server or found.server).rstrip("/")
    return replace(found, server=server if "://" in server else f"https://{server}")


def _in_cluster() -> Credentials:
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    port = int(os.environ.get("KUBERNETES_SERVICE_PORT", "443"))
    try:
        return Credentials(
            server=str(URL.build(scheme="https", host=host, port=port)),
            tls=_trusting(str(SERVICE_ACCOUNT / "ca.crt")),
            authorization=f"Bearer {(SERVICE_ACCOUNT / 'token').read_text().strip()}",
            namespace=(SERVICE_ACCOUNT / "namespace").read_text().strip(),
            stale_at=time.monotonic() + _TOKEN_SECONDS,
        )
    except OSError as error:
        raise InputError(f"cannot read the service account in {SERVICE_ACCOUNT}: {error}") from None


async def _from_kubeconfig(paths: str, context: str | None) -> Credentials:
    if not any(Path(path).expanduser().is_file() for path in paths.split(os.pathsep)):
        raise InputError(
            f"there is no kubeconfig at {paths}. Name one with --kubeconfig, "
            "or start a cluster to try things on with `lahar sandbox`"
        )
    _import_loader()
    from kubernetes_asyncio.client import Configuration
    from kubernetes_asyncio.config import ConfigException, load_kube_config

    loaded = Configuration()
    try:
        loader = await load_kube_config(paths, context, loaded, persist_config=False)
        tls = _trusting(loaded.ssl_ca_cert)
        if loaded.cert_file:
            tls.load_cert_chain(loaded.cert_file, loaded.key_file)
    except yaml.MarkedYAMLError as error:  # its full text would quote the line, token and all
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{paths}: line {line} is not valid YAML") from None
    except (ConfigException, OSError) as error:
        # The loader names a place by printing all that is in it, credentials included.
        raise InputError(f"{paths}: {str(error).partition('/{')[0]}") from None
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError):
        raise InputError(f"{paths} is not a kubeconfig") from None
    if not loaded.verify_ssl:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    return Credentials(
        server=str(loaded.host),
        tls=tls,
        authorization=loaded.api_key.get("BearerToken", "").strip(),
        server_name=loaded.tls_server_name,
        proxy=loaded.proxy,
        namespace=(loader.current_context or {})["context"].get("namespace") or "default",
    )


def _import_loader() -> None:
    """Import the library's kubeconfig loader without its model classes, which take 35 MiB.

    Its packages import all of those as they initialize, so these three are left uninitialized.
    """
    if "kubernetes_asyncio" in sys.modules:
        return
    for name in ("", ".client", ".client.models"):
        spec = find_spec(f"kubernetes_asyncio{name}")
        assert spec
        sys.modules[spec.name] = module_from_spec(spec)
    from kubernetes_asyncio.client.api_client import ApiClient
    from kubernetes_asyncio.client.configuration import Configuration

    client = sys.modules["kubernetes_asyncio.client"]
    vars(client).update(ApiClient=ApiClient, Configuration=Configuration)


def _trusting(authority: str | None) -> ssl.SSLContext:
    tls = ssl.create_default_context(cafile=authority)
    # Python 3.13 is stricter than Go, and would refuse the authorities of many older clusters.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return tls
