"""The token of a kubeconfig's `auth-provider: oidc`."""

import base64
import json
import logging
import ssl
import time
from pathlib import Path

import aiohttp

from lahar.api.documents import format_yaml
from lahar.api.errors import InputError
from lahar.kube.kubeconfig import AuthProvider, read_document

log = logging.getLogger(__name__)

_MARGIN_SECONDS = 10


async def id_token(provider: AuthProvider, user: str, file: Path) -> str:
    """Return the stored token, refreshed if it has expired. `file` is the user's kubeconfig."""
    if provider.name != "oidc":
        raise InputError(f"{provider.name!r} is not supported; use its exec plugin")
    config = provider.config
    if config.get("id-token") and _expiry(config["id-token"]) > time.time() + _MARGIN_SECONDS:
        return config["id-token"]
    for key in ("refresh-token", "idp-issuer-url", "client-id"):
        if not config.get(key):
            raise InputError(f"there is no valid id-token, and no {key} to get one with")
    tokens = await _refresh(config)
    _store(tokens, user, file)
    return tokens["id-token"]


def _expiry(token: str) -> float:
    try:
        _, claims, _ = token.split(".")
        return float(json.loads(base64.urlsafe_b64decode(claims + "==")).get("exp", 0))
    except (ValueError, TypeError, AttributeError):
        raise InputError("id-token is not a JSON Web Token") from None


async def _refresh(config: dict[str, str]) -> dict[str, str]:
    from kubernetes_asyncio.config import ConfigException  # it takes 0.4 s and 36 MiB
    from kubernetes_asyncio.config.openid import OpenIDRequestor

    issuer = config["idp-issuer-url"]
    try:
        # Always a context: with none, the library would trust any issuer.
        tls = ssl.create_default_context(
            cafile=config.get("idp-certificate-authority") or None,
            cadata=base64.b64decode(config.get("idp-certificate-authority-data", "")).decode()
            or None,
        )
        secret = config.get("client-secret", "")
        requestor = OpenIDRequestor(config["client-id"], secret, issuer, tls)
        answer = await requestor.refresh_token(config["refresh-token"])
        refresh_token = answer.get("refresh_token") or config["refresh-token"]
        return {"id-token": answer["id_token"], "refresh-token": refresh_token}
    except (ConfigException, aiohttp.ClientError, OSError, ValueError, KeyError) as error:
        # Not its text, which may hold the request.
        raise InputError(f"{issuer} gave no new id-token: {type(error).__name__}") from None


def _store(tokens: dict[str, str], user: str, file: Path) -> None:
    """Save new tokens in the kubeconfig, as an issuer may accept a refresh token only once."""
    document = read_document(file)
    for each in document.get("users", ()):
        if each.get("name", "") == user:
            each["user"]["auth-provider"]["config"] |= tokens
    try:
        file.write_text(format_yaml(document))
    except OSError as error:
        log.warning("Cannot save the new id-token in %s: %s", file, error.strerror)
