"""Requires the API key on every route except those that reveal nothing about the model."""

from secrets import compare_digest

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from sigmaserve.api.paths import PUBLIC_ROUTES, STATIC_PREFIX, get_route_name
from sigmaserve.api.problems import create_problem_response
from sigmaserve.telemetry.metrics import Metrics


class ApiKeyMiddleware:
    def __init__(self, app: ASGIApp, api_key: str, metrics: Metrics) -> None:
        self._app = app
        self._api_key = api_key.encode()
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and not (
            _is_public_route(get_route_name(scope)) or self._has_valid_key(scope)
        ):
            self._metrics.record_rejection("unauthorised")
            detail = "Send the server's API key in the header `Authorization: Bearer KEY`."
            app = create_problem_response(401, detail, headers={"WWW-Authenticate": "Bearer"})
        await app(scope, receive, send)

    def _has_valid_key(self, scope: Scope) -> bool:
        scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and compare_digest(
            token.strip().encode("latin-1"), self._api_key
        )


def _is_public_route(name: str) -> bool:
    return name in PUBLIC_ROUTES or name.startswith(STATIC_PREFIX)
