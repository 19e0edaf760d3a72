"""The attributions that `/explain` returns."""

import io

import numpy as np
import pytest
from PIL import Image
from scipy.special import logit

from sigmafuse.bundle.reader import open_bundle
from sigmafuse.inference.attributions import compute_attributions
from sigmafuse.inference.loading import load_predictor
from sigmaserve import LocalClient
from tests.support import joint_task
from tests.support.backends import EagerBackend
from tests.support.helpers import FOUR_MODALITIES, encode_image, fetch_result
from tests.support.media import create_chirp, encode_audio


@pytest.fixture(scope="module")
def client():
    with LocalClient(FOUR_MODALITIES, device="cpu", precision="float32") as client:
        yield client


def test_attributions_have_layout_of_token_sigma(joint_server):
    sample = joint_task.create_sample([0, 1, 1, 0], np.random.default_rng(0))
    response = fetch_result(joint_server, "/explain", **sample)
    assert list(response["attributions"]) == list(response["attribution_heatmaps"]) == list(sample)
    for name, attribution in response["attributions"].items():
        sigma = response["token_sigma"][name]
        assert attribution.pop("label") == response["prediction"]["labels"][0]
        assert len(attribution.pop("values")) == len(sigma.pop("values"))
        assert attribution | {"mean": sigma["mean"]} == sigma


def test_word_attribution_is_log_odds_lost_by_deleting_it(client):
    words = ["w1", "same", "w2", "w3"]
    response = client.explain(text=" ".join(words))
    attribution = response.attributions["text"]
    for index, value in enumerate(attribution.values):
        shortened = client.predict(text=" ".join(words[:index] + words[index + 1 :]))
        before, after = (
            logit(r.prediction.probabilities[attribution.label]) for r in (response, shortened)
        )
        assert value == pytest.approx(before - after, abs=1e-3)
    assert np.ptp(attribution.values) > 0.01


@pytest.mark.parametrize(
    "fields",
    [
        {"text": "same"},
        {"text": "w1 " * 400},
        {"audio": encode_audio(create_chirp(16_000, 0.05), 16_000)},
        {"audio": encode_audio(create_chirp(16_000, 45), 16_000)},
    ],
    ids=["one word", "truncated text", "one audio token", "several audio windows"],
)
def test_shortest_and_long_inputs_have_finite_attributions(client, fields):
    response = client.explain(**fields)
    [(name, attribution)] = response.attributions.items()
    assert np.isfinite(attribution.values).sum() == len(response.token_sigma[name].values)


def test_unchanged_inputs_are_encoded_once():
    backend = EagerBackend()
    predictor = load_predictor(open_bundle(FOUR_MODALITIES), backend=backend)
    inputs = joint_task.create_sample([0, 1, 1, 0], np.random.default_rng(0))
    sample = predictor.preprocessor.preprocess({name: inputs[name] for name in ("text", "video")})
    label_set = predictor.label_source.default
    [result] = predictor.predict_batch([sample], label_set)
    backend.calls.clear()
    compute_attributions(predictor, sample, label_set, result)
    frame_count = sum(size for kind, size in backend.calls if kind == "image-encoder")
    assert frame_count == len(result.token_sigma["video"].times) + 1  # and one gray frame


def test_builtin_model_attributes_label_to_its_object_and_word(builtin_server, flower, temple):
    image = Image.open(io.BytesIO(temple)).resize((448, 448))
    image.paste(
        Image.open(io.BytesIO(flower)).crop((150, 50, 490, 390)).resize((160, 160)), (288, 288)
    )
    fields = {"labels": '["flower", "car", "dog"]', "include": '["attributions"]'}
    response = fetch_result(builtin_server, "/explain", image=encode_image(image), **fields)
    values = np.reshape(response["attributions"]["image"]["values"], (14, 14))
    assert min(np.unravel_index(values.argmax(), values.shape)) >= 9
    assert "attribution_heatmaps" not in response

    text = "yesterday we bought a puppy in town"
    attribution = fetch_result(builtin_server, "/explain", text=text, **fields)["attributions"][
        "text"
    ]
    start, end = attribution["spans"][np.argmax(attribution["values"])]
    assert (attribution["label"], text[start:end] in "puppy") == ("dog", True)
