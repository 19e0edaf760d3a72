"""The disagreement between two modalities' predictions."""

from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sigmafuse.uncertainty.disagreement import compute_disagreement


@pytest.mark.parametrize("task", ["single-label", "multi-label"])
@given(seed=st.integers(0, 1000))
def test_disagreement_is_symmetric_and_neutral_for_base_rates(task, seed):
    first, second, base_rates = np.random.default_rng(seed).dirichlet([0.5] * 5, (3, 1)).clip(1e-4)
    assert compute_disagreement(first, base_rates, base_rates[0], task) == pytest.approx(
        0.1, abs=1e-3
    )
    disagreements = [
        compute_disagreement(*pair, base_rates[0], task) for pair in permutations((first, second))
    ]
    assert 0 <= disagreements[0] == pytest.approx(disagreements[1]) and disagreements[0] <= 1
