"""Maps a request's path to the route name that the middleware and the metrics use."""

import re

from starlette.types import Scope

STATIC_PREFIX = "/static/"
HEALTH_ROUTES = frozenset({"/health/live", "/health/ready", "/v2/health/live", "/v2/health/ready"})
PUBLIC_ROUTES = HEALTH_ROUTES | {"/", "/docs", "/openapi.json"}
INFERENCE_ROUTES = frozenset({"/predict", "/predict/batch", "/explain", "/v2/infer"})
_V2_INFERENCE_PATH = re.compile("/v2/models/.*/infer", re.DOTALL)


def get_route_name(scope: Scope) -> str:
    """Return the path without `--root-path`, and without a model name that the client chose."""
    path: str = scope["path"].removeprefix(scope.get("root_path", "")) or "/"
    return "/v2/infer" if _V2_INFERENCE_PATH.match(path) else path
