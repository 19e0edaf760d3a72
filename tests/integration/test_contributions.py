"""The Shapley contributions that `/explain` returns."""

from itertools import permutations

import numpy as np
import pytest

from tests.support import joint_task
from tests.support.helpers import fetch_result


def test_contributions_equal_mean_marginal_gain_over_permutations(joint_server):
    sample = joint_task.create_sample([0, 1, 1, 0], np.random.default_rng(5))
    response = fetch_result(
        joint_server, "/explain", include=["subsets", "contributions"], **sample
    )
    [(label, contribution)] = response["contributions"].items()
    assert [label] == response["prediction"]["labels"]

    def get_probability(modalities):
        key = "+".join(name for name in sample if name in modalities)
        return (
            response["subsets"][key]["probabilities"][label] if key else contribution["base_rate"]
        )

    for name, added in contribution["added"].items():
        prefixes = [order[: order.index(name)] for order in permutations(sample)]
        gains = [get_probability([*prefix, name]) - get_probability(prefix) for prefix in prefixes]
        assert added == pytest.approx(np.mean(gains))
    assert contribution["base_rate"] + sum(contribution["added"].values()) == pytest.approx(
        get_probability(sample)
    )
