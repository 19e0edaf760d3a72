"""Trains a bundle on the default encoder architectures with random weights, without a download."""

import io
import json
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image
from tokenizers import BertWordPieceTokenizer
from transformers import BertConfig, BertModel, SiglipVisionConfig, SiglipVisionModel

from examples.shapes import write_manifest
from sigmafuse.training.options import TrainingOptions
from sigmafuse.training.train import train

_WORDS = [f"w{number}" for number in range(1000)]
_TRAINING_ROW_COUNT = 80


def train_random_model(directory: Path) -> None:
    """Write the subdirectories `image`, `text` and `bundle`, unless `bundle` exists."""
    if (directory / "bundle/bundle.json").exists():
        return
    encoders, rng, rows = _save_random_encoders(directory), np.random.default_rng(0), []
    for index in range(_TRAINING_ROW_COUNT):
        image, text = create_sample(rng)
        (directory / f"{index}.jpg").write_bytes(image)
        rows.append({"label": str(index % 2), "image": f"{index}.jpg", "text": text})
    options = TrainingOptions(encoders=encoders, corrupted_rows=8, precision="float32")
    train(write_manifest(directory / "manifest.csv", rows), directory / "bundle", options)


def create_sample(rng: np.random.Generator) -> tuple[bytes, str]:
    """Return a JPEG photo of 640 x 427 pixels, and a text of 10 to 120 tokens."""
    photo = load_sample_image(rng.choice(["china.jpg", "flower.jpg"]))
    buffer = io.BytesIO()
    Image.fromarray(np.roll(photo, rng.integers(640, size=2), (0, 1))).save(buffer, "JPEG")
    return buffer.getvalue(), " ".join(rng.choice(_WORDS, rng.integers(10, 120)))


def _save_random_encoders(directory: Path) -> dict[str, str]:
    """Return each modality's encoder directory."""
    image_directory, text_directory = directory / "image", directory / "text"
    SiglipVisionModel(SiglipVisionConfig()).save_pretrained(image_directory)
    processor_config = {
        "image_processor_type": "SiglipImageProcessor",
        "image_mean": [0.5] * 3,
        "image_std": [0.5] * 3,
        "resample": 2,
    }
    (image_directory / "preprocessor_config.json").write_text(json.dumps(processor_config))
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *_WORDS]
    text_config = BertConfig(hidden_size=384, intermediate_size=1536, vocab_size=len(vocabulary))
    BertModel(text_config).save_pretrained(text_directory)
    tokenizer = BertWordPieceTokenizer({word: index for index, word in enumerate(vocabulary)})
    tokenizer.save(str(text_directory / "tokenizer.json"))
    return {"image": str(image_directory), "text": str(text_directory)}
