"""Embeds texts that arise inside the engine, which are transcripts and label prompts."""

from collections.abc import Sequence
from dataclasses import dataclass

from sigmafuse.core.arrays import Array
from sigmafuse.engine.encoder import BatchedEncoder
from sigmafuse.modalities.base import EncoderInputs, Processor


@dataclass(frozen=True)
class TextEmbedder:
    processor: Processor[str]
    encoder: BatchedEncoder

    def embed(self, inputs: Sequence[EncoderInputs]) -> list[Array]:
        """Return the sentence embedding of each result of `processor`."""
        return [features.embedding.copy() for features in self.encoder.encode(inputs)]
