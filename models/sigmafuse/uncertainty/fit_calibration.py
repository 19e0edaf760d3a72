"""Fits a `Calibration` from a model's outputs on held-out rows."""

from collections.abc import Mapping
from itertools import compress

import numpy as np
from scipy.stats import binom

from sigmafuse.bundle.calibration import Calibration, InputCutoffs
from sigmafuse.core.arrays import Array
from sigmafuse.core.results import PARTIAL_READING_MODALITIES, Task
from sigmafuse.uncertainty.conformal import fit_conformal_quantiles
from sigmafuse.uncertainty.learn_then_test import DELTA, fit_acceptance
from sigmafuse.uncertainty.outputs import OutputBatch
from sigmafuse.uncertainty.predictions import Predictions
from sigmafuse.uncertainty.review import ReviewPolicy, find_unflagged_rows
from sigmafuse.uncertainty.scores import compute_row_f1
from sigmafuse.uncertainty.temperature import fit_temperature

MIN_CALIBRATION_ROWS = 10
_FALSE_POSITIVE_RATE = 0.02  # the fraction of typical inputs that may exceed each cutoff


def fit_calibration(
    outputs: OutputBatch, targets: Array, group_ids: Array, task: Task, error_rate: float
) -> Calibration:
    """Fit on boolean `targets` [rows, labels].

    Rows that share an entry of `group_ids` [rows] are not independent, so only the first of them
    counts toward the coverage and error guarantees.
    """
    rows_by_subset = {
        subset: rows
        for subset in outputs.subset_index
        if len(rows := np.flatnonzero(outputs.has_subset(subset))) >= MIN_CALIBRATION_ROWS
    }
    scaling = _fit_scaling(outputs, targets, rows_by_subset, task)
    calibration = _fit_input_statistics(Predictions(outputs, scaling, task), rows_by_subset)
    predictions = Predictions(outputs, calibration, task)
    policy = ReviewPolicy(predictions)
    subsets = {}
    for subset, all_rows in rows_by_subset.items():
        rows = all_rows[np.unique(group_ids[all_rows], return_index=True)[1]]
        scores = predictions.get_uncalibrated_probabilities(subset)[rows]
        confidence = predictions.get_confidence(subset)[rows]
        losses = 1 - compute_row_f1(predictions.get_label_mask(subset), targets)[rows]
        is_eligible = find_unflagged_rows(policy.get_input_flags(subset))[rows]
        guarantees = {
            "sets": fit_conformal_quantiles(scores, targets[rows]),
            "acceptance": fit_acceptance(confidence, losses, is_eligible, error_rate, task),
        }
        subsets[subset] = calibration.subsets[subset].model_copy(update=guarantees)
    return calibration.model_copy(update={"error_rate": error_rate, "subsets": subsets})


def _fit_scaling(
    outputs: OutputBatch, targets: Array, rows_by_subset: Mapping[str, Array], task: Task
) -> Calibration:
    """Return a calibration with only each subset's temperature, offset and label thresholds."""
    predictions = Predictions(outputs, Calibration(), task)
    subsets = {
        subset: fit_temperature(predictions.get_logits(subset)[rows], targets[rows], task)
        for subset, rows in rows_by_subset.items()
    }
    return Calibration(subsets=subsets)


def _fit_input_statistics(
    predictions: Predictions, rows_by_subset: Mapping[str, Array]
) -> Calibration:
    """Add the base rates, and the statistics against which an input is flagged for review."""
    outputs, mean_sigma, cutoffs = predictions.outputs, {}, {}
    for index, name in enumerate(outputs.modalities):
        if (rows := rows_by_subset.get(name)) is not None:
            sigma = predictions.get_sigma(name)[rows]
            mean_sigma[name] = float(sigma.mean())
            cutoffs[name] = InputCutoffs(
                sigma=max(_compute_tolerance_limit(sigma), InputCutoffs().sigma),
                novelty=_compute_tolerance_limit(outputs.novelty[rows, index]),
            )
    probabilities = [
        predictions.get_probabilities(subset)[rows] for subset, rows in rows_by_subset.items()
    ]
    is_covered = outputs.partial_reading.sum(0) >= MIN_CALIBRATION_ROWS
    return Calibration(
        base_rates=np.concatenate(probabilities).mean(0).tolist() if probabilities else None,
        mean_sigma=mean_sigma,
        cutoffs=cutoffs,
        subsets=predictions.calibration.subsets,
        partial_reading=list(compress(PARTIAL_READING_MODALITIES, is_covered)),
    )


def _compute_tolerance_limit(values: Array) -> float:
    """Return a nonparametric upper tolerance limit (Wilks, 1941) at confidence 1 - DELTA.

    The empirical quantile of few rows often gives twice the intended false positive rate.
    """
    exceeding_count = max(int(binom.ppf(DELTA, len(values), _FALSE_POSITIVE_RATE)) - 1, 0)
    return float(np.sort(values)[-1 - exceeding_count])
