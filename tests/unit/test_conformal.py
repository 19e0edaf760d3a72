"""Conformal prediction sets."""

import numpy as np
import pytest
from mapie.classification import SplitConformalClassifier
from sklearn.linear_model import LogisticRegression

from sigmafuse.uncertainty.conformal import fit_conformal_quantiles, get_score_threshold
from tests.support.helpers import simulate_logits


@pytest.mark.parametrize("coverage", [0.8, 0.9, 0.95])
def test_sets_match_mapie(coverage):
    features, targets = simulate_logits("single-label", 800)
    model = LogisticRegression().fit(features[:200], targets[:200].argmax(1))
    mapie = SplitConformalClassifier(model, coverage, "lac")
    mapie.conformalize(features[200:341], targets[200:341].argmax(1))
    expected = mapie.predict_set(features[341:])[1][..., 0]
    quantiles = fit_conformal_quantiles(
        model.predict_log_proba(features[200:341]), targets[200:341]
    )
    # MAPIE may round its quantile up by one row more than the theorem needs.
    actual, one_row_wider = (
        model.predict_log_proba(features[341:])
        >= get_score_threshold(quantiles, requested_coverage)
        for requested_coverage in (coverage, coverage + 1 / 142)
    )
    assert np.array_equal(actual, expected) or np.array_equal(one_row_wider, expected)


def test_too_few_rows_give_sets_with_every_label():
    scores, targets = simulate_logits("single-label", 19)
    assert np.isfinite(get_score_threshold(fit_conformal_quantiles(scores, targets), 0.95))
    quantiles = fit_conformal_quantiles(scores[:18], targets[:18])
    assert get_score_threshold(quantiles, 0.95) == -np.inf


@pytest.mark.parametrize(("positive_count", "expected_threshold"), [(0, 0.0), (50, 0.8)])
def test_rows_without_true_label_miss_nothing(positive_count, expected_threshold):
    targets = np.arange(100)[:, None] < [positive_count, 0]
    quantiles = fit_conformal_quantiles(np.where(targets, 0.8, 0.1), targets)
    assert get_score_threshold(quantiles, 0.9) == expected_threshold
