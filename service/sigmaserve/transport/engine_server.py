"""Serves the loaded models, the memory budget and the merged metrics to the front ends."""

import contextvars
import gc
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from itertools import count
from multiprocessing.connection import Connection
from threading import Lock, Timer
from typing import Any

from prometheus_client import Metric

from sigmafuse.core.cancellation import acquire_cancellable
from sigmafuse.core.memory import MemoryBudget
from sigmafuse.core.results import Task
from sigmafuse.engine.messages import EncoderInputBatch, EngineOutput
from sigmafuse.inference.labels import LabelSet
from sigmafuse.inference.predictor import Predictor
from sigmaserve.settings import Settings
from sigmaserve.telemetry.merging import render_merged_metrics
from sigmaserve.telemetry.metrics import Metrics
from sigmaserve.telemetry.model_collector import register_engine_metrics
from sigmaserve.transport.channel import Channel
from sigmaserve.transport.messages import ModelLease
from sigmaserve.transport.request_batcher import RemoteRequest, RequestBatcher, run_requests

_MAX_THREAD_COUNT = 4096  # threads start on demand, and admission bounds the number of calls
_SCRAPE_TIMEOUT_SECONDS = 3
_GC_DELAY_SECONDS = 0.25  # by then, the encoders' threads have dropped their references


class EngineServer:
    """The state that all front ends share. It is thread-safe."""

    def __init__(
        self,
        load_predictors: Callable[[], Mapping[str, Predictor]],
        settings: Settings,
        metrics: Metrics,
    ) -> None:
        self._load_predictors, self._metrics = load_predictors, metrics
        self._stuck_seconds = settings.stuck_seconds
        self.predictors = load_predictors()
        self.sessions: list[FrontEndSession] = []
        self.has_failed_self_test = False
        self.batcher = RequestBatcher()
        self.executor = ThreadPoolExecutor(_MAX_THREAD_COUNT, "engine")
        self.label_lock = Lock()  # embedding one batch of labels already uses every core
        self.memory_budget = MemoryBudget(settings.max_decoded_bytes)
        self._leased_predictors: dict[int, Predictor] = {}
        self._lease_ids = count()
        self._lock, self._reload_lock = Lock(), Lock()
        register_engine_metrics(
            metrics, lambda: self.predictors, self.memory_budget, settings.get_max_requests()
        )

    def add_front_end(self, connection: Connection) -> None:
        with self._lock:  # a reload must not miss a front end that has already leased a model
            self.sessions = [*self.sessions, FrontEndSession(self, connection)]

    def remove_finished_sessions(self) -> None:
        """Free what each front end still held when it ended."""
        with self._lock:
            finished = [session for session in self.sessions if session.is_finished]
            self.sessions = [session for session in self.sessions if session not in finished]
        for session in finished:
            session.release_resources()

    def find_fatal_error(self) -> str | None:
        """Return the reason why only a new engine process can serve, if there is one."""
        if self.has_failed_self_test:
            return "the model no longer reproduces its reference outputs"
        if any(session.channel.has_stuck_call(self._stuck_seconds) for session in self.sessions):
            return f"an encoder is stuck for longer than --stuck-seconds ({self._stuck_seconds:g})"
        return None

    def lease_models(self) -> list[ModelLease]:
        with self._lock:
            leased = {next(self._lease_ids): predictor for predictor in self.predictors.values()}
            self._leased_predictors |= leased
        return [_describe_lease(lease_id, predictor) for lease_id, predictor in leased.items()]

    def get_leased_predictor(self, lease_id: int) -> Predictor:
        return self._leased_predictors[lease_id]

    def release_model(self, lease_id: int) -> None:
        with self._lock:
            if predictor := self._leased_predictors.pop(lease_id, None):
                self._close_if_unused(predictor)

    def reload_models(self) -> None:
        """Return when every front end has switched to the new models."""
        with self._reload_lock:
            predictors = self._load_predictors()
            with self._lock:
                retired, self.predictors = self.predictors, predictors
                for predictor in retired.values():
                    self._close_if_unused(predictor)
                switches = [
                    session.channel.start_call("switch_models") for session in self.sessions
                ]
            wait(switches, self._stuck_seconds)

    def scrape_metrics(self) -> bytes:
        """A front end that does not reply in time is left out."""
        reports = [session.channel.start_call("collect_metrics") for session in self.sessions]
        families: dict[str, list[Metric]] = {"engine": list(self._metrics.registry.collect())}
        replies = wait(reports, _SCRAPE_TIMEOUT_SECONDS).done
        families.update(reply.result() for reply in replies if not reply.exception())
        return render_merged_metrics(families, "process")

    def _close_if_unused(self, predictor: Predictor) -> None:
        in_use = (*self.predictors.values(), *self._leased_predictors.values())
        if not any(predictor is other for other in in_use):
            predictor.close()
            Timer(_GC_DELAY_SECONDS, gc.collect).start()  # reference cycles hold the weights


