"""Trains bundles, and runs them on manifest rows through the feature cache."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from sigmafuse.builtin.resolve import open_predictor
from sigmafuse.bundle.metadata import METADATA_FILE
from sigmafuse.core.devices import PrecisionChoice
from sigmafuse.core.features import Features
from sigmafuse.data.rows import Row
from sigmafuse.inference.options import ModelOptions
from sigmafuse.inference.predictor import Predictor
from sigmafuse.training.cached_model import CachedModel
from sigmafuse.training.feature_cache import FeatureCache
from sigmafuse.training.feature_store import FeatureStore
from sigmafuse.training.options import TrainingOptions
from sigmafuse.training.train import train
from sigmafuse.uncertainty.predictions import Predictions

Sample = Mapping[str, Features]  # by modality


class ServedModel(CachedModel):
    """A bundle with the back end, precision and calibration that this host would serve."""

    def __init__(self, predictor: Predictor, store: FeatureStore) -> None:
        cache = FeatureCache(store, predictor.preprocessor, predictor.engine.encoders)
        self.predictor = predictor
        self.label_set = predictor.label_source.default
        super().__init__(cache, predictor.engine.fusion, self.label_set.fusion_inputs)

    def predict_encoded(self, samples: Iterable[Sample]) -> Predictions:
        return Predictions(self.fuse_all(samples), self.predictor.calibration, self.label_set.task)

    def encode_and_predict(self, rows: Sequence[Row]) -> Predictions:
        return self.predict_encoded(self.encode_rows(rows))


@contextmanager
def open_model(bundle: Path | None, options: ModelOptions | None = None) -> Iterator[ServedModel]:
    """Open `bundle`, or the built-in model if it is `None`."""
    with (
        closing(open_predictor(bundle, options)) as predictor,
        closing(FeatureStore(TrainingOptions.cache_gb)) as store,
    ):
        yield ServedModel(predictor, store)


def ensure_bundles(
    manifest: Path, directory: Path, seed_count: int, precision: PrecisionChoice = "auto"
) -> list[Path]:
    """Return one bundle for each seed, and train those that `directory` does not contain."""
    bundles = [directory / f"seed-{seed}" for seed in range(seed_count)]
    for seed, bundle in enumerate(bundles):
        if not (bundle / METADATA_FILE).exists():
            train(manifest, bundle, TrainingOptions(seed=seed, precision=precision))
    return bundles
