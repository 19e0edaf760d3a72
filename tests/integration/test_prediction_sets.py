"""Prediction sets and the `coverage` field in requests to a server."""

import numpy as np
import pytest

from tests.support import joint_task
from tests.support.helpers import fetch_result, post_form


def test_sets_grow_with_coverage_up_to_every_label(joint_server):
    sample = joint_task.create_sample([0, 1, 1, 0], np.random.default_rng(5))
    low, default, high = (
        fetch_result(joint_server, text=sample["text"], coverage=coverage)
        for coverage in (0.2, "", 0.999)
    )
    sets = [response["prediction"]["prediction_set"] for response in (low, default, high)]
    assert len(sets[0]) < len(sets[2]) == 4
    assert sets[0] == sets[1][: len(sets[0])]
    assert not default["warnings"]
    assert "needs 999 calibration rows" in high["warnings"][0]["message"]


@pytest.mark.parametrize("coverage", [0, 1, 90, -0.5, "nan", "most"])
def test_coverage_outside_open_unit_interval_is_rejected(joint_server, coverage):
    response = post_form(joint_server, text="hot", coverage=coverage)
    assert (response.status_code, response.json()["field"]) == (422, "coverage")
