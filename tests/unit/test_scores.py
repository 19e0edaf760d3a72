"""Classification metrics."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import f1_score, log_loss

from sigmafuse.uncertainty.scores import compute_row_f1, score_subset
from tests.support.helpers import simulate_logits


def test_scores_match_scikit_learn():
    logits, targets = simulate_logits("single-label", 300)
    probabilities = softmax(logits, 1)
    label_mask = probabilities == probabilities.max(1, keepdims=True)
    scores = score_subset(probabilities, label_mask, targets, "single-label")
    true_indices, predicted_indices = targets.argmax(1), logits.argmax(1)
    assert scores.accuracy == (true_indices == predicted_indices).mean()
    assert scores.macro_f1 == pytest.approx(
        f1_score(true_indices, predicted_indices, average="macro")
    )
    assert scores.log_loss == pytest.approx(log_loss(true_indices, probabilities))


def test_correct_empty_prediction_is_not_an_error():
    label_mask, targets = (
        np.array([[0, 0], [0, 0], [1, 0]], bool),
        np.array([[0, 0], [0, 1], [0, 0]], bool),
    )
    assert compute_row_f1(label_mask, targets).tolist() == [1, 0, 0]
