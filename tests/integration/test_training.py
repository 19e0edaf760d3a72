"""End-to-end training through the Python API, with small local encoders."""

from contextlib import closing

import numpy as np
import pytest
import torch
from PIL import Image

from examples.shapes import write_manifest
from sigmafuse.backends.selection import open_backend
from sigmafuse.bundle.method import Method
from sigmafuse.bundle.reader import open_bundle
from sigmafuse.core.errors import InputError
from sigmafuse.data.dataset import load_dataset
from sigmafuse.data.options import ManifestOptions
from sigmafuse.inference.loading import load_predictor
from sigmafuse.training.components import describe_components
from sigmafuse.training.encoders import create_preprocessor, export_encoders, load_encoders
from sigmafuse.training.feature_cache import FeatureCache
from sigmafuse.training.feature_store import FeatureStore
from sigmafuse.training.fit_network import complete_fusion, create_fusion, train_attention
from sigmafuse.training.options import TrainingOptions
from sigmafuse.training.sigma_heads import create_sigma_heads
from sigmafuse.training.train import train
from sigmafuse.training.training_data import prepare_training_data
from tests.support.fast_training import FAST_HYPERPARAMETERS
from tests.support.media import create_chirp, create_sliding_square, encode_audio, encode_video
from tests.support.small_encoders import FILLERS


def test_multi_label_training_is_reproduced_from_feature_cache(
    small_encoder_paths, tmp_path, circle, caplog
):
    rng = np.random.default_rng(0)
    rows = []
    for _ in range(200):
        words = [["hot"], ["wet"], ["hot", "wet"]][rng.integers(3)]
        rows.append({"label": "|".join(words), "text": " ".join([*words, *rng.choice(FILLERS, 2)])})
    rows[100:130] = [{"label": "[]", "text": " ".join(rng.choice(FILLERS, 3))} for _ in range(30)]
    rows[5] = {"label": "hot", "text": "hot " * 300}
    manifest, output_directory = write_manifest(tmp_path / "manifest.csv", rows), tmp_path / "out"
    options = TrainingOptions(
        encoders=small_encoder_paths, corrupted_rows=20, hyperparameters=FAST_HYPERPARAMETERS
    )
    first_report = train(manifest, output_directory, options)
    assert first_report.scores["text"].macro_f1 > 0.95
    assert "1 rows were read only in part (text_truncated), such as row 7 of" in caplog.text
    # The last two terms are the rows that are encoded a second time in float32.
    assert 150 < first_report.encoded <= 200 + 2 * 20 + 10 + 48 + 30

    (output_directory / "notes.txt").write_text("user notes")
    second_report = train(manifest, output_directory, options)
    assert second_report.encoded == 0
    assert second_report.metadata.version == first_report.metadata.version
    assert (output_directory / "notes.txt").read_text() == "user notes"

    predictor = load_predictor(open_bundle(output_directory), backend=open_backend())
    assert set(predictor.predict(text="hot wet w3 w4").prediction.labels) == {"hot", "wet"}
    assert predictor.predict(text="wet w3 w4").prediction.labels == ["wet"]
    assert predictor.predict(text="w2 w3 w4").prediction.labels == []
    with pytest.raises(InputError, match="image: this model takes only text"):
        predictor.predict(image=circle, text="hot")


