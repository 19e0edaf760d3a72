"""Loads a model's encoders in each precision that is accurate enough on a dataset."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from sigmafuse.backends.base import Backend
from sigmafuse.core.devices import Precision
from sigmafuse.data.dataset import Dataset
from sigmafuse.training.encoders import create_preprocessor, load_encoders
from sigmafuse.training.feature_cache import FeatureCache
from sigmafuse.training.feature_store import FeatureStore
from sigmafuse.training.options import TrainingOptions
from sigmafuse.training.precision_selection import find_float16_failures, select_int8_encoders


class EncoderSet(NamedTuple):
    float32_cache: FeatureCache
    int8_cache: FeatureCache  # an encoder without an entry in `int8_paths` runs in float32
    int8_paths: dict[str, Path]
    float16_failures: list[str]
    precision: Precision  # in which this machine serves, and therefore trains

    @property
    def cache(self) -> FeatureCache:
        return self.int8_cache if self.precision == "int8" else self.float32_cache


@contextmanager
def open_encoder_set(
    directories: Mapping[str, Path],
    dataset: Dataset,
    store: FeatureStore,
    backend: Backend,
    options: TrainingOptions,
) -> Iterator[EncoderSet]:
    settings = {"video": {"frame_size": options.frame_size}} if options.frame_size else {}
    with ExitStack() as stack:
        encoders = load_encoders(directories, backend, settings)
        for encoder in encoders.values():
            stack.callback(encoder.close)
        float32_cache = FeatureCache(store, create_preprocessor(encoders), encoders)
        int8_encoders, float16_failures = {}, []
        if options.precision == "auto":
            config = options.hyperparameters.precision
            float16_failures = find_float16_failures(dataset, float32_cache, backend, config)
            int8_encoders = select_int8_encoders(dataset, float32_cache, config)
        for encoder in int8_encoders.values():
            stack.callback(encoder.close)
        yield EncoderSet(
            float32_cache,
            float32_cache.replace_encoders(int8_encoders),
            {name: encoder.graph.directory for name, encoder in int8_encoders.items()},
            float16_failures,
            "int8" if backend.reduced_precision == "int8" else "float32",
        )
