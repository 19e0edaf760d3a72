"""Pools the audio encoder's states over all windows of a waveform."""

from collections.abc import Sequence

import numpy as np

from sigmafuse.bundle.graph_files import read_graph_config
from sigmafuse.core.arrays import Arrays, compute_dct_terms, l2_normalize
from sigmafuse.core.audio import SAMPLES_PER_TOKEN, STATES_PER_TOKEN
from sigmafuse.core.features import Features
from sigmafuse.modalities.audio.processor import MAX_WINDOW_TOKENS, create_audio_chunk
from sigmafuse.modalities.base import EncoderInputs, EncoderSpec, Pooler

_DCT_TERM_COUNT = 4
_MIN_DCT_NORM = 0.5  # the terms of a stationary sound are not amplified to unit norm


class AudioPooler(Pooler):
    max_chunk_length = MAX_WINDOW_TOKENS

    def __init__(self, spec: EncoderSpec) -> None:
        width = read_graph_config(spec.directory)["model"]["d_model"]
        self.section_sizes = [width, 2 * width, _DCT_TERM_COUNT * width]

    def create_example_chunk(self, length: int) -> Arrays:
        return create_audio_chunk(np.zeros((length, SAMPLES_PER_TOKEN), np.float32))

    def reduce_output(self, chunk: Arrays, output: Arrays) -> Arrays:
        length = len(chunk["mask"])
        middle, last = (
            output[name][: length * STATES_PER_TOKEN].reshape(length, STATES_PER_TOKEN, -1)
            for name in ("middle", "last")
        )
        return {
            "tokens": output["tokens"][:length].copy(),
            "middle": middle.mean(1),
            "squares": np.square(middle).sum(0).mean(0),
            "last": last.mean(1),
        }

    def pool(self, inputs: EncoderInputs, outputs: Sequence[Arrays]) -> Features:
        """Pool the last layer's mean, and the middle layer's moments and temporal DCT terms."""
        tokens, middle, last = (
            np.concatenate([output[name] for output in outputs])
            for name in ("tokens", "middle", "last")
        )
        mean, squares = middle.mean(0), np.sum([output["squares"] for output in outputs], 0)
        deviation = np.sqrt(np.maximum(squares / len(middle) - mean**2, 0))
        sections = [
            l2_normalize(last.sum(0)),
            l2_normalize(np.concatenate([mean, deviation])),
            l2_normalize(compute_dct_terms(middle, _DCT_TERM_COUNT).ravel(), _MIN_DCT_NORM),
        ]
        states = l2_normalize(last) * last.shape[1] ** 0.5
        return Features(tokens, np.concatenate(sections), states)
