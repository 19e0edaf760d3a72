"""The synchronous and asynchronous HTTP clients."""

import asyncio
from collections import deque
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, Self, Unpack

import anyio
import httpx
from anyio import to_thread
from pydantic import BaseModel

from sigmafuse.core.errors import InputError
from sigmaserve.client.batch import BatchOutcome, Chunk, build_chunks, predict_chunks
from sigmaserve.client.fields import RequestFields, build_request
from sigmaserve.client.transport import RetryingTransport
from sigmaserve.client.wire_format import (
    build_chunk_request,
    build_form,
    parse_chunk_response,
    parse_response,
)
from sigmaserve.schemas import ExplainResponse, ModelResponse, PredictRequest, PredictResponse

_DEFAULT_URL = "http://127.0.0.1:8000"
_DEFAULT_RETRY_SECONDS = 60.0
# Further calls wait before they read their files, so that gathering thousands of calls exhausts
# neither this process's memory nor the server.
_MAX_CONCURRENT_REQUESTS = 32
_MAX_CONCURRENT_CHUNKS = 8


class _BaseClient[HttpClient: httpx.Client | httpx.AsyncClient]:
    _http_client_class: type[HttpClient]

    def __init__(
        self,
        url: str = _DEFAULT_URL,
        *,
        api_key: str | None = None,
        retry_seconds: float = _DEFAULT_RETRY_SECONDS,
        **httpx_options: Any,
    ) -> None:
        """Status 503 is retried for up to `retry_seconds`.

        Other options, such as `timeout` and `verify`, are passed to httpx.
        """
        self._transport = RetryingTransport(
            self._http_client_class, url, api_key, retry_seconds, httpx_options
        )


class Client(_BaseClient[httpx.Client]):
    """A client of a running server. It is thread-safe."""

    _http_client_class = httpx.Client

    def predict(self, **fields: Unpack[RequestFields]) -> PredictResponse:
        """Return a prediction for every subset of the modalities, and a sigma for every token."""
        return self._post_fields("predict", fields, PredictResponse)

    def predict_batch(
        self, items: Iterable[RequestFields], **defaults: Unpack[RequestFields]
    ) -> list[BatchOutcome]:
        """Return the result of `predict`, or the error that it would raise, for each item."""
        chunks = build_chunks(items, defaults)
        return predict_chunks(self._predict_chunk, chunks, _MAX_CONCURRENT_CHUNKS)

    def explain(self, **fields: Unpack[RequestFields]) -> ExplainResponse:
        """Return the result of `predict`, with heatmaps and each modality's contribution."""
        return self._post_fields("explain", fields, ExplainResponse)

    def model(self) -> ModelResponse:
        """Return the model's labels, modalities, limits and other metadata."""
        return parse_response(self._transport.send("GET", "model"), ModelResponse)

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def _post_fields[Body: BaseModel](
        self, route: str, fields: RequestFields, body_class: type[Body]
    ) -> Body:
        form = build_form(build_request(fields))
        return parse_response(self._transport.send("POST", route, files=form), body_class)

    def _predict_chunk(self, requests: Sequence[PredictRequest]) -> list[BatchOutcome]:
        route, content = build_chunk_request(requests)
        return parse_chunk_response(self._transport.send("POST", route, **content), len(requests))


class AsyncClient(_BaseClient[httpx.AsyncClient]):
    """The asynchronous form of `Client`. It reads and encodes files on a worker thread."""

    _http_client_class = httpx.AsyncClient

    @cached_property
    def _request_semaphore(self) -> anyio.Semaphore:
        return anyio.Semaphore(_MAX_CONCURRENT_REQUESTS)

    async def predict(self, **fields: Unpack[RequestFields]) -> PredictResponse:
        return await self._post_fields("predict", fields, PredictResponse)

    async def predict_batch(
        self, items: Iterable[RequestFields], **defaults: Unpack[RequestFields]
    ) -> list[BatchOutcome]:
        chunks, outcomes = build_chunks(items, defaults), []
        running_tasks = deque[asyncio.Task[list[BatchOutcome]]]()
        try:
            while chunk := await to_thread.run_sync(next, chunks, None):
                running_tasks.append(asyncio.create_task(self._predict_chunk(chunk)))
                if len(running_tasks) == _MAX_CONCURRENT_CHUNKS:
                    outcomes += await running_tasks.popleft()
            while running_tasks:
                outcomes += await running_tasks.popleft()
        finally:
            for task in running_tasks:
                task.cancel()
            await asyncio.gather(*running_tasks, return_exceptions=True)
        return outcomes

    async def explain(self, **fields: Unpack[RequestFields]) -> ExplainResponse:
        return await self._post_fields("explain", fields, ExplainResponse)

    async def model(self) -> ModelResponse:
        return parse_response(await self._transport.asend("GET", "model"), ModelResponse)

    async def aclose(self) -> None:
        await self._transport.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception_info: object) -> None:
        await self.aclose()

    async def _post_fields[Body: BaseModel](
        self, route: str, fields: RequestFields, body_class: type[Body]
    ) -> Body:
        async with self._request_semaphore:
            form = build_form(await to_thread.run_sync(build_request, fields))
            response = await self._transport.asend("POST", route, files=form)
            return parse_response(response, body_class)

    async def _predict_chunk(self, requests: Chunk) -> list[BatchOutcome]:
        if isinstance(requests, InputError):
            return [requests]
        route, content = build_chunk_request(requests)
        async with self._request_semaphore:
            response = await self._transport.asend("POST", route, **content)
        return parse_chunk_response(response, len(requests))
