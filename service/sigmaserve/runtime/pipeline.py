"""Runs a request's stages on worker threads, so that the event loop performs only I/O."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from threading import Event, Semaphore
from typing import NamedTuple

from anyio import CancelScope, CapacityLimiter, to_thread

from sigmafuse.core.batching import MAX_TEXT_BATCH_SIZE
from sigmafuse.core.cancellation import (
    RequestCancelledError,
    acquire_cancellable,
    cancel_event,
    raise_if_cancelled,
)
from sigmafuse.core.cpu import get_core_count
from sigmafuse.core.memory import Budget, track_memory
from sigmafuse.engine.scheduler import BatchScheduler, Job
from sigmafuse.inference.labels import LabelSet
from sigmafuse.inference.predictor import BasePredictor
from sigmafuse.inference.preprocessing import PreprocessedSample
from sigmaserve.runtime.responses import ResponseBuilder
from sigmaserve.runtime.stages import predict_samples, preprocess_request, resolve_labels
from sigmaserve.schemas import PredictRequest
from sigmaserve.telemetry.metrics import Metrics

_MODALITIES_BY_DESCENDING_COST = ("video", "audio", "image", "text")
_THREADS_PER_POOL = 64  # most of them are blocked while batches form and run
_SHARED_BATCH_WORKER_COUNT = 2  # one runs Python code while the other waits for the encoder


class _TextItem(NamedTuple):
    predictor: BasePredictor
    request: PredictRequest
    label_set: LabelSet
    cancel_event: Event | None


class _WorkerPool:
    """Serves the requests of one costliest modality, so that a text never queues behind videos."""

    def __init__(self) -> None:
        self.decode_semaphore = Semaphore(get_core_count())
        self.decode_limiter = CapacityLimiter(_THREADS_PER_POOL)
        # A decoded request holds memory, so it must not queue behind threads that wait for memory.
        self.predict_limiter = CapacityLimiter(_THREADS_PER_POOL)


class Pipeline:
    def __init__(self, metrics: Metrics, memory_budget: Budget) -> None:
        self._metrics = metrics
        self._memory_budget = memory_budget
        self._pools = {name: _WorkerPool() for name in _MODALITIES_BY_DESCENDING_COST}
        self._cached_label_limiter = CapacityLimiter(get_core_count())
        self._new_label_limiter = CapacityLimiter(1)
        self._heatmap_limiter = CapacityLimiter(get_core_count())
        self._text_scheduler = BatchScheduler(self._run_text_batch, _SHARED_BATCH_WORKER_COUNT)

    async def run_request(
        self, predictor: BasePredictor, request: PredictRequest
    ) -> ResponseBuilder:
        if request.batch_key is not None:
            builder = await self._run_in_shared_batch(predictor, request)
        else:
            with track_memory(self._memory_budget):
                builder = await self._run_on_dedicated_thread(predictor, request)
        if not request.degrade:  # deliberate corruption would trigger the drift alerts
            self._metrics.record_result(builder.result, has_model_labels=not request.labels)
        return builder

    def close(self) -> None:
        self._text_scheduler.close()

    async def render_heatmaps[Output](self, render: Callable[[], Output]) -> Output:
        return await self._run_stage("heatmaps", self._heatmap_limiter, render)

    async def _run_in_shared_batch(
        self, predictor: BasePredictor, request: PredictRequest
    ) -> ResponseBuilder:
        """A short text costs less to encode than the thread switches and calls around that."""
        label_set = await self._embed_labels(predictor, request)
        item = _TextItem(predictor, request, label_set, cancel_event.get())
        job = Job[_TextItem, ResponseBuilder](
            item, (id(predictor), request.batch_key), MAX_TEXT_BATCH_SIZE
        )
        self._text_scheduler.submit([[job]])
        # Like a thread, a running batch cannot be interrupted. The request keeps its permit and
        # its model until the batch ends, so that the watchdog sees a batch that is stuck.
        with CancelScope(shield=True):
            await asyncio.wrap_future(job.future)
        return job.future.result()

    def _run_text_batch(self, items: Sequence[_TextItem]) -> list[ResponseBuilder]:
        predictor, label_set = items[0].predictor, items[0].label_set
        requests = [item.request for item in items]
        with self._metrics.time_stage("decode"):
            samples = [preprocess_request(predictor, request) for request in requests]
        if all(item.cancel_event and item.cancel_event.is_set() for item in items):
            raise RequestCancelledError
        return predict_samples(predictor, requests, samples, label_set)

    async def _run_on_dedicated_thread(
        self, predictor: BasePredictor, request: PredictRequest
    ) -> ResponseBuilder:
        pool = self._select_pool(request)

        def preprocess() -> PreprocessedSample:
            with acquire_cancellable(pool.decode_semaphore):
                return self._time_stage("decode", partial(preprocess_request, predictor, request))

        def predict(sample: PreprocessedSample, label_set: LabelSet) -> ResponseBuilder:
            return predict_samples(predictor, [request], [sample], label_set)[0]

        if request.uses_default_labels:  # one thread then runs both stages
            label_set = resolve_labels(predictor, request)
            return await to_thread.run_sync(
                lambda: predict(preprocess(), label_set), limiter=pool.decode_limiter
            )
        # Decoding comes first, so that an invalid file is refused before labels are embedded.
        sample = await to_thread.run_sync(preprocess, limiter=pool.decode_limiter)
        label_set = await self._embed_labels(predictor, request)
        return await to_thread.run_sync(predict, sample, label_set, limiter=pool.predict_limiter)

    def _select_pool(self, request: PredictRequest) -> _WorkerPool:
        names = (name for name in _MODALITIES_BY_DESCENDING_COST if name in request.inputs)
        return self._pools[next(names, "text")]

    async def _embed_labels(self, predictor: BasePredictor, request: PredictRequest) -> LabelSet:
        """Embed uncached labels in short steps, between which other requests can embed theirs."""
        if request.uses_default_labels:
            return resolve_labels(predictor, request)
        limiter, label_source = self._cached_label_limiter, predictor.label_source
        if request.labels:
            find_uncached = partial(label_source.find_uncached, request.labels, request.task)
            for batch in await self._run_stage("question", limiter, find_uncached):
                embed_batch = partial(label_source.cache_embeddings, batch)
                await self._run_stage("new_labels", self._new_label_limiter, embed_batch)
        return await self._run_stage(
            "question", limiter, partial(resolve_labels, predictor, request)
        )

    async def _run_stage[Output](
        self, stage: str, limiter: CapacityLimiter, function: Callable[[], Output]
    ) -> Output:
        return await to_thread.run_sync(self._time_stage, stage, function, limiter=limiter)

    def _time_stage[Output](self, stage: str, function: Callable[[], Output]) -> Output:
        raise_if_cancelled()
        with self._metrics.time_stage(stage):
            return function()
