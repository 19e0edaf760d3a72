"""The quantized graphs, and the checks that decide whether they are used."""

import io
import logging

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from examples.shapes import write_manifest
from sigmafuse.backends.selection import open_backend
from sigmafuse.bundle.reader import open_bundle
from sigmafuse.export.quantization import quantize_weights
from sigmafuse.inference.loading import load_predictor
from sigmafuse.inference.options import ModelOptions
from sigmafuse.training.options import TrainingOptions
from sigmafuse.training.precision_selection import compute_relative_error
from sigmafuse.training.train import train
from tests.support.fast_training import FAST_HYPERPARAMETERS
from tests.support.helpers import encode_image, fetch_result, start_server
from tests.support.small_encoders import FILLERS


@given(arrays(np.float32, (8, 3), elements=st.floats(-100, 100, width=32)))
def test_quantized_weight_pairs_cannot_saturate_int16(weights):
    integers, scales = quantize_weights(weights)
    assert (np.abs(integers * scales - weights) <= 0.501 * scales).all()
    pairs = integers.astype(int).reshape(-1, 2, 3)
    assert 255 * max(pairs.clip(min=0).sum(1).max(), -pairs.clip(max=0).sum(1).min()) < 2**15


def test_int8_embeddings_match_float32_and_are_batch_invariant(shapes_bundle, flower, circle):
    int8_predictor, float32_predictor = (
        load_predictor(open_bundle(shapes_bundle), options=ModelOptions("onnx", "cpu", precision))
        for precision in ("auto", "float32")
    )
    assert (int8_predictor.precision["image"], float32_predictor.precision["image"]) == (
        "int8",
        "float32",
    )
    assert int8_predictor.calibration != float32_predictor.calibration
    assert (
        "image+text"
        in int8_predictor.calibration.subsets.keys() & float32_predictor.calibration.subsets
    )
    requests = [
        {"image": flower, "text": "a red flower"},
        {"image": circle, "text": "a round disc"},
    ]
    samples = [int8_predictor.preprocessor.preprocess(inputs).encoder_inputs for inputs in requests]
    for sample, batched_features in zip(
        samples, int8_predictor.engine.encode(samples), strict=True
    ):
        [unbatched], [reference] = (
            int8_predictor.engine.encode([sample]),
            float32_predictor.engine.encode([sample]),
        )
        for name in ("image", "text"):
            assert 0.995 < unbatched[name].embedding @ reference[name].embedding < 0.999999
            np.testing.assert_allclose(
                batched_features[name].pooled, unbatched[name].pooled, atol=1e-6
            )


def test_int8_small_frames_are_batch_invariant(shapes_bundle, flower, temple):
    bundle, backend = open_bundle(shapes_bundle), open_backend("onnx", "cpu")
    graph = backend.load(bundle.get_graph_path(bundle.metadata.int8.graphs["image"]), "int8")
    pixels = np.stack(
        [Image.open(io.BytesIO(file)).resize((112, 112)) for file in (flower, temple)]
    )
    unbatched = graph({"pixels": pixels[:1]})["pooled"][0]
    np.testing.assert_allclose(graph({"pixels": pixels})["pooled"][0], unbatched, atol=5e-4)


def test_relative_error_is_maximum_over_sections():
    pooled = np.array([[1.0, 0.1], [-1.0, -0.1]])
    assert compute_relative_error(pooled, pooled + 0.01, [1, 1]) == pytest.approx(0.01)
    assert compute_relative_error(pooled, pooled + 0.01, [2]) < 0.001


def test_training_keeps_float32_when_int8_error_exceeds_limit(
    small_encoder_paths, tmp_path, flower, caplog
):
    rng, rows = np.random.default_rng(0), []
    image = np.array(Image.open(io.BytesIO(flower)).resize((48, 48)))
    for index in range(24):
        perturbed_image = image.copy()
        perturbed_image[index, index % 2, 0] ^= 1
        (tmp_path / f"{index}.png").write_bytes(encode_image(Image.fromarray(perturbed_image)))
        text = " ".join([["hot", "wet"][index % 2], *rng.choice(FILLERS, 2)])
        rows.append({"label": index % 2, "image": f"{index}.png", "text": text})
    manifest = write_manifest(tmp_path / "manifest.csv", rows)
    options = TrainingOptions(
        encoders=small_encoder_paths, corrupted_rows=8, hyperparameters=FAST_HYPERPARAMETERS
    )
    with caplog.at_level(logging.INFO, "sigmafuse"):
        train(manifest, tmp_path / "out", options)
    assert "image will run in float32" in caplog.text
    with start_server(tmp_path / "out", "--device", "cpu") as client:
        assert client.get("/model").json()["precision"] == {"image": "float32", "text": "int8"}
        assert fetch_result(client, text="hot w1 w2")["prediction"]["labels"] == ["0"]


def test_failed_int8_self_test_falls_back_to_float32(shapes_bundle, circle, caplog):
    bundle = open_bundle(shapes_bundle)
    bundle.metadata.int8.error /= 10  # simulates a much lower error on the training machine
    predictor = load_predictor(bundle, backend=open_backend("onnx", "cpu"))
    warnings = [record.message for record in caplog.records if record.levelno == logging.WARNING]
    assert any("using float32: in int8" in message for message in warnings)
    assert set(predictor.precision.values()) == {"float32"}
    assert predictor.calibration == bundle.metadata.calibration
    assert predictor.predict(image=circle).prediction.calibrated
