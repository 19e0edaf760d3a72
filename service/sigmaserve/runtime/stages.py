"""The blocking stages from requests to their responses.

`run_requests` runs them on the calling thread, and `Pipeline` distributes them over thread pools.
"""

from collections.abc import Collection, Sequence

from sigmafuse.core.errors import InputError
from sigmafuse.inference.labels import LabelSet
from sigmafuse.inference.predictor import BasePredictor
from sigmafuse.inference.preprocessing import PreprocessedSample
from sigmafuse.uncertainty.conformal import DEFAULT_COVERAGE
from sigmaserve.runtime.responses import ResponseBuilder
from sigmaserve.schemas import PredictRequest


def select_model_name(served_names: Collection[str], requested_name: str | None) -> str:
    """Return `requested_name`, or by default the first of `served_names`."""
    if requested_name is None:
        return next(iter(served_names))
    if requested_name not in served_names:
        names = ", ".join(map(repr, served_names))
        raise InputError("model", f"no model has this name; the models are {names}")
    return requested_name


def run_requests(
    predictor: BasePredictor, requests: Sequence[PredictRequest]
) -> list[ResponseBuilder]:
    """Several `requests` must have the same `batch_key`."""
    select_model_name([predictor.metadata.name], requests[0].model)
    samples = [preprocess_request(predictor, request) for request in requests]
    return predict_samples(predictor, requests, samples, resolve_labels(predictor, requests[0]))


def preprocess_request(predictor: BasePredictor, request: PredictRequest) -> PreprocessedSample:
    return predictor.preprocessor.preprocess(
        request.inputs, request.video_sound, request.severities
    )


def resolve_labels(predictor: BasePredictor, request: PredictRequest) -> LabelSet:
    return predictor.label_source.resolve(request.labels, request.task)


def predict_samples(
    predictor: BasePredictor,
    requests: Sequence[PredictRequest],
    samples: Sequence[PreprocessedSample],
    label_set: LabelSet,
) -> list[ResponseBuilder]:
    results = predictor.predict_batch(samples, label_set, requests[0].coverage or DEFAULT_COVERAGE)
    return [
        ResponseBuilder(request, predictor, sample, label_set, result)
        for request, sample, result in zip(requests, samples, results, strict=True)
    ]
