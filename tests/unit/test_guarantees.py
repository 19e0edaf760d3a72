"""The coverage and error-rate guarantees of a fitted calibration, on a simulated population."""

import numpy as np
import pytest

from sigmafuse.evaluation.subsets import measure_sets
from sigmafuse.uncertainty.conformal import compute_prediction_sets
from sigmafuse.uncertainty.fit_calibration import fit_calibration
from sigmafuse.uncertainty.learn_then_test import DELTA
from sigmafuse.uncertainty.outputs import OutputBatch
from sigmafuse.uncertainty.predictions import Predictions
from sigmafuse.uncertainty.review import ReviewPolicy
from sigmafuse.uncertainty.scores import compute_row_f1
from tests.support.helpers import simulate_logits


def simulate_population(task):
    """Return the outputs of a model whose logits are twice the true ones, and the targets."""
    logits, targets = simulate_logits(task, 30_000, logit_std=4)
    logits, targets = logits[targets.any(1)], targets[targets.any(1)]
    zeros = np.zeros((len(logits), 1))
    outputs = OutputBatch.from_complete_rows(["text"], 2 * logits[:, None], zeros, zeros, zeros)
    return outputs, targets


@pytest.mark.parametrize(("task", "alpha"), [("single-label", 0.1), ("multi-label", 0.2)])
@pytest.mark.parametrize("row_count", [120, 1500])
def test_guarantees_hold_over_calibration_samples(task, alpha, row_count):
    (outputs, targets), rng = simulate_population(task), np.random.default_rng(0)
    coverages, accepted_fractions, violations = [], [], []
    for indices in rng.integers(len(targets), size=(80, row_count)):
        calibration = fit_calibration(
            outputs.select_rows(indices), targets[indices], np.arange(row_count), task, alpha
        )
        predictions = Predictions(outputs, calibration, task)
        coverages.append(
            measure_sets(compute_prediction_sets(predictions, "text", 0.9), targets).coverage
        )
        is_accepted = ReviewPolicy(predictions).get_accepted_mask("text")
        losses = 1 - compute_row_f1(predictions.get_label_mask("text"), targets)
        accepted_fractions.append(is_accepted.mean())
        violations.append(losses[is_accepted].sum() > alpha * is_accepted.sum())
    sampling_error = 3 * np.std(coverages) / 80**0.5
    assert 0.9 - sampling_error <= np.mean(coverages) <= 0.9 + 2 / row_count + sampling_error
    assert np.mean(violations) <= DELTA + 0.05
    assert np.mean(accepted_fractions) > (0.6 if row_count > 1000 else 0.15)


def test_group_counts_as_one_calibration_row():
    outputs, targets = simulate_population("single-label")
    group_ids = np.arange(12).repeat(50)
    calibration = fit_calibration(
        outputs.select_rows(group_ids), targets[group_ids], group_ids, "single-label", 0.1
    )
    subset_calibration = calibration.subsets["text"]
    assert (subset_calibration.sets.rows, subset_calibration.acceptance.share) == (12, 0)
