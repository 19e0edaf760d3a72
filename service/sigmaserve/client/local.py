"""A client for a model in this process."""

import os
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self, Unpack

from sigmafuse.core.batching import run_isolating_failures
from sigmafuse.core.devices import BackendChoice, DeviceChoice, PrecisionChoice
from sigmafuse.core.errors import SigmafuseError
from sigmafuse.core.limits import Limits
from sigmafuse.inference.options import ModelOptions
from sigmaserve.client.batch import BatchOutcome, build_chunks, predict_chunks
from sigmaserve.client.fields import RequestFields, build_request
from sigmaserve.schemas import ExplainResponse, ModelResponse, PredictRequest, PredictResponse

if TYPE_CHECKING:
    from sigmaserve.runtime.responses import ResponseBuilder

_THREADS_PER_CORE = 2  # one decodes while the other waits for an encoder


class LocalClient:
    """Loads `bundle`, or the built-in model by default, and has the interface of `Client`.

    It is thread-safe, and concurrent calls are batched together.
    """

    def __init__(
        self,
        bundle: str | os.PathLike[str] | None = None,
        *,
        backend: BackendChoice = "auto",
        device: DeviceChoice = "auto",
        precision: PrecisionChoice = "auto",
        limits: Limits | None = None,
    ) -> None:
        from sigmafuse.builtin.resolve import open_predictor

        directory = None if bundle is None else Path(bundle).expanduser()
        options = ModelOptions(backend, device, precision, limits=limits or Limits())
        self._predictor = open_predictor(directory, options)

    def predict(self, **fields: Unpack[RequestFields]) -> PredictResponse:
        """Return a prediction for every subset of the modalities, and a sigma for every token."""
        return self._run_request(fields).build_predict_response()

    def predict_batch(
        self, items: Iterable[RequestFields], **defaults: Unpack[RequestFields]
    ) -> list[BatchOutcome]:
        """Return the result of `predict`, or the error that it would raise, for each item."""
        from sigmafuse.core.cpu import get_core_count

        thread_count = _THREADS_PER_CORE * get_core_count()
        return predict_chunks(self._predict_chunk, build_chunks(items, defaults), thread_count)

    def explain(self, **fields: Unpack[RequestFields]) -> ExplainResponse:
        """Return the result of `predict`, with attributions, heatmaps and contributions."""
        return self._run_request(fields).build_explain_response()

    def model(self) -> ModelResponse:
        """Return the model's labels, modalities, limits and other metadata."""
        from sigmaserve.runtime.responses import build_model_response

        return build_model_response(self._predictor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def close(self) -> None:
        self._predictor.close()

    def _run_request(self, fields: RequestFields) -> "ResponseBuilder":
        from sigmaserve.runtime.stages import run_requests

        return run_requests(self._predictor, [build_request(fields)])[0]

    def _predict_chunk(self, requests: Sequence[PredictRequest]) -> list[BatchOutcome]:
        from sigmaserve.runtime.stages import run_requests

        outcomes: list[BatchOutcome] = []
        for outcome in run_isolating_failures(partial(run_requests, self._predictor), requests):
            if isinstance(outcome, SigmafuseError):
                outcomes.append(outcome.with_traceback(None))
            elif isinstance(outcome, Exception):
                raise outcome
            else:
                outcomes.append(outcome.build_predict_response())
        return outcomes
