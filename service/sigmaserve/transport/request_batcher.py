"""Merges the requests of all front ends into forward passes, so that they share the fusion too."""

from collections.abc import Sequence
from concurrent.futures import Future
from itertools import islice
from typing import NamedTuple

from sigmafuse.core.batching import MAX_TEXT_BATCH_SIZE
from sigmafuse.core.results import Task
from sigmafuse.engine.messages import EncoderInputBatch, EngineOutput
from sigmafuse.engine.scheduler import BatchScheduler, Job
from sigmafuse.inference.predictor import Predictor

_MAX_IMAGE_BATCH_SIZE = 32
# While one worker waits for an encoder, the others collate, fuse and reply.
_TEXT_WORKER_COUNT, _IMAGE_WORKER_COUNT = 2, 4


class RemoteRequest(NamedTuple):
    predictor: Predictor
    samples: EncoderInputBatch
    labels: tuple[str, ...] | None  # `None` selects the model's default labels
    task: Task


class RequestBatcher:
    def __init__(self) -> None:
        self._text_scheduler = BatchScheduler(run_requests, _TEXT_WORKER_COUNT)
        self._image_scheduler = BatchScheduler(run_requests, _IMAGE_WORKER_COUNT)

    def try_submit(self, request: RemoteRequest) -> Future[list[EngineOutput]] | None:
        """Return `None` for a request that is slow enough to delay the others of a batch."""
        modalities = frozenset(name for sample in request.samples for name in sample)
        if modalities == {"text"}:
            scheduler, max_size = self._text_scheduler, MAX_TEXT_BATCH_SIZE
        elif modalities <= {"image", "text"} and request.predictor.backend.device == "cuda":
            scheduler, max_size = self._image_scheduler, _MAX_IMAGE_BATCH_SIZE
        else:
            return None
        # Only requests with similar numbers of samples are merged, which bounds their total.
        size_class = 1 << (len(request.samples) - 1).bit_length()
        key = (id(request.predictor), request.labels, request.task, size_class)
        job = Job[RemoteRequest, list[EngineOutput]](request, key, max(1, max_size // size_class))
        scheduler.submit([[job]])
        return job.future


def run_requests(requests: Sequence[RemoteRequest]) -> list[list[EngineOutput]]:
    """Run one forward pass for requests that have the same model, labels and task."""
    predictor, _, labels, task = requests[0]
    samples = [sample for request in requests for sample in request.samples]
    outputs = iter(predictor.run_engine(samples, predictor.label_source.resolve(labels, task)))
    return [list(islice(outputs, len(request.samples))) for request in requests]
