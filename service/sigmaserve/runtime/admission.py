"""Limits the number of requests in progress, and the total size of their bodies."""

from dataclasses import dataclass

from sigmafuse.core.cancellation import CancellableWork
from sigmafuse.core.errors import SigmafuseError
from sigmaserve.load_table import Load, LoadTable
from sigmaserve.settings import Settings
from sigmaserve.telemetry.metrics import Metrics, RejectionReason

_SMALL_BODY_BYTES = 4096


class AdmissionError(SigmafuseError):
    """The server cannot take the request now, but a retry may succeed."""

    def __init__(self, reason: RejectionReason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


@dataclass(eq=False)
class Permit(CancellableWork):
    """A request holds its permit until its threads stop, which may be after its client has left."""

    is_small: bool
    reserved_bytes: int = 0


class AdmissionController:
    """Not thread-safe: only the event loop may use it."""

    def __init__(self, settings: Settings, metrics: Metrics, load_table: LoadTable) -> None:
        self._load_table = load_table
        self._max_requests = settings.get_max_requests()
        self._max_bytes = settings.max_admitted_bytes
        self._metrics = metrics
        self._permits: set[Permit] = set()
        self.is_closed = False
        metrics.admitted_requests.set_function(lambda: len(self._permits))
        metrics.admitted_bytes.set_function(lambda: load_table.get_worker_load(Load.BODY_BYTES))

    @property
    def is_idle(self) -> bool:
        """Whether no client is waiting for a response. Cancelled requests may still be running."""
        return all(permit.cancel_event.is_set() for permit in self._permits)

    def has_stuck_request(self, timeout_seconds: float) -> bool:
        """Return whether a request is still running `timeout_seconds` after its cancellation."""
        return any(permit.is_stuck(timeout_seconds) for permit in self._permits)

    def acquire_permit(self, declared_bytes: int | None) -> Permit:
        """Admit a request, or raise `AdmissionError`.

        `declared_bytes` is the body's `Content-Length`. It is checked against the limit but not
        reserved, so that a client that sends nothing cannot exhaust the limit.
        """
        if self.is_closed:
            raise self._record_rejection("stopping", "The server is stopping.")
        permit = Permit(is_small=declared_bytes is not None and declared_bytes <= _SMALL_BODY_BYTES)
        # Counting before checking keeps concurrent workers from exceeding the limit together.
        self._add_request(permit, 1)
        try:
            self._check_request_count(permit)
            if not permit.is_small:
                self._check_bytes(permit, declared_bytes or 0)
        except AdmissionError:
            self._add_request(permit, -1)
            raise
        self._permits.add(permit)
        return permit

    def reserve_bytes(self, permit: Permit, body_bytes: int) -> None:
        """Raise the reservation of `permit` to `body_bytes`, or raise `AdmissionError`."""
        if not permit.is_small and body_bytes > permit.reserved_bytes:
            self._check_bytes(permit, body_bytes)
            self._load_table.add_load(Load.BODY_BYTES, body_bytes - permit.reserved_bytes)
            permit.reserved_bytes = body_bytes

    def release_permit(self, permit: Permit) -> None:
        """Free the permit's capacity, and cancel any job that its request left queued."""
        permit.cancel()
        self._permits.remove(permit)
        self._add_request(permit, -1)
        self._load_table.add_load(Load.BODY_BYTES, -permit.reserved_bytes)

    def close(self) -> None:
        """Refuse all new requests. Those in progress continue."""
        self.is_closed = True

    def _add_request(self, permit: Permit, amount: int) -> None:
        self._load_table.add_load(Load.REQUESTS, amount)
        self._load_table.add_load(Load.SMALL_REQUESTS, amount * permit.is_small)

    def _check_request_count(self, permit: Permit) -> None:
        """Small requests compete only with each other, so media cannot crowd out short texts."""
        load = Load.SMALL_REQUESTS if permit.is_small else Load.REQUESTS
        if (request_count := self._load_table.get_total_load(load)) > self._max_requests:
            raise self._record_rejection(
                "requests",
                f"Requests in progress would number {request_count:,}, "
                f"above --max-requests ({self._max_requests:,}).",
            )

    def _check_bytes(self, permit: Permit, body_bytes: int) -> None:
        """A body that is alone may exceed the limit, because it could otherwise never be served."""
        other_bytes = self._load_table.get_total_load(Load.BODY_BYTES) - permit.reserved_bytes
        if other_bytes and (total_bytes := other_bytes + body_bytes) > self._max_bytes:
            raise self._record_rejection(
                "bytes",
                f"Request bodies in progress would total {total_bytes:,} bytes, "
                f"above --max-admitted-bytes ({self._max_bytes:,}).",
            )

    def _record_rejection(self, reason: RejectionReason, message: str) -> AdmissionError:
        self._metrics.record_rejection(reason)
        return AdmissionError(reason, message)
