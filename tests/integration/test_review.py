"""Disagreement and review reasons in the responses of a server."""

import numpy as np
from PIL import Image

from examples.shapes import draw_shape
from sigmafuse.uncertainty.disagreement import CONFLICT_THRESHOLD
from tests.support import joint_task
from tests.support.helpers import encode_image, fetch_result


def get_review_codes(prediction):
    assert prediction["needs_review"] == bool(prediction["review_reasons"])
    return {reason["code"] for reason in prediction["review_reasons"]}


def test_contradicting_text_disagrees_more_than_vague_text(trained_server, circle):
    agreeing, vague, contradicting = responses = [
        fetch_result(trained_server, image=circle, text=f"item 7 is {description}")
        for description in ("a round disc", "for sale", "three sharp points")
    ]
    assert agreeing["disagreement"] < vague["disagreement"] < contradicting["disagreement"]
    assert vague["disagreement"] < CONFLICT_THRESHOLD
    for response in responses:
        assert ("conflicting" in get_review_codes(response["prediction"])) == (
            response["disagreement"] > CONFLICT_THRESHOLD
        )
    assert "conflicting" not in get_review_codes(contradicting["subsets"]["image"])
    assert fetch_result(trained_server, image=circle)["disagreement"] is None


def test_corrupted_and_out_of_distribution_images_are_flagged(trained_server, circle, temple):
    noise = np.random.default_rng(0).integers(256, size=(224, 224, 3), dtype=np.uint8)
    text = "item 7 is a round disc"
    typical, unfamiliar, degraded = (
        fetch_result(trained_server, image=image, text=text)["subsets"]
        for image in (circle, temple, encode_image(Image.fromarray(noise)))
    )
    rng = np.random.default_rng(1)
    circles = (encode_image(draw_shape("circle", rng)) for _ in range(9))
    false_positives = [
        get_review_codes(fetch_result(trained_server, image=image)["prediction"]) - {"unsure"}
        for image in circles
    ]
    assert sum(map(bool, false_positives)) <= 4
    for subset in ("image", "image+text"):
        assert "unfamiliar" in get_review_codes(unfamiliar[subset])
        assert "degraded" in get_review_codes(degraded[subset])
    assert "The image is" in degraded["image"]["review_reasons"][-1]["message"]
    assert unfamiliar["text"] == degraded["text"] == typical["text"]


def test_only_subset_that_determines_the_label_is_accepted(joint_server):
    # By design a few typical samples are false positives, and which ones depends on the CPU.
    rng = np.random.default_rng(5)
    samples = (joint_task.create_sample(rng.integers(2, size=4).tolist(), rng) for _ in range(30))
    subsets_by_sample = [fetch_result(joint_server, **sample)["subsets"] for sample in samples]
    full_predictions = [subsets["image+text+audio+video"] for subsets in subsets_by_sample]
    assert np.mean([not get_review_codes(prediction) for prediction in full_predictions]) > 0.5
    assert all("unsure" in get_review_codes(subsets["image"]) for subsets in subsets_by_sample)
    assert np.mean([len(subsets["image"]["prediction_set"]) for subsets in subsets_by_sample]) > 2


def test_builtin_model_always_needs_review(builtin_server):
    response = fetch_result(builtin_server, text="a kitten purrs", labels=["cat", "car"])
    assert response["prediction"]["prediction_set"] is None
    assert get_review_codes(response["prediction"]) == {"not_calibrated"}
