"""HTTP to the API server: authentication, throttling and errors."""

import asyncio
import logging
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from http import HTTPStatus
from importlib.metadata import version

import aiohttp
import msgspec
from yarl import URL

from lahar.api.errors import InputError
from lahar.kube.credentials import Credentials

log = logging.getLogger(__name__)

JSON = "application/json"
Query = Mapping[str, str | int]
REQUEST_SECONDS = 70  # just over the server's own limit, so that its answer comes first
_CONNECT_SECONDS = 10
_MAX_RETRY_AFTER = 30
_MAX_WARNINGS = 100
_WARNING = re.compile(r'299 \S+ "(.*)"')


class ApiError(Exception):
    """The API server refused a request, or, with `code` 0, did not answer."""

    def __init__(
        self, code: int, message: str, reason: str = "", retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.code = code
        self.reason = reason
        self.retry_after = retry_after

    @property
    def ambiguous(self) -> bool:
        """The request may have taken effect."""
        return self.code >= 500 or (self.code == 0 and not isinstance(self, UnreachableError))


class UnreachableError(ApiError):
    """No connection could be made, so nothing was sent."""


class Status(msgspec.Struct):
    code: int = 0
    reason: str = ""
    message: str = ""


class Transport:
    """A pool of connections. A refused credential is loaded afresh and tried once more."""

    def __init__(
        self, credentials: Credentials, reload: Callable[[], Awaitable[Credentials]]
    ) -> None:
        self.credentials = credentials
        self.server = credentials.server
        self.warnings: dict[str, None] = {}
        """The server's distinct Warning headers, in order."""
        self._reload = reload
        self._reloading = asyncio.Lock()
        self._reload_after = 0.0
        self._session = aiohttp.ClientSession(
            # Watches hold their connections, so the callers limit what is in flight, not the pool.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=60),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": f"lahar/{version('lahar')}", "Accept": JSON},
        )

    async def close(self) -> None:
        await self._session.close()

    @asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Query | None = None,
        content_type: str = JSON,
        seconds: float = REQUEST_SECONDS,
        permit: Callable[[], Awaitable[None]] | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Make one request. Every failure, also while its answer is read, is an ApiError.

        `permit` is awaited before each attempt, as renewing credentials can outlast a lease.
        """
        url = URL(self.server + path, encoded=True)
        if query:
            url = url.with_query(query)
        data = None if body is None else msgspec.json.encode(body)
        if time.monotonic() > self.credentials.stale_at:
            await self._renew(self.credentials)
        try:
            for may_renew in (True, False):
                if permit:
                    await permit()
                used = self.credentials
                async with self._session.request(
                    method,
                    url,
                    data=data,
                    headers=[("Content-Type", content_type), *used.headers],
                    ssl=used.tls,
                    server_hostname=used.server_name,
                    proxy=used.proxy,
                    allow_redirects=False,
                    timeout=aiohttp.ClientTimeout(total=seconds, connect=_CONNECT_SECONDS),
                ) as response:
                    for header in response.headers.getall("Warning", ()):
                        self._record_warning(header)
                    if response.status < 300:
                        yield response
                        return
                    refusal = _refusal(response, await response.read())
                unauthorized = refusal.code == HTTPStatus.UNAUTHORIZED
                if not (unauthorized and may_renew and await self._renew(used)):
                    raise refusal
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            cause = getattr(error, "os_error", None) or error
            raise self._unreachable(cause) from None
        except aiohttp.ClientHttpProxyError as error:
            raise self._unreachable(f"{error.status} {error.message}") from None
        except TimeoutError:
            raise ApiError(0, f"no answer from {self.server} in {seconds:.0f} s") from None
        except (aiohttp.ClientError, OSError) as error:
            # Not its text, which may hold the request's headers.
            cause = type(error).__name__
            raise ApiError(0, f"lost the connection to {self.server}: {cause}") from None

    def _record_warning(self, warning: str) -> None:
        found = _WARNING.fullmatch(warning)
        if found and len(self.warnings) < _MAX_WARNINGS:
            self.warnings[re.sub(r"\\(.)", r"\1", found[1])] = None

    def _unreachable(self, cause: object) -> UnreachableError:
        proxy = self.credentials.proxy
        way = f" through the proxy {URL(proxy).origin()}" if proxy else ""
        return UnreachableError(0, f"cannot reach {self.server}{way}: {cause}")

    async def _renew(self, used: Credentials) -> bool:
        """Reload the credentials. Return True if they are now newer than `used`."""
        async with self._reloading:
            if self.credentials is used and time.monotonic() >= self._reload_after:
                try:
                    renewed = await self._reload()
                    if renewed.server != self.server:
                        raise InputError(
                            f"the kubeconfig now names another server, {renewed.server}"
                        )
                    self.credentials = renewed
                except InputError as error:
                    log.warning("Cannot renew credentials: %s", error)
                self._reload_after = time.monotonic() + 1  # an exec plugin may be costly
        return self.credentials is not used


def _refusal(response: aiohttp.ClientResponse, body: bytes) -> ApiError:
    try:
        status = msgspec.json.decode(body, type=Status)
    except msgspec.DecodeError:  # a proxy's page, or the server's plain-text 404
        status = Status()
    message = status.message or f"{response.status} {response.reason}"
    throttled = response.status == HTTPStatus.TOO_MANY_REQUESTS
    retry_after = 1 if throttled else None
    header = response.headers.get("Retry-After", "")
    if header.isdecimal() and (throttled or response.status >= 500):
        retry_after = min(int(header), _MAX_RETRY_AFTER)
    return ApiError(response.status, message, status.reason, retry_after)
