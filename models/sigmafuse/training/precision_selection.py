"""Selects the encoders that may run in int8 or float16 on a dataset, before all rows are encoded.

A score on a few validation rows cannot detect a loss of one percentage point. The rounding
error of the features is measurable on the same rows, so that error is bounded instead.
"""

import logging
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import cache
from importlib.util import find_spec

import numpy as np

from sigmafuse.backends.base import Backend
from sigmafuse.backends.selection import open_backend
from sigmafuse.core.arrays import Array
from sigmafuse.core.errors import SigmafuseError
from sigmafuse.core.formatting import get_first_line
from sigmafuse.data.dataset import Dataset
from sigmafuse.data.rows import select_rows
from sigmafuse.engine.encoder import BatchedEncoder
from sigmafuse.export.quantization import quantize_encoder
from sigmafuse.modalities.registry import MODALITIES
from sigmafuse.training.config import PrecisionConfig
from sigmafuse.training.feature_cache import FeatureCache

logger = logging.getLogger(__name__)


def select_int8_encoders(
    dataset: Dataset, float32_cache: FeatureCache, config: PrecisionConfig
) -> dict[str, BatchedEncoder]:
    """Return the int8 encoders whose error is within the limit. The caller closes them."""
    if find_spec("onnxruntime") is None:
        return {}
    load_once, int8_encoders = cache(open_backend("onnx", "cpu").load), {}
    for name, encoder in float32_cache.encoders.items():
        if not MODALITIES[name].supports_int8:
            continue
        graph = load_once(quantize_encoder(encoder.spec.directory), "int8")
        candidate = BatchedEncoder(name, encoder.spec, graph)
        with ExitStack() as stack:
            stack.callback(candidate.close)
            if _is_within_tolerance(
                name, candidate, dataset, float32_cache, config.row_count, config.max_int8_error
            ):
                int8_encoders[name] = candidate
                stack.pop_all()
    return int8_encoders


def find_float16_failures(
    dataset: Dataset, float32_cache: FeatureCache, backend: Backend, config: PrecisionConfig
) -> list[str]:
    """Return the modalities whose error in float16 is above the limit, if `backend` has float16."""
    if backend.reduced_precision != "float16":
        return []
    load_once, failures = cache(backend.load), []
    for name, encoder in float32_cache.encoders.items():
        try:
            graph = load_once(encoder.spec.directory, "float16")
            with closing(BatchedEncoder(name, encoder.spec, graph)) as candidate:
                if graph.precision != "float16" or _is_within_tolerance(
                    name,
                    candidate,
                    dataset,
                    float32_cache,
                    config.row_count,
                    config.max_float16_error,
                ):
                    continue
        except SigmafuseError:
            raise
        except Exception as error:  # deriving a float16 graph may fail for an unusual encoder
            logger.warning("on a GPU, %s will run in float32: %s", name, get_first_line(error))
        failures.append(name)
    return failures


def _is_within_tolerance(
    name: str,
    candidate: BatchedEncoder,
    dataset: Dataset,
    float32_cache: FeatureCache,
    row_count: int,
    max_error: float,
) -> bool:
    rows = [
        row
        for split in ("val", "train")
        for row in select_rows(dataset.splits[split], name, row_count)
    ][:row_count]
    float32_pooled, candidate_pooled = (
        [features.pooled for features in feature_cache.encode_rows(name, rows)]
        for feature_cache in (float32_cache, float32_cache.replace_encoders({name: candidate}))
    )
    error = compute_relative_error(float32_pooled, candidate_pooled, candidate.pooler.section_sizes)
    is_accepted, precision = error <= max_error, candidate.graph.precision  # false for a NaN
    logger.info(
        "On a %s, %s will run in %s: the %s error is %.2g%% of the variance between rows, and the "
        "limit is %.2g%%",
        "CPU" if precision == "int8" else "GPU",
        name,
        precision if is_accepted else "float32",
        precision,
        100 * error,
        100 * max_error,
    )
    return is_accepted


def compute_relative_error(
    reference: Sequence[Array], quantized: Sequence[Array], section_sizes: Sequence[int]
) -> float:
    """Return the largest ratio of squared error to variance over the pooled vectors' sections."""
    offsets = np.cumsum([0, *section_sizes[:-1]])
    squared_errors = np.add.reduceat(np.square(np.subtract(quantized, reference)).mean(0), offsets)
    variances = np.add.reduceat(np.var(reference, 0), offsets)
    return float((squared_errors / np.maximum(variances, 1e-12)).max())
