"""Splits a waveform into windows for its encoder."""

from itertools import pairwise

import numpy as np

from sigmafuse.core.arrays import Array, Arrays
from sigmafuse.core.audio import SAMPLE_RATE, SAMPLES_PER_TOKEN
from sigmafuse.core.results import Notice
from sigmafuse.modalities.audio.decode import Waveform
from sigmafuse.modalities.base import EncoderInputs, EncoderSpec, Processor

MAX_WINDOW_TOKENS = 100  # the cost of attention per second grows with the window


class AudioProcessor(Processor[Waveform]):
    def __init__(self, spec: EncoderSpec) -> None:
        """The spectrogram is part of the encoder's graph, so nothing depends on `spec`."""

    def process(self, content: Waveform) -> EncoderInputs:
        tokens = split_into_tokens(content.samples)
        edges = np.arange(len(tokens) + 1) * SAMPLES_PER_TOKEN / SAMPLE_RATE
        edges = np.minimum(edges, content.seconds)
        # The windows have equal lengths, so that the last one has as much context as the others.
        windows = np.array_split(tokens, -(-len(tokens) // MAX_WINDOW_TOKENS))
        warnings = []
        if packet_count := content.skipped_packet_count:
            message = f"{packet_count} packets that were not readable audio were skipped."
            warnings.append(Notice(code="audio_skipped", message=message))
        return EncoderInputs(
            chunks=[create_audio_chunk(window) for window in windows],
            shape=[len(tokens)],
            spans=list(pairwise(edges.tolist())),
            warnings=warnings,
        )


def split_into_tokens(samples: Array, token_count: int | None = None) -> Array:
    """Reshape `samples` to [tokens, SAMPLES_PER_TOKEN], padded with silence."""
    token_count = token_count or -(-len(samples) // SAMPLES_PER_TOKEN)
    padding = token_count * SAMPLES_PER_TOKEN - len(samples)
    return np.pad(samples, (0, padding)).reshape(token_count, -1)


def create_audio_chunk(window: Array) -> Arrays:
    return {"samples": window, "mask": np.ones(len(window), bool)}
