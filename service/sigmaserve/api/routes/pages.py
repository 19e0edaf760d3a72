"""Serves the playground's files. Like Swagger UI, the page loads nothing from another origin."""

from pathlib import Path
from typing import Any

from fastapi import FastAPI, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from sigmaserve.api.paths import STATIC_PREFIX

DOCS_STATIC_PATH = f"{STATIC_PREFIX}docs"
_STATIC_DIRECTORY = Path(__file__).parents[1] / "static"
_RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; "
    "media-src blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-cache",
}


class _RevalidatedStaticFiles(StaticFiles):
    """Makes browsers revalidate, so that they run no cached script after an upgrade."""

    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers.update(_RESPONSE_HEADERS)
        return response


def add_playground_routes(app: FastAPI) -> None:
    @app.get("/", include_in_schema=False)
    async def get_playground() -> FileResponse:
        return FileResponse(_STATIC_DIRECTORY / "index.html", headers=_RESPONSE_HEADERS)

    app.mount(STATIC_PREFIX, _RevalidatedStaticFiles(directory=_STATIC_DIRECTORY))
