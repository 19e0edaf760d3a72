"""The hooks through which a server measures the engine."""

from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple


class BatchRecord(NamedTuple):
    size: int
    queue_seconds: float  # of the job that waited longest
    compute_seconds: float


class EngineObserver:
    """This base class records nothing. Its methods are called from any thread."""

    def record_batch(self, modality: str, batch: BatchRecord) -> None:
        """Record that an encoder has completed a batch of chunks."""

    def time_stage(self, stage: str) -> AbstractContextManager[object]:
        """Return a context manager that times the stage `encode` or `fuse`."""
        return nullcontext()


NULL_OBSERVER = EngineObserver()
