"""A prediction from part of an input needs review, unless calibration covered such inputs."""

import numpy as np
import pytest
from PIL import Image

from examples.shapes import write_manifest
from sigmafuse.bundle.reader import open_bundle
from sigmafuse.training.recalibrate import calibrate
from sigmaserve import LocalClient
from tests.support import joint_task
from tests.support.helpers import FORMAT_3, encode_image, fetch_result


def build_text(label, index, is_long):
    return f"{label} w{index % 30} w{index // 30} " * (100 if is_long else 1)


def test_only_subsets_with_the_partial_modality_need_review(joint_server):
    sample = joint_task.create_sample([0, 1, 1, 0], np.random.default_rng(5))
    first, second = (Image.new("RGB", (8, 8), color) for color in ("red", "blue"))
    animation = encode_image(first, "GIF", save_all=True, append_images=[second])
    for name, value in (("image", animation), ("text", "same w1 " * 300)):
        for key, subset in fetch_result(joint_server, **sample | {name: value})["subsets"].items():
            codes = [reason["code"] for reason in subset["review_reasons"]]
            assert ("partially_read" in codes) == (name in key)


@pytest.mark.parametrize(("long_row_count", "is_flagged"), [(0, True), (3, True), (30, False)])
def test_truncated_calibration_rows_cover_truncated_texts(tmp_path, long_row_count, is_flagged):
    rows = [
        {"label": label, "text": build_text(label, index, index < long_row_count)}
        for index, label in enumerate(["hot", "wet"] * 30)
    ]
    manifest = write_manifest(tmp_path / "rows.csv", rows)
    for _ in range(2):  # the second run reads the features from the cache
        calibrate(open_bundle(FORMAT_3), manifest, tmp_path / "bundle")
        with LocalClient(tmp_path / "bundle") as client:
            response = client.predict(text=build_text("hot", 0, True))
        codes = [reason.code for reason in response.prediction.review_reasons]
        assert ("partially_read" in codes) == is_flagged
