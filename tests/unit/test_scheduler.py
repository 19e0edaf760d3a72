"""How the scheduler forms batches, and how it handles failed and cancelled jobs."""

from contextlib import closing
from threading import Event

from hypothesis import given
from hypothesis import strategies as st

from sigmafuse.core.cancellation import RequestCancelledError
from sigmafuse.engine.scheduler import BatchScheduler, Job

TIMEOUT_SECONDS = 60


def run_queued_samples(*samples, max_batch_size=4):
    """Queue items (name, batch key) while the only worker is busy. Return the batches and jobs."""
    batches, worker_started, worker_released = [], Event(), Event()

    def run_batch(items):
        worker_started.set()
        worker_released.wait(TIMEOUT_SECONDS)
        batches.append(list(items))
        if "bad" in dict(items):
            raise ValueError("a bad input")
        return items

    jobs_by_sample = [[Job(item, item[1], max_batch_size) for item in sample] for sample in samples]
    jobs = [job for sample_jobs in jobs_by_sample for job in sample_jobs]
    with closing(BatchScheduler(run_batch, worker_count=1)) as scheduler:
        scheduler.submit([[Job(("first", None), None, max_batch_size)]])
        assert worker_started.wait(TIMEOUT_SECONDS)  # a single job does not wait for a full batch
        for sample_jobs in jobs_by_sample:
            scheduler.submit([sample_jobs])
        worker_released.set()
        for job in jobs:
            job.future.exception(TIMEOUT_SECONDS)
    return batches[1:], jobs


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6), max_size=6), st.integers(1, 5))
def test_each_job_runs_once_in_fewest_batches_of_equal_key(keys_by_sample, max_batch_size):
    samples = [
        [((sample_index, job_index), key) for job_index, key in enumerate(keys)]
        for sample_index, keys in enumerate(keys_by_sample)
    ]
    batches, jobs = run_queued_samples(*samples, max_batch_size=max_batch_size)
    assert all(job.future.result() == job.item for job in jobs)
    assert sorted(item for batch in batches for item in batch) == [job.item for job in jobs]
    for batch in batches:
        assert len({key for _, key in batch}) == 1
        assert len(batch) <= max_batch_size
    job_counts = [sum(job.batch_key == key for job in jobs) for key in range(3)]
    assert len(batches) == sum(-(-job_count // max_batch_size) for job_count in job_counts)


def test_short_sample_does_not_wait_for_long_sample():
    batches, _ = run_queued_samples([("long", 0)] * 40, [("short", 0)])
    assert ("short", 0) in batches[0]


def test_failing_job_does_not_fail_its_batch():
    _, jobs = run_queued_samples(*([(name, 0)] for name in ("a", "bad", "c", "d")))
    assert [job.future.exception() is None for job in jobs] == [True, False, True, True]


def test_cancelled_job_never_runs():
    cancel_event, processed_items = Event(), []
    cancel_event.set()

    def run_batch(items):
        processed_items.extend(items)
        return items

    cancelled_job, active_job = (
        Job("cancelled", 0, 4, cancel_event=cancel_event),
        Job("active", 0, 4),
    )
    with closing(BatchScheduler(run_batch, worker_count=1)) as scheduler:
        scheduler.submit([[cancelled_job, active_job]])
        assert isinstance(cancelled_job.future.exception(TIMEOUT_SECONDS), RequestCancelledError)
        assert active_job.future.result(TIMEOUT_SECONDS) == "active"
    assert processed_items == ["active"]


def test_batch_is_split_after_memory_error():
    def run_batch(items):
        if len(items) > 2:
            raise MemoryError
        return items

    jobs = [Job(index, 0, 8) for index in range(8)]
    with closing(BatchScheduler(run_batch, worker_count=1)) as scheduler:
        scheduler.submit([jobs])
        assert [job.future.result(TIMEOUT_SECONDS) for job in jobs] == list(range(8))


def test_cancelling_a_future_does_not_stop_the_worker():
    """asyncio cancels the future when the task that awaits it is cancelled."""
    release_event = Event()
    scheduler = BatchScheduler(lambda items: release_event.wait(30) and items, worker_count=1)
    jobs = [Job(index, batch_key=0, max_batch_size=2) for index in range(3)]
    scheduler.submit([jobs])
    jobs[0].future.cancel()
    release_event.set()
    assert [job.future.result(5) for job in jobs[1:]] == [1, 2]
