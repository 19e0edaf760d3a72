"""Runs a model's served graphs on manifest rows, through the feature cache."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import batched, chain
from typing import Self

from sigmafuse.backends.base import Graph
from sigmafuse.core.arrays import Arrays
from sigmafuse.core.features import Features
from sigmafuse.core.progress import track_progress
from sigmafuse.data.rows import Row
from sigmafuse.engine.engine import Engine
from sigmafuse.engine.messages import EngineOutput, stack_outputs
from sigmafuse.inference.labels import LabelSet
from sigmafuse.inference.predictor import Predictor
from sigmafuse.inference.self_test import SelfTest
from sigmafuse.training.feature_cache import FeatureCache
from sigmafuse.training.feature_store import FeatureStore
from sigmafuse.uncertainty.outputs import OutputBatch

_BATCH_SIZE = 8


class CachedModel:
    def __init__(self, cache: FeatureCache, fusion: Graph, label_inputs: Arrays) -> None:
        self.cache = cache
        self.engine = Engine(cache.encoders, fusion)
        self.label_inputs = label_inputs

    @classmethod
    def from_predictor(cls, predictor: Predictor, store: FeatureStore, label_set: LabelSet) -> Self:
        cache = FeatureCache(store, predictor.preprocessor, predictor.engine.encoders)
        return cls(cache, predictor.engine.fusion, label_set.fusion_inputs)

    def encode_rows(self, rows: Sequence[Row]) -> Iterator[dict[str, Features]]:
        streams = {
            name: self.cache.encode_rows(name, [row for row in rows if name in row.cells])
            for name in self.cache.encoders
        }
        return ({name: next(streams[name]) for name in row.cells} for row in rows)

    def fuse(self, sample: Mapping[str, Features]) -> EngineOutput:
        return self.engine.fuse([sample], self.label_inputs)[0]

    def fuse_all(self, samples: Iterable[Mapping[str, Features]]) -> OutputBatch:
        batches = (
            self.engine.fuse(batch, self.label_inputs) for batch in batched(samples, _BATCH_SIZE)
        )
        return stack_outputs(list(self.cache.encoders), chain.from_iterable(batches))

    def predict_rows(self, rows: Sequence[Row], split: str) -> OutputBatch:
        """`split` names the rows in the progress bar."""
        title = f"Predicting the {split} rows"
        return self.fuse_all(track_progress(self.encode_rows(rows), title, total=len(rows)))

    def create_self_test(self) -> SelfTest:
        return SelfTest(self.cache.preprocessor, self.engine, self.label_inputs)
