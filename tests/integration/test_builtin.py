"""The built-in zero-shot model, with real photos and the default encoders."""

import io
import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from examples.shapes import write_manifest
from sigmafuse.backends.selection import open_backend
from sigmafuse.builtin.resolve import open_builtin_bundle
from sigmafuse.bundle.reader import open_bundle
from sigmafuse.core.errors import BundleError, InputError
from sigmafuse.inference.loading import load_predictor
from sigmafuse.modalities.image.corruptions import add_noise
from sigmafuse.training.options import HeldOutOptions
from sigmafuse.training.recalibrate import calibrate
from tests.support.helpers import encode_image, fetch_result, get_stage_count, start_server
from tests.support.media import encode_video

LABELS = ["flower", "temple", "cat", "dog"]


def test_classifies_images_and_texts(builtin_server, flower, temple):
    subsets = fetch_result(
        builtin_server, image=flower, text="a puppy barks at the door", labels=LABELS
    )["subsets"]
    assert (subsets["image"]["labels"], subsets["text"]["labels"]) == (["flower"], ["dog"])
    assert not any(subset["calibrated"] for subset in subsets.values())
    prediction = fetch_result(builtin_server, image=temple, labels=LABELS)["prediction"]
    assert prediction["probabilities"]["temple"] > 0.8


@pytest.mark.parametrize(
    "text",
    [
        "Der Welpe bellt den ganzen Morgen den Briefträger an.",
        "Щенок всё утро лает на почтальона.",
        "小狗整个早上都在对邮递员叫。",
        "الجرو ينبح على ساعي البريد طوال الصباح",
    ],
)
def test_classifies_texts_in_other_languages(builtin_server, text):
    assert fetch_result(builtin_server, text=text, labels=LABELS)["prediction"]["labels"] == ["dog"]


def test_classifies_video_by_its_frames(builtin_server, temple):
    pixels = np.asarray(Image.open(io.BytesIO(temple)))
    video = encode_video([pixels[:426, left : left + 480] for left in (0, 80)])
    prediction = fetch_result(builtin_server, video=video, labels=LABELS)["prediction"]
    assert prediction["probabilities"]["temple"] > 0.8


def test_request_without_labels_uses_default_labels(builtin_server, flower):
    prediction = fetch_result(builtin_server, image=flower)["prediction"]
    assert prediction["labels"] == ["flower"]
    assert set(prediction["probabilities"]) == set(builtin_server.get("/model").json()["labels"])


def test_second_start_works_offline_with_configured_labels(builtin_server, temple, tmp_path):
    env = {
        "SIGMASERVE_LABELS": "old temple, sports car",
        "HF_HUB_OFFLINE": "1",
        "HF_HOME": str(tmp_path),
    }
    with start_server(env=env) as client:
        assert client.get("/model").json()["labels"] == ["old temple", "sports car"]
        assert fetch_result(client, image=temple)["prediction"]["labels"] == ["old temple"]
        result = fetch_result(client, image=temple, labels=LABELS)
        assert result["prediction"]["labels"] == ["temple"]


def test_multi_label_probability_is_independent_of_other_labels(builtin_server, flower):
    result = fetch_result(builtin_server, image=flower, labels=LABELS, task="multi-label")
    flower_only = fetch_result(builtin_server, image=flower, labels=["flower"], task="multi-label")
    assert result["model"]["task"] == "multi-label"
    assert result["prediction"]["labels"] == ["flower"]
    assert flower_only["prediction"]["probabilities"]["flower"] == pytest.approx(
        result["prediction"]["probabilities"]["flower"], abs=1e-5
    )


def test_labels_accept_repeated_fields_or_json_list(builtin_server):
    expected = fetch_result(builtin_server, text="a kitten", labels=LABELS)
    assert fetch_result(builtin_server, text="a kitten", labels=json.dumps(LABELS)) == expected
    assert fetch_result(builtin_server, text="a kitten", labels=[*LABELS, " cat ", ""]) == expected
    response = builtin_server.post("/predict", json={"text": "a kitten", "labels": LABELS})
    assert response.json() == expected


def test_label_case_and_underscores_do_not_change_probabilities(builtin_server, temple):
    def fetch_probabilities(*labels):
        result = fetch_result(builtin_server, image=temple, text="a lake", labels=list(labels))
        return [result["prediction"]["probabilities"][label] for label in labels]

    expected = fetch_probabilities("summer palace", "tower")
    assert fetch_probabilities("Summer_Palace", "TOWER") == pytest.approx(expected, abs=1e-5)


def test_intact_modality_outweighs_corrupted_modality(builtin_server, flower):
    image = Image.open(io.BytesIO(flower)).resize((224, 224))
    noisy_image = encode_image(add_noise(image, 3, np.random.default_rng(0)))
    result = fetch_result(builtin_server, image=noisy_image, text="a puppy barks", labels=LABELS)
    subsets = result["subsets"]
    assert subsets["image+text"]["labels"] == ["dog"]
    assert subsets["image"]["sigma"] > 2 * subsets["text"]["sigma"]
    assert max(subsets["image"]["probabilities"].values()) < 0.6


def test_embedding_new_labels_does_not_block_other_requests(builtin_server):
    initial_count = get_stage_count(builtin_server, "new_labels")
    with ThreadPoolExecutor(1) as pool:
        new_labels = [f"thing {index}" for index in range(120)]
        future = pool.submit(fetch_result, builtin_server, text="a", labels=new_labels)
        while get_stage_count(builtin_server, "new_labels") == initial_count and not future.done():
            time.sleep(0.05)
        assert fetch_result(builtin_server, text="a kitten")["prediction"]["labels"] == ["cat"]
        result = fetch_result(builtin_server, text="a kitten", labels=["feline", "lorry"])
        assert result["prediction"]["labels"] == ["feline"]
        assert not future.done()
        assert len(future.result()["prediction"]["probabilities"]) == 120


def test_calibrate_creates_bundle_with_fixed_labels(tmp_path, speech):
    texts_by_label = {
        "cat": ["a kitten purrs", "my tabby cat"],
        "car": ["a fast sedan", "my old car"],
    }
    rows = [
        {"label": label, "text": f"{text}, photo {index}"}
        for label, texts in texts_by_label.items()
        for text in texts
        for index in range(12)
    ]
    manifest = write_manifest(tmp_path / "rows.csv", rows)
    output_directory = tmp_path / "pets"
    with pytest.raises(BundleError, match="--out is required"):
        calibrate(open_builtin_bundle(), manifest)
    options = HeldOutOptions(labels=["cat", " car", "dog"])
    calibrate(open_builtin_bundle(), manifest, output_directory, options)
    assert not list(output_directory.glob("graphs/label-*"))
    predictor = load_predictor(open_bundle(output_directory), backend=open_backend())
    subsets = predictor.predict(text="my tabby cat, photo 99", audio=speech).subsets
    assert (subsets["text"].labels, subsets["text"].needs_review) == (["cat"], False)
    assert (subsets["audio"].labels, subsets["audio"].calibrated) == (["dog"], False)
    with pytest.raises(InputError, match="has its own"):
        predictor.predict(text="a cat", labels=["a", "b"])
    shutil.rmtree(output_directory)
