"""The Prometheus metrics that accumulate across reloads. No label value comes from a request."""

from contextlib import AbstractContextManager
from functools import partial
from typing import Literal, get_args

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)

from sigmafuse.core.results import Result
from sigmafuse.core.subsets import enumerate_subsets
from sigmafuse.engine.observer import BatchRecord, EngineObserver
from sigmafuse.modalities.registry import MODALITIES

RejectionReason = Literal[
    "requests",
    "bytes",
    "deadline",
    "stalled",
    "client_left",
    "stopping",
    "unauthorised",
    "host",
    "origin",
]
_LATENCY_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_SIGMA_BUCKETS = [tenths / 10 for tenths in range(1, 13)]
_DISAGREEMENT_BUCKETS = [tenths / 10 for tenths in range(1, 11)]
_BATCH_SIZE_BUCKETS = (1, 2, 4, 8, 16, 32)


class Metrics(EngineObserver):
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        create_counter = partial(Counter, namespace="sigmaserve", registry=self.registry)
        create_gauge = partial(Gauge, namespace="sigmaserve", registry=self.registry)
        create_histogram = partial(Histogram, namespace="sigmaserve", registry=self.registry)

        self.requests = create_counter(
            "requests", "HTTP requests", ["route", "status", "modalities"]
        )
        self._rejections = create_counter("rejections", "Requests refused or cancelled", ["reason"])
        self.reloads = create_counter("reloads", "Model reloads", ["outcome"])
        self.request_seconds = create_histogram(
            "request_seconds", "Latency of 200 responses", ["route"], buckets=_LATENCY_BUCKETS
        )
        self._stage_seconds = create_histogram(
            "stage_seconds", "Duration of each stage", ["stage"], buckets=_LATENCY_BUCKETS
        )
        self.admitted_requests = create_gauge("admitted_requests", "Requests in progress")
        self.admitted_bytes = create_gauge("admitted_bytes", "Size of request bodies in progress")
        self.decoded_bytes = create_gauge("decoded_bytes", "Memory reserved for decoded inputs")
        self.max_requests = create_gauge("max_requests", "Limit on requests in progress")
        self._predictions = create_counter(
            "answers", "Predictions", ["model", "modalities", "needs_review"]
        )
        self._predicted_labels = create_counter(
            "predicted_labels", "Predictions with each label", ["model", "label"]
        )
        self._review_reasons = create_counter(
            "review_reasons", "Predictions with each review reason", ["model", "code"]
        )
        self._sigma = create_histogram(
            "sigma", "Sigma of each modality", ["model", "modality"], buckets=_SIGMA_BUCKETS
        )
        self._disagreement = create_histogram(
            "disagreement", "Modality disagreement", ["model"], buckets=_DISAGREEMENT_BUCKETS
        )
        self._queue_seconds = create_histogram(
            "queue_seconds", "Longest wait in a batch", ["modality"], buckets=_LATENCY_BUCKETS
        )
        self._compute_seconds = create_histogram(
            "compute_seconds", "Encoder time of a batch", ["modality"], buckets=_LATENCY_BUCKETS
        )
        self._batch_size = create_histogram(
            "batch_size", "Inputs in an encoder's batch", ["modality"], buckets=_BATCH_SIZE_BUCKETS
        )

        # These series start at zero, because `rate()` would otherwise miss their first increment.
        for reason in get_args(RejectionReason):
            self._rejections.labels(reason)
        for modalities in ("none", *enumerate_subsets(list(MODALITIES))):
            self.requests.labels("/predict", 500, modalities)

    def record_batch(self, modality: str, batch: BatchRecord) -> None:
        self._batch_size.labels(modality).observe(batch.size)
        self._queue_seconds.labels(modality).observe(batch.queue_seconds)
        self._compute_seconds.labels(modality).observe(batch.compute_seconds)

    def time_stage(self, stage: str) -> AbstractContextManager[object]:
        return self._stage_seconds.labels(stage).time()

    def record_rejection(self, reason: RejectionReason) -> None:
        self._rejections.labels(reason).inc()

    def record_result(self, result: Result, has_model_labels: bool) -> None:
        """Predicted labels are counted only if they are the model's own, not the request's."""
        model, prediction = result.model.name, result.prediction
        subset = "+".join(result.modalities)
        # Both series must exist, so that a review rate of zero is a number and not missing data.
        self._predictions.labels(model, subset, "true").inc(prediction.needs_review)
        self._predictions.labels(model, subset, "false").inc(not prediction.needs_review)
        for label in prediction.labels if has_model_labels else ():
            self._predicted_labels.labels(model, label).inc()
        for code in {reason.code for reason in prediction.review_reasons}:
            self._review_reasons.labels(model, code).inc()
        for name in result.modalities:
            self._sigma.labels(model, name).observe(result.subsets[name].sigma)
        if result.disagreement is not None:
            self._disagreement.labels(model).observe(result.disagreement)