def test_subset_absent_from_manifest_is_predicted_but_uncalibrated(small_encoder_paths, tmp_path):
    rng = np.random.default_rng(0)
    rows = []
    for index in range(100):
        label, pitch = [("hot", 400), ("wet", 2000)][index % 2]
        tone = create_chirp(16_000, rng.uniform(0.3, 0.6), pitch, pitch), 16_000
        (tmp_path / f"{index}.wav").write_bytes(encode_audio(*tone))
        text = " ".join([label, *rng.choice(FILLERS, 2)])
        rows += [
            {"Class": label, "clip": f"{index}.wav", "text": ""},
            {"Class": label, "clip": "", "text": text},
        ]
    manifest_options = ManifestOptions({"label": ["class"], "audio": ["clip"]})
    options = TrainingOptions(
        manifest=manifest_options,
        encoders=small_encoder_paths,
        corrupted_rows=20,
        hyperparameters=FAST_HYPERPARAMETERS,
    )
    train(write_manifest(tmp_path / "manifest.csv", rows), tmp_path / "out", options)
    predictor = load_predictor(open_bundle(tmp_path / "out"), backend=open_backend())
    subsets = predictor.predict(audio=encode_audio(*tone), text="wet w1 w2").subsets
    assert [(subset.labels, subset.calibrated) for subset in subsets.values()] == [
        (["wet"], True),
        (["wet"], True),
        (["wet"], False),
    ]

    # This model has no video encoder, but it uses a video's audio track.
    result = predictor.predict(video=encode_video(create_sliding_square(), audio=tone))
    assert (result.modalities, result.prediction.labels) == (["audio"], ["wet"])
    assert [warning.code for warning in result.warnings] == [
        "audio_from_video",
        "video_frames_ignored",
    ]
    with pytest.raises(InputError, match="video: it has no sound, and this model takes only"):
        predictor.predict(video=encode_video(create_sliding_square()), text="wet")


def test_every_method_learns_without_kernel_ridge(small_encoder_paths, tmp_path):
    rows = []
    for index in range(60):
        label, color = [("hot", "red"), ("wet", "blue")][index % 2]
        Image.new("RGB", (8, 8), color).save(tmp_path / f"{index}.png")
        rows.append(
            {"label": label, "image": f"{index}.png", "text": f"{label} " * (9 + index) + "w1"}
        )
    dataset = load_dataset(write_manifest(tmp_path / "manifest.csv", rows))
    sources = {name: small_encoder_paths[name] for name in dataset.modalities}
    encoders = load_encoders(export_encoders(sources), open_backend())
    store = FeatureStore(max_size_gb=1)
    cache = FeatureCache(store, create_preprocessor(encoders), encoders)
    torch.manual_seed(0)
    options = TrainingOptions(
        encoders=sources, corrupted_rows=8, hyperparameters=FAST_HYPERPARAMETERS
    )
    heads = create_sigma_heads(dataset, cache, options)
    with closing(store), prepare_training_data(dataset, cache, heads, options) as data:
        for prompts, uncertainty in (("map", "comm"), ("scp", "probcomm"), ("none", "pmbd")):
            method = Method(prompts=prompts, uncertainty=uncertainty, anchors=False)
            fusion = create_fusion(data, method, FAST_HYPERPARAMETERS)
            train_attention(fusion, data, FAST_HYPERPARAMETERS, torch.device("cpu"))
            held_out = complete_fusion(fusion, data, FAST_HYPERPARAMETERS)
            attention, *_ = describe_components(fusion, held_out, data.source)
            assert (attention.validation_score, attention.weight) == (1, 1)


def test_label_word_has_lowest_sigma_and_uninformative_modality_does_no_harm(
    small_encoder_paths, tmp_path
):
    rng = np.random.default_rng(0)

    def create_row(index):
        label, words = ("hot", "wet")[index % 2], rng.choice(FILLERS[:6], 5).tolist()
        words[rng.integers(5)] = label
        tone = create_chirp(16_000, 0.3, *rng.uniform(300, 3000, 2))
        (tmp_path / f"{index}.wav").write_bytes(encode_audio(tone, 16_000))
        return {"label": label, "text": " ".join(words), "audio": f"{index}.wav"}

    manifest = write_manifest(tmp_path / "manifest.csv", list(map(create_row, range(200))))
    options = TrainingOptions(
        encoders=small_encoder_paths, corrupted_rows=20, hyperparameters=FAST_HYPERPARAMETERS
    )
    scores = train(manifest, tmp_path / "out", options).scores
    assert scores["text+audio"].accuracy >= scores["text"].accuracy > 0.95
    predictor = load_predictor(open_bundle(tmp_path / "out"), backend=open_backend())
    for text in (row["text"] for row in map(create_row, range(10))):
        sigmas = predictor.predict(text=text).token_sigma["text"].values
        assert text.split()[np.argmin(sigmas)] in ("hot", "wet")
