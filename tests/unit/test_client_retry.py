"""The retry policy of both HTTP clients, on a fake clock and a mock server."""

import asyncio
from email.utils import formatdate
from types import SimpleNamespace

import httpx
import pytest

from sigmaserve import AsyncClient, Client, ServiceError

START_TIME = 1_700_000_000


class FakeClock:
    """Advances only by sleeping, and records each delay."""

    def __init__(self):
        self.delays = []

    def monotonic(self):
        return sum(self.delays)

    def time(self):
        return START_TIME + self.monotonic()

    def sleep(self, seconds):
        self.delays.append(seconds)

    async def sleep_async(self, seconds):
        self.sleep(seconds)


@pytest.fixture
def clock(monkeypatch):
    clock = FakeClock()
    monkeypatch.setattr("sigmaserve.client.transport.time", clock)
    monkeypatch.setattr(
        "sigmaserve.client.transport.anyio", SimpleNamespace(sleep=clock.sleep_async)
    )
    # The jitter is always at its upper bound of 0.3 seconds.
    monkeypatch.setattr("sigmaserve.client.transport.random", SimpleNamespace(uniform=max))
    return clock


def predict_sync(**options):
    with Client(**options) as client:
        return client.predict(text="hot")


def predict_async(**options):
    async def predict():
        async with AsyncClient(**options) as client:
            return await client.predict(text="hot")

    return asyncio.run(predict())


pytestmark = pytest.mark.parametrize("predict", [predict_sync, predict_async])


@pytest.mark.parametrize(
    ("retry_after", "expected_delays"),
    [
        ("7", [7.3] * 8),
        ("60", []),
        (None, [1.3] * 46),
        ("soon", [1.3] * 46),
        # Once the date has passed, only the jitter remains.
        (formatdate(START_TIME + 59, usegmt=True), [59.3, 0.3, 0.3]),
    ],
    ids=["seconds", "past_timeout", "missing", "invalid", "date"],
)
def test_retry_honors_retry_after_within_timeout(clock, predict, retry_after, expected_delays):
    def reject_request(request):
        request_bodies.append(request.content)
        return httpx.Response(503, headers={"Retry-After": retry_after} if retry_after else {})

    request_bodies = []
    with pytest.raises(ServiceError, match="503"):
        predict(transport=httpx.MockTransport(reject_request))
    assert clock.delays == pytest.approx(expected_delays, abs=1e-9)
    assert [b"hot" in body for body in request_bodies] == [True] * (len(expected_delays) + 1)


def test_retry_stops_at_first_other_status(clock, predict):
    status_codes = iter([503, 503, 500])
    transport = httpx.MockTransport(lambda request: httpx.Response(next(status_codes)))
    with pytest.raises(ServiceError, match="500"):
        predict(transport=transport)
    assert clock.delays == [1.3, 1.3]


def test_retry_seconds_applies_to_mounted_transport(clock, predict):
    transport = httpx.MockTransport(lambda request: httpx.Response(503))
    with pytest.raises(ServiceError, match="503"):
        predict(mounts={"all://127.0.0.1:8000": transport}, retry_seconds=4)
    assert clock.delays == [1.3] * 3
