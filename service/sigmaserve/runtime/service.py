"""Creates and connects the components that last as long as a server's worker."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import cast

from prometheus_client import generate_latest

from sigmafuse.core.errors import SigmafuseError
from sigmafuse.core.memory import Budget, MemoryBudget
from sigmafuse.core.process import configure_process
from sigmafuse.inference.predictor import Predictor
from sigmaserve.load_table import LoadTable
from sigmaserve.runtime.admission import AdmissionController
from sigmaserve.runtime.loading import ModelLoader
from sigmaserve.runtime.pipeline import Pipeline
from sigmaserve.runtime.registry import ModelRegistry, Predictors
from sigmaserve.runtime.watchdog import Watchdog
from sigmaserve.settings import Settings
from sigmaserve.telemetry.logs import event_logger
from sigmaserve.telemetry.metrics import Metrics
from sigmaserve.telemetry.model_collector import register_engine_metrics


class Service(ABC):
    """The state behind the HTTP application, wherever its engine runs."""

    def __init__(
        self,
        settings: Settings,
        metrics: Metrics,
        load_predictors: Callable[[], Predictors],
        memory_budget: Budget,
        load_table: LoadTable,
    ) -> None:
        configure_process(settings.limits)
        self.settings, self.metrics = settings, metrics
        self.admission = AdmissionController(settings, metrics, load_table)
        self.models = ModelRegistry(load_predictors)
        self.pipeline = Pipeline(metrics, memory_budget)
        self.watchdog = Watchdog(self.models, self.admission, settings.stuck_seconds)

    async def reload_model(self) -> None:
        """Raise `SigmafuseError`, and keep all current models, if any new one fails to load."""
        try:
            await self._replace_models()
        except SigmafuseError as error:
            self.metrics.reloads.labels("refused").inc()
            event_logger.error("reload refused", extra={"cause": str(error)})
            raise
        self.metrics.reloads.labels("done").inc()
        for name, predictor in self.models.get_predictors().items():
            event_logger.info("reloaded", extra={"model": name, "version": predictor.version})

    @abstractmethod
    async def scrape_metrics(self) -> bytes: ...

    async def run_background_tasks(self) -> None:
        await self.watchdog.monitor_health()

    def close(self) -> None:
        self.admission.close()
        self.pipeline.close()
        self.models.close()

    @abstractmethod
    async def _replace_models(self) -> None: ...


class StandaloneService(Service):
    """A worker that runs the engine in its own process."""

    def __init__(self, settings: Settings) -> None:
        metrics, memory_budget = Metrics(), MemoryBudget(settings.max_decoded_bytes)
        loader = ModelLoader(settings.bundle, settings.to_model_options(), metrics)
        super().__init__(settings, metrics, loader.load_predictors, memory_budget, LoadTable())
        # The registry holds exactly what `loader` returned.
        get_predictors = cast(Callable[[], Mapping[str, Predictor]], self.models.get_predictors)
        register_engine_metrics(metrics, get_predictors, memory_budget, settings.get_max_requests())

    async def scrape_metrics(self) -> bytes:
        return generate_latest(self.metrics.registry)

    async def _replace_models(self) -> None:
        await self.models.reload_models()
