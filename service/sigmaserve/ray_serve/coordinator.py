"""The Ray actor through which replicas share metrics and reloads. A request reaches only one."""

import time
from typing import NamedTuple

from prometheus_client import Metric

from sigmaserve.telemetry.merging import render_merged_metrics

_REPORT_TTL_SECONDS = 10.0


class _Report(NamedTuple):
    received_at: float  # in `time.monotonic()` seconds
    families: list[Metric]


class ReplicaCoordinator:
    def __init__(self) -> None:
        self._reports: dict[str, _Report] = {}
        self._reload_id = ""

    def report_metrics(self, replica_id: str, families: list[Metric]) -> str:
        """Store a replica's metrics, and return the id of the latest reload, or "" if none."""
        now = time.monotonic()
        self._reports[replica_id] = _Report(now, families)
        self._reports = {
            reporter_id: report
            for reporter_id, report in self._reports.items()
            if now - report.received_at < _REPORT_TTL_SECONDS
        }
        return self._reload_id

    def announce_reload(self, reload_id: str) -> None:
        self._reload_id = reload_id

    def scrape_metrics(self) -> bytes:
        families = {replica_id: report.families for replica_id, report in self._reports.items()}
        return render_merged_metrics(families, "replica")
