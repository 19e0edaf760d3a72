"""The budget for decoded inputs, and the estimates that the decoders give it."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Barrier, Event

import numpy as np
import pytest
from PIL import Image

from sigmafuse.core.cancellation import RequestCancelledError, cancel_event
from sigmafuse.core.limits import Limits
from sigmafuse.core.memory import MemoryBudget, reserve_memory, track_memory
from sigmafuse.modalities.decoding import decode_input
from tests.support.helpers import encode_image
from tests.support.media import encode_audio

MIB = 2**20


@contextmanager
def hold_memory(budget, size):
    with track_memory(budget):
        reserve_memory("audio", size)
        yield


def test_concurrent_reservations_stay_within_budget():
    budget = MemoryBudget(100 * MIB)

    def run_request(size):
        with hold_memory(budget, size):
            time.sleep(0.002)
            return budget.get_reserved_bytes()

    sizes = np.random.default_rng(0).integers(9 * MIB, 100 * MIB, 200).tolist()
    with ThreadPoolExecutor(16) as pool:
        totals = list(pool.map(run_request, sizes))
    assert max(totals) <= 100 * MIB
    assert any(total > size for total, size in zip(totals, sizes, strict=True))
    assert budget.get_reserved_bytes() == 0


def test_oversized_request_runs_alone_and_small_request_does_not_wait():
    budget = MemoryBudget(100 * MIB)
    with hold_memory(budget, 500 * MIB), hold_memory(budget, MIB):
        assert budget.get_reserved_bytes() == 500 * MIB


def test_requests_that_both_grow_do_not_deadlock():
    budget, barrier = MemoryBudget(100 * MIB), Barrier(2)

    def grow_reservation():
        with hold_memory(budget, 50 * MIB):
            barrier.wait(30)
            reserve_memory("video", 40 * MIB)
            return budget.get_reserved_bytes()

    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(grow_reservation) for _ in range(2)]
        assert sorted(future.result(30) for future in futures) == [90 * MIB, 140 * MIB]


@pytest.mark.parametrize(
    ("modality", "create_file"),
    [
        ("image", lambda: encode_image(Image.new("RGB", (2000, 2000)))),
        ("audio", lambda: encode_audio(np.zeros(16_000 * 60, np.float32), 16_000)),
    ],
)
def test_decoder_waits_for_memory_until_cancelled(modality, create_file):
    budget, event, content = MemoryBudget(20 * MIB), Event(), create_file()
    event.set()
    token = cancel_event.set(event)
    try:
        with track_memory(budget):
            decode_input(modality, content, Limits())
        with (
            hold_memory(budget, 15 * MIB),
            track_memory(budget),
            pytest.raises(RequestCancelledError),
        ):
            decode_input(modality, content, Limits())
    finally:
        cancel_event.reset(token)
