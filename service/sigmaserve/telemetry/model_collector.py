"""The metrics that describe the served models and their device. They are read at each scrape."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily, InfoMetricFamily
from prometheus_client.registry import Collector

from sigmafuse.core.memory import MemoryBudget
from sigmafuse.inference.predictor import Predictor
from sigmaserve.telemetry.metrics import Metrics


def register_engine_metrics(
    metrics: Metrics,
    get_predictors: Callable[[], Mapping[str, Predictor]],
    memory_budget: MemoryBudget,
    max_requests: int,
) -> None:
    """Add the server-wide metrics, which only the process that runs the engine reports."""
    metrics.decoded_bytes.set_function(memory_budget.get_reserved_bytes)
    metrics.max_requests.set(max_requests)
    metrics.registry.register(_ModelCollector(get_predictors))


class _ModelCollector(Collector):
    def __init__(self, get_predictors: Callable[[], Mapping[str, Predictor]]) -> None:
        self._get_predictors = get_predictors

    def collect(self) -> Iterator[Metric]:
        predictors = self._get_predictors()
        model_info = InfoMetricFamily("sigmaserve_model", "The models being served")
        queue_depth = _create_family("queue_depth", "Inputs queued", "model", "modality")
        baseline_sigma = _create_family(
            "baseline_sigma", "Mean sigma of calibration rows", "model", "modality"
        )
        baseline_review_ratio = _create_family(
            "baseline_review_ratio", "Review rate of calibration rows", "model", "modalities"
        )
        for name, predictor in predictors.items():
            backend, calibration = predictor.backend, predictor.calibration
            labels = {"name": name, "version": predictor.version}
            model_info.add_metric([], labels | {"backend": backend.name, "device": backend.device})
            for modality, encoder in predictor.engine.encoders.items():
                queue_depth.add_metric([name, modality], encoder.scheduler.queue_depth)
            for modality, sigma in calibration.mean_sigma.items():
                baseline_sigma.add_metric([name, modality], sigma)
            for key, subset in calibration.subsets.items():
                baseline_review_ratio.add_metric([name, key], 1 - subset.acceptance.share)
        yield from (model_info, queue_depth, baseline_sigma, baseline_review_ratio)
        if any(predictor.backend.device == "cuda" for predictor in predictors.values()):
            yield from _collect_gpu_memory()


def _create_family(name: str, description: str, *label_names: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"sigmaserve_{name}", description, labels=label_names)


def _collect_gpu_memory() -> tuple[Metric, Metric]:
    import pynvml

    used = _create_family("gpu_memory_used_bytes", "GPU memory used by all processes", "gpu")
    capacity = _create_family("gpu_memory_capacity_bytes", "Total GPU memory", "gpu")
    with suppress(pynvml.NVMLError):  # a partitioned (MIG) GPU may not report its memory
        pynvml.nvmlInit()
        for index in range(pynvml.nvmlDeviceGetCount()):
            memory = pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(index))
            used.add_metric([str(index)], memory.used)
            capacity.add_metric([str(index)], memory.total)
    return used, capacity
