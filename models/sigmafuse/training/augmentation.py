"""Encodes a sample in its clean form, and once under each training corruption."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from sigmafuse.core.features import Features
from sigmafuse.training.config import AugmentationConfig
from sigmafuse.training.feature_cache import FeatureCache


@dataclass(frozen=True)
class SampleViews:
    clean: Features
    corrupted: list[Features]

    def __iter__(self) -> Iterator[Features]:
        return iter([self.clean, *self.corrupted])


def encode_views(
    cache: FeatureCache,
    name: str,
    content: Any,
    rng: np.random.Generator,
    config: AugmentationConfig,
) -> SampleViews:
    """Return the views of the decoded `content` of the modality `name`, with subsampled tokens."""
    corruptor = cache.preprocessor.corruptors[name]
    grid_size = cache.encoders[name].pooler.grid_size
    corrupted_contents = [
        corruptor.corrupt(content, kind, sample_severity(rng, config), rng)
        for kind in corruptor.training_corruptions
    ]
    clean, *corrupted = (
        features.subsample_tokens(grid_size)
        for features in cache.encode_contents(name, [content, *corrupted_contents])
    )
    return SampleViews(clean, corrupted)


def sample_severity(rng: np.random.Generator, config: AugmentationConfig) -> float:
    return min(1.0, rng.uniform(*config.sqrt_severity_range) ** 2)
