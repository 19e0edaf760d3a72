"""Sends the requests of both HTTP clients, and retries those that get status 503."""

import random
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any

import anyio
import httpx

from sigmaserve.client.errors import ServiceError
from sigmaserve.loopback import is_loopback_host

_DEFAULT_TIMEOUT_SECONDS = 90.0  # above the server's deadline, whose error is more informative
_DEFAULT_RETRY_DELAY_SECONDS = 1.0
# A random delay in this range is added, so that clients rejected together do not retry together.
_JITTER_RANGE_SECONDS = (0.05, 0.3)


class RetryingTransport[HttpClient: httpx.Client | httpx.AsyncClient]:
    """Wraps an httpx client, and retries status 503 for up to `retry_seconds`.

    It is not passed to httpx as `transport=`. With that option, httpx would ignore `verify` and
    the proxy variables, and requests through `mounts` would not be retried.
    """

    def __init__(
        self,
        http_client_class: type[HttpClient],
        url: str,
        api_key: str | None,
        retry_seconds: float,
        httpx_options: Mapping[str, Any],
    ) -> None:
        options = {"timeout": _DEFAULT_TIMEOUT_SECONDS, **httpx_options}
        base_url = httpx.URL(url if "://" in url else f"http://{url}")
        if is_loopback_host(base_url.host) and "proxy" not in options:
            # Otherwise HTTP_PROXY would receive the API key and the content.
            proxy_bypass = {f"all://{base_url.netloc.decode()}": None}
            options["mounts"] = proxy_bypass | dict(options.get("mounts") or {})
        self._http_client: HttpClient = http_client_class(base_url=base_url, **options)
        if api_key:
            self._http_client.headers["Authorization"] = f"Bearer {api_key.strip()}"
        self._retry_seconds = retry_seconds

    def send(
        self: "RetryingTransport[httpx.Client]", method: str, route: str, **content: Any
    ) -> httpx.Response:
        """Return the last response, or raise `ServiceError`. `content` is `files` or `json`."""
        deadline = time.monotonic() + self._retry_seconds
        with self._translate_errors():
            while True:
                response = self._http_client.request(method, route, **content)
                if (delay_seconds := _compute_retry_delay(response, deadline)) is None:
                    return response
                time.sleep(delay_seconds)

    async def asend(
        self: "RetryingTransport[httpx.AsyncClient]",
        method: str,
        route: str,
        **content: Any,
    ) -> httpx.Response:
        deadline = time.monotonic() + self._retry_seconds
        with self._translate_errors():
            while True:
                response = await self._http_client.request(method, route, **content)
                if (delay_seconds := _compute_retry_delay(response, deadline)) is None:
                    return response
                await anyio.sleep(delay_seconds)

    def close(self: "RetryingTransport[httpx.Client]") -> None:
        self._http_client.close()

    async def aclose(self: "RetryingTransport[httpx.AsyncClient]") -> None:
        await self._http_client.aclose()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except httpx.TransportError as error:
            # The message of a protocol error may quote a header, which may be the API key.
            cause = error if isinstance(error, httpx.NetworkError) else type(error).__name__
            address = self._http_client.base_url.netloc.decode()
            raise ServiceError(
                f"{address} did not respond ({cause}); check that the server is running"
            ) from error


def _compute_retry_delay(response: httpx.Response, deadline: float) -> float | None:
    """Return the seconds to wait before the next attempt, or `None` if `response` is final."""
    if response.status_code != HTTPStatus.SERVICE_UNAVAILABLE:
        return None
    delay_seconds = _parse_retry_after(response.headers.get("Retry-After", ""))
    delay_seconds += random.uniform(*_JITTER_RANGE_SECONDS)
    return delay_seconds if time.monotonic() + delay_seconds < deadline else None


def _parse_retry_after(header: str) -> float:
    """Convert seconds or an HTTP date to a delay. Any other value gives the default delay."""
    with suppress(ValueError):
        if header.isdigit():
            return int(header)
        return max(parsedate_to_datetime(header).timestamp() - time.time(), 0)
    return _DEFAULT_RETRY_DELAY_SECONDS
