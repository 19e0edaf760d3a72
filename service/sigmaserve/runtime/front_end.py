"""A worker that decodes requests and builds responses, while another process runs the engine."""

import asyncio
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from multiprocessing.connection import Client
from typing import Any

from prometheus_client import Metric

from sigmafuse.core.cpu import limit_blas_threads
from sigmafuse.engine.sharing import ResourcePool
from sigmaserve.load_table import LoadTable
from sigmaserve.runtime.service import Service
from sigmaserve.settings import Settings
from sigmaserve.telemetry.metrics import Metrics
from sigmaserve.transport.channel import Channel
from sigmaserve.transport.engine_client import RemoteMemoryBudget, lease_remote_predictors


class FrontEndService(Service):
    def __init__(self, settings: Settings, engine_address: str, load_table: LoadTable) -> None:
        """Wait until the engine has loaded its models."""
        limit_blas_threads()
        self._process_name = f"worker-{load_table.worker_index}"
        self._event_loop = Future[asyncio.AbstractEventLoop]()
        self._executor = ThreadPoolExecutor(2, "engine calls")
        self.metrics = Metrics()  # the engine may collect them as soon as the channel is open
        self._channel = Channel(Client(engine_address, "AF_UNIX"), self._dispatch_call)
        lease_predictors = partial(
            lease_remote_predictors, self._channel, settings.to_model_options(), ResourcePool()
        )
        memory_budget = RemoteMemoryBudget(self._channel)
        super().__init__(settings, self.metrics, lease_predictors, memory_budget, load_table)

    async def scrape_metrics(self) -> bytes:
        exposition: bytes = await self._call_engine("scrape_metrics")
        return exposition

    async def run_background_tasks(self) -> None:
        self._event_loop.set_result(asyncio.get_running_loop())
        self._channel.start_call("report_ready")
        await asyncio.gather(super().run_background_tasks(), self._monitor_engine())

    async def _replace_models(self) -> None:
        await self._call_engine("reload_models")  # it calls `switch_models` on every front end

    async def _call_engine(self, method: str) -> Any:
        return await asyncio.shield(asyncio.wrap_future(self._channel.start_call(method)))

    async def _monitor_engine(self) -> None:
        await asyncio.shield(asyncio.wrap_future(self._channel.closed))
        self.watchdog.mark_unhealthy("the engine process has ended")

    def _dispatch_call(self, method: str, arguments: tuple[Any, ...]) -> Future[Any]:
        handlers = {"collect_metrics": self._collect_metrics, "switch_models": self._switch_models}
        return self._executor.submit(handlers[method])

    def _collect_metrics(self) -> tuple[str, list[Metric]]:
        return self._process_name, list(self.metrics.registry.collect())

    def _switch_models(self) -> None:
        event_loop = self._event_loop.result()  # a reload may come while this worker starts
        try:
            asyncio.run_coroutine_threadsafe(self.models.reload_models(), event_loop).result()
        except Exception:  # this worker must not go on serving the retired models
            cause = "the worker could not switch to the reloaded models"
            event_loop.call_soon_threadsafe(self.watchdog.mark_unhealthy, cause)
            raise
