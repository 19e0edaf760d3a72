"""Refuses requests that a foreign web page makes through a visitor's browser.

`Origin` reveals a cross-site request. `Host` reveals DNS rebinding, in which the page's own
domain is made to resolve to this server.
"""

import socket
from fnmatch import fnmatchcase
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from sigmaserve.api.problems import create_problem_response
from sigmaserve.loopback import is_loopback_host, parse_ip_address
from sigmaserve.settings import Settings
from sigmaserve.telemetry.metrics import Metrics, RejectionReason

_HOST_CACHE_SIZE = 16
_DETAIL_BY_REASON = {
    "host": "The `Host` header names a host that this server does not serve. "
    "Add the name to --allowed-hosts.",
    "origin": "The `Origin` header names another site. Add that origin to --cors-origins.",
}


class OriginCheckMiddleware:
    """Checks `Host` and `Origin`. With an API key, only an explicit list of hosts is enforced."""

    def __init__(self, app: ASGIApp, settings: Settings, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics
        self._has_api_key = settings.api_key is not None
        self._allowed_hosts = settings.allowed_hosts
        self._cors_origins = settings.cors_origins
        self._server_names = {settings.host.lower(), socket.gethostname().lower()}
        self._is_host_allowed = lru_cache(_HOST_CACHE_SIZE)(self._check_host)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and (
            reason := self._find_rejection_reason(Headers(scope=scope))
        ):
            self._metrics.record_rejection(reason)
            app = create_problem_response(403, _DETAIL_BY_REASON[reason])
        await app(scope, receive, send)

    def _find_rejection_reason(self, headers: Headers) -> RejectionReason | None:
        host, origin = headers.get("host", "").lower(), headers.get("origin", "").lower()
        if host and not self._is_host_allowed(host):
            return "host"
        if origin and not (self._has_api_key or self._is_origin_allowed(origin, host)):
            return "origin"
        return None

    def _check_host(self, host: str) -> bool:
        name = _parse_host_name(f"//{host}")
        if self._has_api_key and not self._allowed_hosts:
            return True
        # DNS rebinding needs a domain name, so every IP address is safe.
        if name in self._server_names or parse_ip_address(name) or is_loopback_host(name):
            return True
        return any(fnmatchcase(name, pattern) for pattern in self._allowed_hosts)

    def _is_origin_allowed(self, origin: str, host: str) -> bool:
        return (
            origin.partition("://")[2] == host
            or not {origin, "*"}.isdisjoint(self._cors_origins)
            # A reverse proxy may replace `Host`, or drop its port.
            or _parse_host_name(origin) in self._allowed_hosts
        )


def _parse_host_name(url: str) -> str:
    try:
        return (urlsplit(url).hostname or "").removesuffix(".")
    except ValueError:
        return url
