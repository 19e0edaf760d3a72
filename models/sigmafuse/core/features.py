"""An encoder's output for one modality of one sample, and its batched form for a fusion graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sigmafuse.core.arrays import Array, Arrays, collate
from sigmafuse.core.results import Notice, Transcript

_MAX_TRAINING_TOKENS = 512
_SEQUENCE_BLOCK_TOKENS = 32


@dataclass(frozen=True)
class SpeechFeatures:
    """The transcript of an audio input, which only the built-in model computes."""

    transcript: Transcript | None  # None if the features came from the feature cache
    embedding: Array  # the text encoder's embedding of the transcript; zeros without speech
    warnings: Sequence[Notice] = ()


@dataclass(frozen=True)
class Features:
    tokens: Array  # [tokens, width], from an early layer
    pooled: Array  # concatenated sections, each with a norm of at most 1
    states: Array | None = None  # the last layer's tokens, which a graph of format 3 may lack
    speech: SpeechFeatures | None = None
    warning_codes: frozenset[str] = frozenset()  # of the input and of its transcript
    token_ids: Array | None = None  # [tokens], only for text

    @property
    def embedding(self) -> Array:
        """The first section of `pooled`, which is the encoder's own embedding of the input."""
        return self.pooled[: self.tokens.shape[1]]

    def subsample_tokens(self, grid_size: int) -> "Features":
        """Return a copy with about 512 tokens at most, which bounds the memory of training.

        Evenly spaced frames or blocks are kept whole, so that tokens keep their neighbors.
        """
        step = -(-len(self.tokens) // _MAX_TRAINING_TOKENS)
        block_indices = np.arange(len(self.tokens)) // (grid_size**2 or _SEQUENCE_BLOCK_TOKENS)
        if step == 1:
            return self
        is_kept = block_indices % step == 0
        states = None if self.states is None else self.states[is_kept]
        return replace(self, tokens=self.tokens[is_kept], states=states)


def build_fusion_inputs(
    samples: Sequence[Mapping[str, Features]], placeholders: Mapping[str, Features]
) -> Arrays:
    """Collate `samples`. A missing modality is filled from `placeholders` and masked out.

    A modality's states and token IDs are included only if its placeholder has them.
    """
    rows = []
    for sample in samples:
        row = {}
        for name, placeholder in placeholders.items():
            features = sample.get(name, placeholder)
            row[f"{name}_tokens"] = features.tokens.astype(np.float32, copy=False)
            row[f"{name}_pooled"] = features.pooled.astype(np.float32, copy=False)
            row[f"{name}_mask"] = np.full(len(features.tokens), name in sample)
            if placeholder.states is not None and features.states is not None:
                row[f"{name}_states"] = features.states.astype(np.float32, copy=False)
            if placeholder.token_ids is not None and features.token_ids is not None:
                row[f"{name}_ids"] = features.token_ids
            if features.speech:
                row["speech"] = features.speech.embedding
        rows.append(row)
    return collate(rows)
