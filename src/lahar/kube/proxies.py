"""Chooses the proxy for an API server, by the rules of Go's HTTP client.

Python's own rules differ: they know no CIDR blocks, and send loopback addresses to the proxy.
"""

import os
from contextlib import suppress
from ipaddress import ip_address, ip_network

from yarl import URL

from lahar.api.errors import InputError


def proxy_for(server: URL, proxy_url: str) -> str | None:
    """A kubeconfig's `proxy_url`, else the environment's proxy unless NO_PROXY exempts `server`."""
    if proxy_url:
        return _checked(proxy_url, "proxy-url")
    variable = f"{server.scheme.upper()}_PROXY"
    proxy = _from_environment(variable)
    exempt = _from_environment("NO_PROXY").lower().split(",")
    if not proxy or is_loopback(server) or any(_covers(each.strip(), server) for each in exempt):
        return None
    return _checked(proxy if "://" in proxy else f"http://{proxy}", variable)


def is_loopback(server: URL) -> bool:
    with suppress(ValueError):
        return ip_address(server.host or "").is_loopback
    return server.host == "localhost"


def _from_environment(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _covers(entry: str, server: URL) -> bool:
    """Whether an entry of NO_PROXY names `server`."""
    if entry == "*":
        return True
    host = server.host or ""
    entry = entry.removesuffix(f":{server.port}")
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry.strip("[]"), strict=False)
    if entry.startswith((".", "*.")):
        return host.endswith(entry.removeprefix("*"))
    return bool(entry) and f".{host}".endswith(f".{entry}")


def _checked(proxy: str, source: str) -> str:
    """Validate a proxy's URL. The errors do not quote it, as it may hold a password."""
    try:
        url = URL(proxy)
    except ValueError:
        url = URL()
    if url.scheme.startswith("socks"):
        raise InputError(f"{source}: SOCKS proxies are not supported; only http and https are")
    if url.scheme not in ("http", "https") or not url.host:
        raise InputError(f"{source} is not an http or https URL")
    return proxy
