"""Temperature scaling and label thresholds, on simulated logits."""

import numpy as np
import pytest

from sigmafuse.bundle.calibration import SubsetCalibration
from sigmafuse.uncertainty.probabilities import compute_probabilities, get_label_thresholds
from sigmafuse.uncertainty.scores import compute_macro_f1
from sigmafuse.uncertainty.temperature import fit_temperature
from tests.support.helpers import simulate_logits


@pytest.mark.parametrize("task", ["single-label", "multi-label"])
@pytest.mark.parametrize("temperature", [0.5, 3.0])
def test_fit_recovers_temperature(task, temperature):
    logits, targets = simulate_logits(task)
    assert fit_temperature(logits * temperature, targets, task).temperature == pytest.approx(
        temperature, rel=0.06
    )


def test_multi_label_fit_recovers_offset():
    logits, targets = simulate_logits("multi-label")
    assert fit_temperature(logits + 2, targets, "multi-label").offset == pytest.approx(-2, abs=0.1)


def test_few_correct_rows_do_not_give_certainty():
    targets = np.eye(2, dtype=bool)[np.arange(10) % 2]
    calibration = fit_temperature(5.0 * targets, targets, "single-label")
    probabilities = compute_probabilities(5.0 * targets, calibration, "single-label")
    assert probabilities.max() == pytest.approx(11 / 12, abs=1e-3)


def test_thresholds_fitted_on_few_rows_outperform_default():
    logits, targets = simulate_logits("multi-label")
    fitted = fit_temperature(logits[:150], targets[:150], "multi-label")
    fitted_f1, default_f1 = (
        compute_macro_f1(
            compute_probabilities(logits[150:], calibration, "multi-label")
            >= get_label_thresholds(calibration),
            targets[150:],
        )
        for calibration in (fitted, SubsetCalibration())
    )
    assert fitted_f1 > default_f1 + 0.05
