"""Array types, and batching of samples that differ in length."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]


def stack_padded(arrays: Sequence[Array], length: int | None = None) -> Array:
    """Stack `arrays` on a new first axis, zero-padded to `length` or to the longest array."""
    length = length or max(len(array) for array in arrays)
    batch = np.zeros((len(arrays), length, *arrays[0].shape[1:]), arrays[0].dtype)
    for row, array in zip(batch, arrays, strict=True):
        row[: len(array)] = array
    return batch


def collate(samples: Sequence[Arrays]) -> Arrays:
    return {name: stack_padded([sample[name] for sample in samples]) for name in samples[0]}


def l2_normalize(vectors: Array, epsilon: float = 1e-12) -> Array:
    """Scale the last axis to unit norm. A vector with a norm far below `epsilon` stays near 0."""
    normalized: Array = vectors / np.sqrt(np.square(vectors).sum(-1, keepdims=True) + epsilon**2)
    return normalized


def compute_dct_terms(series: Array, term_count: int) -> Array:
    """Return DCT terms 1 to `term_count` of `series` along its first axis. Term 0 is omitted."""
    positions = (np.arange(len(series)) + 0.5) / len(series)
    basis = np.cos(np.pi * np.arange(1, term_count + 1)[:, None] * positions) / len(series)
    return np.tensordot(basis.astype(np.float32), series - series.mean(0), 1)
