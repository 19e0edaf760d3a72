"""Forms batches from the jobs of concurrent threads.

A batch forms as soon as a worker is free, from the jobs that are queued by then. There is no timer.
"""

import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice
from threading import Event, Lock

from sigmafuse.core.batching import run_isolating_failures
from sigmafuse.core.cancellation import RequestCancelledError, cancel_event
from sigmafuse.engine.observer import BatchRecord


@dataclass(eq=False)
class Job[Item, Output]:
    item: Item
    batch_key: Hashable  # only jobs with equal keys share a batch
    max_batch_size: int
    future: Future[Output] = field(default_factory=Future)
    cancel_event: Event | None = field(default_factory=cancel_event.get)
    creation_time: float = field(default_factory=time.perf_counter)
    priority: int = 0  # assigned by the scheduler; the lowest runs first


class BatchScheduler[Item, Output]:
    def __init__(
        self,
        run_batch: Callable[[Sequence[Item]], Sequence[Output]],
        worker_count: int,
        on_batch: Callable[[BatchRecord], object] = lambda record: None,
    ) -> None:
        self._run_batch = run_batch
        self._on_batch = on_batch
        self._workers = ThreadPoolExecutor(worker_count, "scheduler")
        self._lock = Lock()
        self._queue: list[Job[Item, Output]] = []
        self._current_priority = 0
        self._idle_worker_count = worker_count

    @property
    def queue_depth(self) -> int:
        return len(self._queue)

    def submit(self, samples: Sequence[Sequence[Job[Item, Output]]]) -> None:
        """Queue each sample's jobs round-robin, so that a long sample delays no short one."""
        with self._lock:
            for jobs in samples:
                for priority, job in enumerate(jobs, self._current_priority + 1):
                    job.priority = priority
                    # Only `cancel_event` cancels a job. A cancelled future would reject its result.
                    job.future.set_running_or_notify_cancel()
                self._queue += jobs
            self._queue.sort(key=lambda job: job.priority)
            start_count = min(self._idle_worker_count, len(self._queue))
            for _ in range(start_count):
                self._workers.submit(self._drain_queue)
                self._idle_worker_count -= 1

    def close(self) -> None:
        """Refuse new jobs. The worker threads exit once the queued jobs are done."""
        self._workers.shutdown(wait=False)

    def _drain_queue(self) -> None:
        while batch := self._take_batch():
            self._complete_jobs(batch)

    def _take_batch(self) -> list[Job[Item, Output]]:
        """Return the next batch. If there is none, count the calling worker as idle."""
        with self._lock:
            self._drop_cancelled_jobs()
            if not self._queue:
                self._idle_worker_count += 1
                return []
            first = self._queue[0]
            compatible = (job for job in self._queue if job.batch_key == first.batch_key)
            batch = list(islice(compatible, first.max_batch_size))
            self._remove_jobs(set(batch))
            self._current_priority = max(self._current_priority, first.priority)
            return batch

    def _drop_cancelled_jobs(self) -> None:
        cancelled = {job for job in self._queue if job.cancel_event and job.cancel_event.is_set()}
        if cancelled:
            self._remove_jobs(cancelled)
            for job in cancelled:
                job.future.set_exception(RequestCancelledError())

    def _remove_jobs(self, jobs: set[Job[Item, Output]]) -> None:
        self._queue = [job for job in self._queue if job not in jobs]

    def _complete_jobs(self, batch: Sequence[Job[Item, Output]]) -> None:
        start_time = time.perf_counter()
        outcomes = run_isolating_failures(self._run_batch, [job.item for job in batch])
        queue_seconds = start_time - min(job.creation_time for job in batch)
        self._on_batch(BatchRecord(len(batch), queue_seconds, time.perf_counter() - start_time))
        for job, outcome in zip(batch, outcomes, strict=True):
            if isinstance(outcome, Exception):
                job.future.set_exception(outcome)
            else:
                job.future.set_result(outcome)
