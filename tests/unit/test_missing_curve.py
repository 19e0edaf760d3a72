"""The curve of the score against the missing rate."""

import numpy as np
import pytest

from sigmafuse.evaluation.missing import compute_missing_curve


def test_area_weights_each_subset_by_its_frequency():
    targets = np.eye(2, dtype=bool)[np.arange(10) % 2]
    correct_counts = {"image": 6, "text": 8, "image+text": 10}
    label_masks = {
        key: targets ^ (np.arange(10) >= count)[:, None] for key, count in correct_counts.items()
    }
    areas = [
        compute_missing_curve(label_masks, targets, "single-label", missing_modalities).area
        for missing_modalities in (["text"], ["image"], ["image", "text"])
    ]
    assert areas == pytest.approx([0.8, 0.9, 0.85])
