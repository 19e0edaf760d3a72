"""The peer's model: an image and a text encoder in transformers, followed by a linear head."""

import io
from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image
from torch.nn.functional import normalize
from transformers import AutoImageProcessor, AutoModel, AutoTokenizer, SiglipVisionModel

PeerInput = tuple[torch.Tensor, str]  # pixel values and text

_LABEL_COUNT = 14
_MAX_TEXT_TOKENS = 256


class PeerClassifier:
    """Runs each encoder once. The head is untrained, because its weights do not affect speed."""

    def __init__(self, image_source: str, text_source: str, device: str) -> None:
        dtype = torch.float16 if device.startswith("cuda") else torch.float32
        self._device, self._dtype = device, dtype
        self._image_processor = _load_pretrained(AutoImageProcessor, image_source)
        self._tokenizer = _load_pretrained(AutoTokenizer, text_source)
        self._image_model = _load_pretrained(SiglipVisionModel, image_source, dtype=dtype).to(
            device
        )
        self._text_model = _load_pretrained(AutoModel, text_source, dtype=dtype).to(device)
        width = self._image_model.config.hidden_size + self._text_model.config.hidden_size
        self._head = torch.nn.Linear(width, _LABEL_COUNT).to(device, dtype)

    def preprocess(self, image_bytes: bytes, text: str) -> PeerInput:
        image = Image.open(io.BytesIO(image_bytes)).convert("RGB")
        return self._image_processor(image, return_tensors="pt")["pixel_values"][0], text

    @torch.inference_mode()
    def predict(self, batch: Sequence[PeerInput]) -> list[list[float]]:
        """Return each sample's label probabilities."""
        images, texts = zip(*batch, strict=True)
        pixels = torch.stack(images).to(self._device, self._dtype)
        image_embeddings = self._image_model(pixels).pooler_output
        tokens = self._tokenizer(
            list(texts),
            padding=True,
            truncation=True,
            max_length=_MAX_TEXT_TOKENS,
            return_tensors="pt",
        ).to(self._device)
        hidden_states = self._text_model(**tokens).last_hidden_state
        text_embeddings = (hidden_states * tokens["attention_mask"][..., None]).sum(1)
        embeddings = torch.cat([normalize(image_embeddings), normalize(text_embeddings)], 1)
        probabilities: torch.Tensor = self._head(embeddings).sigmoid()
        return probabilities.tolist()


def _load_pretrained(pretrained_class: Any, source: str, **options: Any) -> Any:
    """`source` is a directory, or NAME or NAME@REVISION on Hugging Face."""
    name, _, revision = source.partition("@")
    return pretrained_class.from_pretrained(name, revision=revision or None, **options)
