"""Tiny encoders with the real architectures and random weights, for tests that train."""

import json

import torch
from tokenizers import BertWordPieceTokenizer
from transformers import (
    BertConfig,
    BertModel,
    SiglipVisionConfig,
    SiglipVisionModel,
    WhisperConfig,
    WhisperModel,
)

FILLERS = [f"w{number}" for number in range(30)]
_VOCABULARY = [
    "[PAD]",
    "[UNK]",
    "[CLS]",
    "[SEP]",
    "[MASK]",
    "same",
    "other",
    "hot",
    "wet",
    *FILLERS,
]
_TRANSFORMER_CONFIG = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}


def save_small_encoders(directory):
    """Save the encoders under `directory`, and return each modality's model directory."""
    torch.manual_seed(0)
    image_model = SiglipVisionModel(
        SiglipVisionConfig(**_TRANSFORMER_CONFIG, image_size=48, patch_size=8)
    )
    image_model.save_pretrained(directory / "image")
    processor = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "resample": 2}
    (directory / "image" / "preprocessor_config.json").write_text(json.dumps(processor))

    BertModel(BertConfig(**_TRANSFORMER_CONFIG, vocab_size=len(_VOCABULARY))).save_pretrained(
        directory / "text"
    )
    tokenizer = BertWordPieceTokenizer({word: index for index, word in enumerate(_VOCABULARY)})
    tokenizer.save(str(directory / "text" / "tokenizer.json"))

    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 64}
    whisper_sizes = {
        f"{stack}_{key}": size for stack in ("encoder", "decoder") for key, size in sizes.items()
    }
    WhisperModel(WhisperConfig(d_model=32, init_std=0.1, **whisper_sizes)).save_pretrained(
        directory / "audio"
    )
    subdirectories = {"image": "image", "text": "text", "audio": "audio", "video": "image"}
    return {name: str(directory / source) for name, source in subdirectories.items()}
