"""Fine-tuning of the encoders' top layers, with small local encoders."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from transformers import AutoConfig

from examples.shapes import write_manifest
from sigmafuse.bundle.graph_files import WEIGHTS_FILE
from sigmafuse.bundle.reader import open_bundle
from sigmafuse.core.storage import get_cache_directory
from sigmafuse.nn.encoders.image import ImageEncoder
from sigmafuse.nn.encoders.text import TextEncoder
from sigmafuse.training.config import AttentionConfig, FinetuneConfig
from sigmafuse.training.encoders import export_encoders
from sigmafuse.training.options import TrainingOptions
from sigmafuse.training.train import train
from sigmaserve import LocalClient
from tests.support.fast_training import FAST_HYPERPARAMETERS
from tests.support.small_encoders import FILLERS

SIZES = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 5,
    "num_attention_heads": 2,
}
FINETUNE_CONFIG = FinetuneConfig(
    schedule=AttentionConfig(epoch_count=1, min_steps=40, max_tokens_per_modality=16),
    min_validation_rows=10,
)


def write_rows(directory, has_images=False):
    rng, rows = np.random.default_rng(0), []
    for index in range(200):
        label, color = [("hot", (200, 0, 0)), ("wet", (0, 0, 200))][index % 2]
        rows.append(
            {"label": label, "text": " ".join([label, *rng.choice(FILLERS, 1 + index % 5)])}
        )
        if has_images:
            Image.new("RGB", (8, 8), tuple(color + rng.integers(50, size=3))).save(
                directory / f"{index}.png"
            )
            rows[-1]["image"] = f"{index}.png" if index % 7 else ""
            rows[-1]["text"] = "" if index % 7 == 3 else rows[-1]["text"] + " w1" * 30 * (index < 9)
    return write_manifest(directory / "manifest.csv", rows)


def create_options(encoders, finetune_config=FINETUNE_CONFIG, **options):
    hyperparameters = replace(FAST_HYPERPARAMETERS, finetune=finetune_config)
    return TrainingOptions(
        encoders=encoders, corrupted_rows=8, hyperparameters=hyperparameters, **options
    )


def create_encoder(model_type):
    if model_type == "siglip":
        config = {"model": SIZES | {"image_size": 16, "patch_size": 8}, "mean": [0.5], "std": [0.5]}
        return ImageEncoder(config)
    model_config = AutoConfig.for_model(model_type, **SIZES, vocab_size=8).to_dict()
    return TextEncoder({"model": model_config, "pooling": "mean"})


@pytest.mark.parametrize("model_type", ["siglip", "bert", "mpnet", "roberta", "xlm-roberta"])
@torch.no_grad()
def test_lower_and_top_layers_equal_whole_encoder(model_type):
    torch.manual_seed(0)
    encoder = create_encoder(model_type).eval()
    inputs = encoder.create_example_inputs()
    mask, expected = inputs.get("mask", torch.ones(2, 4)), encoder(inputs)
    states, sections = encoder.run_top_layers(encoder.run_lower_layers(inputs), mask)
    torch.testing.assert_close(states[mask.bool()], expected["states"][mask.bool()])
    torch.testing.assert_close(sections, expected["pooled"][:, : sections.shape[1]])


def test_forced_finetuning_changes_only_top_layers(small_encoder_paths, tmp_path):
    pretrained = export_encoders({name: small_encoder_paths[name] for name in ("image", "text")})
    options = create_options(small_encoder_paths, finetune="on")
    report = train(write_rows(tmp_path, has_images=True), tmp_path / "out", options)
    assert min(scores.accuracy for scores in report.scores.values()) > 0.95
    bundle = open_bundle(tmp_path / "out")
    for name, prefixes in (
        ("image", ("model.head.", "model.post_")),
        ("text", "model.encoder.layer.1."),
    ):
        graph = bundle.get_graph_path(bundle.metadata.modalities[name].graph)
        before, after = (load_file(path / WEIGHTS_FILE) for path in (pretrained[name], graph))
        changed_keys = [key for key in before if not before[key].equal(after[key])]
        assert changed_keys
        assert all(key.startswith(prefixes) for key in changed_keys)
        assert not list(get_cache_directory().rglob(graph.name))
    with LocalClient(tmp_path / "out") as client:
        assert set(client.model().finetuned) == {"image", "text"}
        assert client.predict(text="wet w1").prediction.labels == ["wet"]


@pytest.mark.parametrize(
    ("config_changes", "time_limit", "expected_message"),
    [
        ({}, 0.001, "would exceed --time-limit"),
        ({"min_validation_rows": 200}, None, "takes 200 validation rows"),
        ({"encoder_learning_rate": 10.0}, None, "the pretrained encoders are kept"),
    ],
)
def test_auto_keeps_pretrained_encoder(
    small_encoder_paths, tmp_path, caplog, config_changes, time_limit, expected_message
):
    config = replace(FINETUNE_CONFIG, **config_changes)
    with caplog.at_level("INFO", "sigmafuse"):
        report = train(
            write_rows(tmp_path),
            tmp_path / "out",
            create_options(small_encoder_paths, config, time_limit=time_limit),
        )
    assert expected_message in caplog.text
    pretrained = export_encoders({"text": small_encoder_paths["text"]})["text"]
    assert (report.metadata.finetuned, report.metadata.modalities["text"].graph) == (
        [],
        pretrained.name,
    )
    assert report.scores["text"].accuracy > 0.95
