"""The fallback of a subset to its intact modalities."""

import numpy as np
import pytest

from sigmafuse.bundle.calibration import Calibration, SubsetCalibration
from sigmafuse.uncertainty.outputs import OutputBatch
from sigmafuse.uncertainty.predictions import Predictions
from sigmafuse.uncertainty.probabilities import compute_probabilities


@pytest.mark.parametrize("task", ["single-label", "multi-label"])
def test_dropped_modality_falls_back_to_remaining_probabilities_and_thresholds(task):
    logits, zeros = np.random.default_rng(0).normal(size=(200, 3, 4)), np.zeros((200, 2))
    drop_probability = np.repeat([[0.0, 0], [1, 0]], 100, 0)
    outputs = OutputBatch.from_complete_rows(
        ["image", "text"], logits, zeros, zeros, drop_probability
    )
    text_calibration = SubsetCalibration(temperature=2, thresholds=[0.3] * 4)
    fused_calibration = SubsetCalibration(thresholds=[0.7] * 4)
    predictions = Predictions(
        outputs,
        Calibration(subsets={"text": text_calibration, "image+text": fused_calibration}),
        task,
    )
    intact, degraded = np.split(predictions.get_probabilities("image+text"), 2)
    np.testing.assert_allclose(
        intact, compute_probabilities(logits[:100, 2], fused_calibration, task)
    )
    np.testing.assert_allclose(
        degraded, compute_probabilities(logits[100:, 1], text_calibration, task), atol=2e-3
    )
    assert (
        np.mean(
            predictions.get_label_mask("image+text")[100:]
            == predictions.get_label_mask("text")[100:]
        )
        > 0.99
    )
