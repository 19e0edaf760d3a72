"""The acceptance threshold from Learn then Test, on simulated losses."""

import numpy as np
import pytest
from mapie.risk_control.methods import compute_hoeffding_bentkus_p_value

from sigmafuse.uncertainty.learn_then_test import DELTA, compute_p_values, fit_acceptance


def test_hoeffding_bentkus_p_values_match_mapie():
    empirical_risks = np.array([0.02, 0.11, 0.2, 0.26])
    expected = compute_hoeffding_bentkus_p_value(empirical_risks, 137, 0.3)[:, 0]
    np.testing.assert_allclose(
        compute_p_values(137 * empirical_risks, 137, 0.3, "multi-label"), expected, rtol=1e-6
    )


@pytest.mark.parametrize("row_count", [40, 150, 1000])
@pytest.mark.parametrize("task", ["single-label", "multi-label"])
def test_risk_just_above_alpha_is_rarely_certified(row_count, task):
    """This is the worst case: confidence is uninformative, so every null hypothesis is true."""
    rng, is_eligible = np.random.default_rng(0), np.ones(row_count, bool)
    accepted_fractions = [
        fit_acceptance(
            rng.random(row_count), 1.0 * (rng.random(row_count) < 0.101), is_eligible, 0.1, task
        ).share
        for _ in range(100)
    ]
    assert np.mean(np.array(accepted_fractions) > 0) <= DELTA + 0.05


def test_too_few_rows_report_lowest_alpha_and_additional_row_count():
    def fit_zero_losses(row_count, alpha):
        confidence = np.linspace(0.9, 1, row_count)
        return fit_acceptance(
            confidence, np.zeros(row_count), confidence > 0, alpha, "single-label"
        )

    uncertified = fit_zero_losses(20, 0.05)  # 0.95 ** 45 < 0.1, and 0.89 ** 20 < 0.1
    assert (uncertified.share, uncertified.lowest_rate) == (0, 0.11)
    assert 25 <= uncertified.more_rows <= 30
    assert (
        fit_zero_losses(20, 0.11).share
        == fit_zero_losses(20 + uncertified.more_rows, 0.05).share
        == 1
    )


def test_errors_among_most_confident_rows_do_not_prevent_acceptance():
    confidence, losses = np.linspace(1, 0.5, 2000), np.zeros(2000)
    losses[:5] = 1
    assert fit_acceptance(confidence, losses, confidence > 0, 0.1, "single-label").share == 1


def test_rows_with_tied_confidence_are_accepted_or_rejected_together():
    losses = np.repeat([0.0, 1.0], [60, 40])
    assert fit_acceptance(np.full(100, 0.8), losses, losses >= 0, 0.1, "single-label").share == 0


def test_threshold_does_not_extend_below_lowest_observed_confidence():
    confidence = np.linspace(0.8, 1, 50)
    acceptance = fit_acceptance(confidence, np.zeros(50), np.ones(50, bool), 0.1, "single-label")
    assert (acceptance.share, acceptance.above) == (1, pytest.approx(0.8))
    assert acceptance.above < confidence.min()
