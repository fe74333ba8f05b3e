"""Issues and rotates the webhooks' serving certificate.

The certificate is self-signed and lives in a Secret. The `caBundle` of the webhook configurations
has it and the one before it. A replica serves a new one only from the sync after that bundle was
published, so that no request fails during a rotation. Every replica runs this; a conflict means
that another was first.
"""

import asyncio
import logging
import ssl
from base64 import b64decode, b64encode
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from ipaddress import ip_address
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)
from cryptography.x509.oid import ExtendedKeyUsageOID

from lahar.api.core import Secret
from lahar.api.meta import Manifest, Resource
from lahar.kube.client import Client
from lahar.kube.transport import ApiError

log = logging.getLogger(__name__)

_ADMISSION = "admissionregistration.k8s.io/v1"
CONFIGURATIONS = tuple(
    Resource(_ADMISSION, kind, f"{kind.lower()}s", namespaced=False)
    for kind in ("ValidatingWebhookConfiguration", "MutatingWebhookConfiguration")
)
_LIFETIME = timedelta(days=365)
_RENEW_BEFORE = timedelta(days=120)
_CLOCK_SKEW = timedelta(hours=1)
_SYNC_SECONDS = 10
_RETRY_SECONDS = 1


class KeyPair(NamedTuple):
    """The contents of the Secret, in PEM."""

    certificate: bytes
    key: bytes
    ca_bundle: bytes


_SECRET_KEYS = ("tls.crt", "tls.key", "ca.crt")


class CertificateRotator:
    """Keeps `tls` current. The Secret and both webhook configurations are called `name`."""

    def __init__(self, client: Client, namespace: str, name: str) -> None:
        self.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._client = client
        self._namespace = namespace
        self._name = name
        self._serving = b""
        self._published = b""

    @property
    def ready(self) -> bool:
        return bool(self._serving)

    async def run(self) -> None:
        reported = ""
        while True:
            try:
                await self.reconcile(datetime.now(UTC))
                reported = ""
            except ApiError as error:
                if error.code != HTTPStatus.CONFLICT and str(error) != reported:
                    log.warning("Cannot sync the webhook's certificate: %s", error)
                reported = str(error)
            await asyncio.sleep(_RETRY_SECONDS if reported else _SYNC_SECONDS)

    async def reconcile(self, now: datetime) -> None:
        """Issue a certificate if one is due, publish the bundle, and load the one to serve."""
        found = [await self._client.get(each, "", self._name) for each in CONFIGURATIONS]
        targets = [hook["clientConfig"] for each in found for hook in each.get("webhooks", ())]
        key_pair = await self._ensure_key_pair(sorted(set(map(_host, targets))), now)
        bundle = b64encode(key_pair.ca_bundle).decode()
        for configuration in found:
            hooks = configuration.get("webhooks", ())
            if any(hook["clientConfig"].get("caBundle") != bundle for hook in hooks):
                for hook in hooks:
                    hook["clientConfig"]["caBundle"] = bundle
                await self._client.replace(configuration)
        may_wait = self.ready and self._serving in key_pair.ca_bundle
        if self._serving != key_pair.certificate and (
            self._published == key_pair.certificate or not may_wait
        ):
            self._serve(key_pair)
        self._published = key_pair.certificate

    async def _ensure_key_pair(self, hosts: Collection[str], now: datetime) -> KeyPair:
        secret = await self._client.find(Secret.resource, self._namespace, self._name)
        data = (secret or {}).get("data") or {}
        stored = KeyPair(*(b64decode(data.get(key, "")) for key in _SECRET_KEYS))
        certificate = _load_certificate(stored)
        if certificate and _is_current(certificate, hosts, now):
            return stored
        key_pair = _issue(hosts, now, stored.certificate if certificate else b"")
        data = {
            key: b64encode(pem).decode() for key, pem in zip(_SECRET_KEYS, key_pair, strict=True)
        }
        if secret is None:
            metadata = {"namespace": self._namespace, "name": self._name}
            secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}
            await self._client.create(secret | {"data": data})
        else:
            await self._client.replace(secret | {"data": data})
        log.info("Issued the webhook a certificate for %s", ", ".join(hosts))
        return key_pair

    def _serve(self, key_pair: KeyPair) -> None:
        with TemporaryDirectory() as directory:  # the ssl module reads keys only from files
            file = Path(directory, "identity.pem")
            file.write_bytes(key_pair.certificate + b"\n" + key_pair.key)
            self.tls.load_cert_chain(file)
        self._serving = key_pair.certificate


def _host(target: Manifest) -> str:
    if service := target.get("service"):
        return f"{service['name']}.{service['namespace']}.svc"
    return str(urlsplit(target["url"]).hostname)


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _load_certificate(key_pair: KeyPair) -> x509.Certificate | None:
    """Return the certificate, or None if the Secret is empty or damaged."""
    try:
        certificate = x509.load_pem_x509_certificate(key_pair.certificate)
        key = load_pem_private_key(key_pair.key, None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return None
    whole = (
        key.public_key() == certificate.public_key() and key_pair.certificate in key_pair.ca_bundle
    )
    return certificate if whole else None


def _is_current(certificate: x509.Certificate, hosts: Collection[str], now: datetime) -> bool:
    names = [
        name
        for extension in certificate.extensions
        if isinstance(extension.value, x509.SubjectAlternativeName)
        for name in extension.value
    ]
    fresh = (
        certificate.not_valid_before_utc <= now < certificate.not_valid_after_utc - _RENEW_BEFORE
    )
    return fresh and all(_general_name(host) in names for host in hosts)


def _issue(hosts: Collection[str], now: datetime, previous: bytes) -> KeyPair:
    key = ec.generate_private_key(ec.SECP256R1())
    serial = x509.random_serial_number()
    # Verifiers look an issuer up by its name, so two in one bundle must not share one.
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"lahar-webhook-{serial:x}")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), serial)
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + _LIFETIME)
        .add_extension(x509.SubjectAlternativeName(map(_general_name, hosts)), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(Encoding.PEM)
    )
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return KeyPair(certificate, private, certificate + previous)
