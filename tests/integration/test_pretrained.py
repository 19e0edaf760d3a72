"""User-supplied encoders match their own library or are refused, and never fetch code."""

import json
import shutil
import socket
import sys

import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from sigmafuse.backends.selection import open_backend
from sigmafuse.core.errors import EncoderError
from sigmafuse.nn.encoders.text import TextEncoder
from sigmafuse.training.encoders import export_encoders, load_encoders
from tests.support.helpers import FORMAT_3, run_command

TEXTS = ["hot w1 w2 w3", "WET"]
KERNEL_KEYS = dict.fromkeys(
    ("attn_implementation", "_attn_implementation", "experts_implementation"), "someone/kernel"
)


def save_model(source, directory, mode="mean", extra_modules=(), **options):
    layers = [modules.Transformer(source), modules.Pooling(32, mode), *extra_modules]
    model = SentenceTransformer(modules=layers, device="cpu", **options)
    model.save(str(directory), create_model_card=False)
    return model


def assert_embeddings_match(model, directory):
    tokens = model.tokenizer(TEXTS, padding=True, return_tensors="pt")
    encoder = TextEncoder.from_pretrained(directory).eval()
    actual = encoder({"ids": tokens["input_ids"], "mask": tokens["attention_mask"]})["pooled"]
    expected = model.encode(TEXTS, normalize_embeddings=True, convert_to_tensor=True)
    torch.testing.assert_close(actual[:, 0], expected)


@pytest.mark.parametrize("mode", ["cls", "mean", "mean_sqrt_len_tokens"])
def test_embedding_equals_sentence_transformers(small_encoder_paths, tmp_path, mode):
    options = {"extra_modules": [modules.Normalize()], "prompts": {"query": "same "}}
    assert_embeddings_match(
        save_model(small_encoder_paths["text"], tmp_path, mode, **options), tmp_path
    )


def test_legacy_pooling_flags_are_read(small_encoder_paths, tmp_path):
    model = save_model(small_encoder_paths["text"], tmp_path, "cls")
    flags = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
    (tmp_path / "1_Pooling/config.json").write_text(json.dumps(flags))
    assert_embeddings_match(model, tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "max"}, "pooling mode 'max'"),
        ({"mode": ("cls", "mean")}, r"pooling mode 'cls\+mean'"),
        ({"extra_modules": [modules.Dense(32, 32)]}, "a Dense module"),
        ({"prompts": {"query": "same "}, "default_prompt_name": "query"}, "default prompt"),
        ({"truncate_dim": 8}, "truncate_dim=8"),
    ],
)
def test_unsupported_model_is_refused(small_encoder_paths, tmp_path, options, message):
    save_model(small_encoder_paths["text"], tmp_path, **options)
    with pytest.raises(EncoderError, match=message):
        TextEncoder.from_pretrained(tmp_path)


def test_encoder_of_wrong_model_type_is_refused(small_encoder_paths):
    for name in ("image", "audio"):
        with pytest.raises(EncoderError, match="it is a bert model"):
            export_encoders({name: small_encoder_paths["text"]})


def test_frame_size_incompatible_with_encoder_is_refused(small_encoder_paths):
    with pytest.raises(EncoderError, match="a multiple of 8, from 16 to 48"):
        load_encoders(
            export_encoders({"video": small_encoder_paths["video"]}),
            open_backend(),
            {"video": {"frame_size": 30}},
        )


def test_kernel_names_in_config_open_no_connection(small_encoder_paths, tmp_path):
    bundle = shutil.copytree(FORMAT_3, tmp_path / "bundle")
    [path] = bundle.glob("graphs/text-*/config.json")
    config = json.loads(path.read_text())
    path.write_text(json.dumps(config | {"model": config["model"] | KERNEL_KEYS}))
    path = shutil.copytree(small_encoder_paths["text"], tmp_path / "encoder") / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | KERNEL_KEYS))
    script = f"""
import pathlib, sigmaserve
from {TextEncoder.__module__} import TextEncoder
TextEncoder.from_pretrained(pathlib.Path("encoder"))
print(sigmaserve.LocalClient("bundle", backend="torch").predict(text="hot w3").prediction.labels)
"""
    with socket.create_server(("127.0.0.1", 0)) as hub:
        hub.setblocking(False)
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.getsockname()[1]}"}
        process = run_command(script, command=(sys.executable, "-c"), env=env, cwd=tmp_path)
        assert process.stdout == "['hot']\n", process.stderr
        with pytest.raises(BlockingIOError):
            hub.accept()
