"""Embeds label names for the built-in model."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from sigmafuse.backends.base import Graph
from sigmafuse.bundle.graph_files import TOKENIZER_FILE, read_graph_config
from sigmafuse.core.arrays import Arrays
from sigmafuse.core.errors import TooLargeError
from sigmafuse.engine.text_embedder import TextEmbedder

LABEL_BATCH_SIZE = 8
_IMAGE_PROMPT = "this is a photo of {}."
_TEXT_PROMPT = "this is about {}"


class LabelEmbedder:
    """Uses SigLIP's text tower to match images, and the sentence encoder to match text."""

    def __init__(self, directory: Path, graph: Graph, text_embedder: TextEmbedder) -> None:
        self._graph = graph
        self._text_embedder = text_embedder
        self._max_length: int = read_graph_config(directory)["model"]["max_position_embeddings"]
        self._tokenizer = Tokenizer.from_file(str(directory / TOKENIZER_FILE))
        self._tokenizer.no_truncation()
        # The tower was trained on lower case, padded on the right to exactly this length.
        self._tokenizer.enable_padding(
            length=self._max_length, pad_id=self._tokenizer.token_to_id("<pad>")
        )

    def embed(self, labels: Sequence[str]) -> list[Arrays]:
        """Return each label's row of the fusion graph's label inputs."""
        prompts = [_TEXT_PROMPT.format(to_prompt_text(label)) for label in labels]
        text_inputs = [self._text_embedder.processor.process(prompt) for prompt in prompts]
        image_embeddings = self._graph({"ids": np.array(self.tokenize(labels))})["label_vector"]
        text_embeddings = self._text_embedder.embed(text_inputs)
        return [
            {"image_labels": image, "text_labels": text}
            for image, text in zip(image_embeddings, text_embeddings, strict=True)
        ]

    def tokenize(self, labels: Sequence[str]) -> list[list[int]]:
        """Raise `TooLargeError` if a label's prompt exceeds the text tower's length."""
        prompts = [_IMAGE_PROMPT.format(to_prompt_text(label)) for label in labels]
        encodings = self._tokenizer.encode_batch(prompts)
        for label, encoding in zip(labels, encodings, strict=True):
            if len(encoding) > self._max_length:
                cause = f"{label[:30]!r}... exceeds the limit of {self._max_length} tokens"
                raise TooLargeError("labels", cause)
        return [encoding.ids for encoding in encodings]


def to_prompt_text(label: str) -> str:
    return label.replace("_", " ").lower()