class FrontEndSession:
    """Each method `handle_NAME` implements the call NAME of one front end."""

    def __init__(self, server: EngineServer, connection: Connection) -> None:
        self._server = server
        self._lease_ids: set[int] = set()
        self._reservation_keys: set[Hashable] = set()
        self.is_ready = False
        self.channel = Channel(connection, self._dispatch_call)

    @property
    def is_finished(self) -> bool:
        return self.channel.closed.done() and not self.channel.has_incoming_calls

    def release_resources(self) -> None:
        for lease_id in self._lease_ids.copy():
            self.handle_release_model(lease_id)
        for key in self._reservation_keys.copy():
            self.handle_release_reservation(key)

    def handle_report_ready(self) -> None:
        self.is_ready = True

    def handle_lease_models(self) -> list[ModelLease]:
        leases = self._server.lease_models()
        self._lease_ids.update(lease.id for lease in leases)
        return leases

    def handle_release_model(self, lease_id: int) -> None:
        self._lease_ids.discard(lease_id)
        self._server.release_model(lease_id)

    def handle_reload_models(self) -> None:
        self._server.reload_models()

    def handle_scrape_metrics(self) -> bytes:
        return self._server.scrape_metrics()

    def handle_run_self_test(self, lease_id: int) -> bool:
        is_passed = False
        try:
            is_passed = self._server.get_leased_predictor(lease_id).run_self_test()
        finally:
            self._server.has_failed_self_test |= not is_passed
        return is_passed

    def handle_resolve_labels(
        self, lease_id: int, labels: Sequence[str] | None, task: Task | None
    ) -> LabelSet:
        label_source = self._server.get_leased_predictor(lease_id).label_source
        return replace(label_source.resolve(labels, task), fusion_inputs={})

    def handle_find_uncached_labels(
        self, lease_id: int, labels: Sequence[str], task: Task | None
    ) -> list[Sequence[str]]:
        return self._server.get_leased_predictor(lease_id).label_source.find_uncached(labels, task)

    def handle_cache_label_embeddings(self, lease_id: int, labels: Sequence[str]) -> None:
        with acquire_cancellable(self._server.label_lock):
            self._server.get_leased_predictor(lease_id).label_source.cache_embeddings(labels)

    def handle_resize_reservation(self, key: Hashable, size: int) -> None:
        self._reservation_keys.add(key)
        self._server.memory_budget.resize_reservation((self, key), size)

    def handle_release_reservation(self, key: Hashable) -> None:
        self._reservation_keys.discard(key)
        self._server.memory_budget.release_reservation((self, key))

    def _dispatch_call(self, method: str, arguments: tuple[Any, ...]) -> Future[Any]:
        if method == "run_engine":
            return self._start_request(*arguments)
        return self._run_on_thread(getattr(self, f"handle_{method}"), *arguments)

    def _start_request(
        self, lease_id: int, samples: EncoderInputBatch, labels: tuple[str, ...] | None, task: Task
    ) -> Future[list[EngineOutput]]:
        request = RemoteRequest(self._server.get_leased_predictor(lease_id), samples, labels, task)
        return self._server.batcher.try_submit(request) or self._run_on_thread(
            lambda: run_requests([request])[0]
        )

    def _run_on_thread(self, function: Callable[..., Any], *arguments: object) -> Future[Any]:
        """The copied context carries the call's cancellation."""
        return self._server.executor.submit(contextvars.copy_context().run, function, *arguments)


def _describe_lease(lease_id: int, predictor: Predictor) -> ModelLease:
    return ModelLease(
        lease_id,
        predictor.metadata,
        {name: encoder.spec for name, encoder in predictor.engine.encoders.items()},
        predictor.calibration,
        replace(predictor.label_source.default, fusion_inputs={}),
        predictor.describe_runtime(),
    )
