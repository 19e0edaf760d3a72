"""Cooperative cancellation of the work that runs on behalf of one request."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from threading import Event, Lock, Semaphore

from sigmafuse.core.errors import SigmafuseError

# A caller stores its own event here, and sets the event to cancel its work.
cancel_event: ContextVar[Event | None] = ContextVar("cancel_event", default=None)
_POLL_INTERVAL_SECONDS = 2.0


class RequestCancelledError(SigmafuseError):
    """The caller no longer waits for the result."""


@dataclass(eq=False, kw_only=True)
class CancellableWork:
    """Records when work was cancelled, so that a watchdog can detect work that does not stop."""

    cancel_event: Event = field(default_factory=Event)
    cancelled_at: float = math.inf  # in `time.monotonic()` seconds

    def cancel(self) -> None:
        self.cancel_event.set()
        self.cancelled_at = min(self.cancelled_at, time.monotonic())

    def is_stuck(self, timeout_seconds: float) -> bool:
        """Return whether more than `timeout_seconds` have passed since the first cancellation."""
        return time.monotonic() - self.cancelled_at > timeout_seconds


def raise_if_cancelled() -> None:
    if (event := cancel_event.get()) and event.is_set():
        raise RequestCancelledError


@contextmanager
def acquire_cancellable(lock: "Lock | Semaphore") -> Iterator[None]:
    """Hold `lock` for the block, but stop waiting for it if the request is cancelled.

    A cancelled request that kept waiting would look like a stuck thread to the watchdog.
    """
    while not lock.acquire(timeout=_POLL_INTERVAL_SECONDS):
        raise_if_cancelled()
    try:
        raise_if_cancelled()
        yield
    finally:
        lock.release()
