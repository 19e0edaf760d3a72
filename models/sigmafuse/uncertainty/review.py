"""Decides which predictions need review, and for which reasons."""

from collections.abc import Sequence
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from sigmafuse.bundle.calibration import InputCutoffs
from sigmafuse.core.arrays import Array
from sigmafuse.core.results import PARTIAL_READING_MODALITIES, ReviewCode
from sigmafuse.uncertainty.disagreement import CONFLICT_THRESHOLD, compute_disagreement
from sigmafuse.uncertainty.predictions import Predictions
from sigmafuse.uncertainty.probabilities import get_base_rates

_DEFAULT_CUTOFFS = InputCutoffs()


class ReviewFlag(NamedTuple):
    code: ReviewCode
    modalities: tuple[str, ...]  # those that the reason refers to
    mask: Array  # [rows], true where the reason applies


class ReviewPolicy:
    """Each method takes a subset's key, and reads only the outputs of that subset's modalities."""

    def __init__(self, predictions: Predictions) -> None:
        self._predictions = predictions
        self._outputs = predictions.outputs
        self._calibration = predictions.calibration
        self._pair_disagreements: dict[tuple[str, str], Array] = {}

    def get_flags(self, subset: str) -> list[ReviewFlag]:
        if calibration := self._calibration.subsets.get(subset):
            is_unsure = self._predictions.get_confidence(subset) <= calibration.acceptance.above
            flag = ReviewFlag("unsure", (), is_unsure)
        else:
            flag = ReviewFlag("not_calibrated", (), np.ones(len(self._outputs.logits), bool))
        return [flag, *self.get_input_flags(subset)]

    def get_input_flags(self, subset: str) -> list[ReviewFlag]:
        """Return the flags that do not depend on the prediction's confidence."""
        flags = [
            ReviewFlag("conflicting", pair, self._get_pair_disagreement(pair) > CONFLICT_THRESHOLD)
            for pair in _enumerate_pairs(subset)
        ]
        for name in subset.split("+"):
            cutoffs = self._calibration.cutoffs.get(name, _DEFAULT_CUTOFFS)
            is_degraded = self._predictions.get_sigma(name) > cutoffs.sigma
            flags.append(ReviewFlag("degraded", (name,), is_degraded))
            if cutoffs.novelty is not None:
                novelty = self._outputs.novelty[:, self._outputs.subset_index[name]]
                flags.append(ReviewFlag("unfamiliar", (name,), novelty > cutoffs.novelty))
            flags.append(ReviewFlag("partially_read", (name,), self._is_partially_read(name)))
        return flags

    def get_accepted_mask(self, subset: str) -> Array:
        return find_unflagged_rows(self.get_flags(subset))

    def get_disagreement(self, subset: str) -> Array:
        """Return the highest disagreement [rows] between two modalities of `subset`."""
        return np.asarray(np.max([*map(self._get_pair_disagreement, _enumerate_pairs(subset))], 0))

    def _is_partially_read(self, modality: str) -> Array:
        """Return a mask [rows] of inputs that were cut in a way that calibration did not cover."""
        is_uncovered = [
            name == modality and code not in self._calibration.partial_reading
            for code, name in PARTIAL_READING_MODALITIES.items()
        ]
        return np.asarray(self._outputs.partial_reading @ np.array(is_uncovered))

    def _get_pair_disagreement(self, pair: tuple[str, str]) -> Array:
        if pair not in self._pair_disagreements:
            task = self._predictions.task
            first, second = map(self._predictions.get_probabilities, pair)
            base_rates = get_base_rates(self._calibration, first.shape[1], task)
            self._pair_disagreements[pair] = compute_disagreement(first, second, base_rates, task)
        return self._pair_disagreements[pair]


def find_unflagged_rows(flags: Sequence[ReviewFlag]) -> Array:
    """Return a mask [rows] that is true where none of `flags` applies."""
    return np.asarray(~np.any([flag.mask for flag in flags], 0))


@cache
def _enumerate_pairs(subset: str) -> list[tuple[str, str]]:
    return list(combinations(subset.split("+"), 2))
