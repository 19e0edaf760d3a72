"""Detects the failures that only a new process can repair: stuck work and a broken model."""

import anyio
from anyio import to_thread

from sigmaserve.runtime.admission import AdmissionController
from sigmaserve.runtime.registry import ModelRegistry
from sigmaserve.telemetry.logs import event_logger

_CHECK_INTERVAL_SECONDS = 0.25


class Watchdog:
    def __init__(
        self, models: ModelRegistry, admission: AdmissionController, stuck_seconds: float
    ) -> None:
        self._models = models
        self._admission = admission
        self._stuck_seconds = stuck_seconds
        self._is_self_test_pending = False
        self.fatal_error: str | None = None  # the reason why the process is unhealthy

    def request_self_test(self) -> None:
        """Call this after a request fails, to tell a bad input from a lasting device failure."""
        self._is_self_test_pending = True

    async def monitor_health(self) -> None:
        """Run until the task is cancelled or the process is unhealthy."""
        while not self.fatal_error:
            await anyio.sleep(_CHECK_INTERVAL_SECONDS)
            if self._admission.has_stuck_request(self._stuck_seconds):
                self.mark_unhealthy(
                    "a decoder or an encoder is stuck: a cancelled request did not stop within "
                    f"--stuck-seconds ({self._stuck_seconds:g})"
                )
            elif self._is_self_test_pending and not await self._run_self_test():
                self.mark_unhealthy("the model no longer reproduces its reference outputs")

    async def _run_self_test(self) -> bool:
        self._is_self_test_pending = False
        try:
            # Without the lease, a reload would close the model and thereby fail the self-test.
            with self._models.lease_predictors() as predictors:
                outcomes = (predictor.run_self_test() for predictor in predictors.values())
                with anyio.fail_after(self._stuck_seconds):
                    return await to_thread.run_sync(all, outcomes, abandon_on_cancel=True)
        except Exception:
            return False

    def mark_unhealthy(self, cause: str) -> None:
        self.fatal_error = cause
        self._admission.close()
        event_logger.error("not ready", extra={"cause": cause})
