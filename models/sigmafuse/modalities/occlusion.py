"""Hides one region of an encoder's input at a time, which is how attributions are measured.

Each function returns a bounded number of variants. They share every chunk that they do not change,
and the engine encodes a shared chunk once.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from sigmafuse.core.arrays import Array
from sigmafuse.modalities.base import EncoderInputs

_GRAY_LEVEL = 128
_WINDOWS_PER_SIDE = 4
_WINDOW_FRACTION = 0.35  # of a side, so that neighboring windows overlap
_MIN_TEXT_REGIONS = 8
_TEXT_TOKEN_BUDGET = 2048  # over all variants of a text
_AUDIO_REGIONS = 8


class Occlusion(NamedTuple):
    inputs: EncoderInputs
    mask: Array  # [tokens] of the original input, true for the hidden ones


def occlude_image(inputs: EncoderInputs) -> Iterator[Occlusion]:
    """Paint each of several overlapping square windows gray."""
    pixels, grid_size = inputs.chunks[0]["pixels"], inputs.shape[0]
    patch_size, window_size = len(pixels) // grid_size, round(_WINDOW_FRACTION * grid_size)
    starts = np.unique(
        np.linspace(0, grid_size - window_size, _WINDOWS_PER_SIDE).round().astype(int)
    )
    for top, left in product(starts, repeat=2):
        mask, occluded = np.zeros(inputs.shape, bool), pixels.copy()
        mask[top : top + window_size, left : left + window_size] = True
        occluded[np.kron(mask, np.ones((patch_size, patch_size), bool)).nonzero()] = _GRAY_LEVEL
        yield Occlusion(replace(inputs, chunks=[{"pixels": occluded}]), mask.ravel())


def occlude_text(inputs: EncoderInputs) -> Iterator[Occlusion]:
    """Delete each word, or each run of words in a long text."""
    [chunk], positions, spans = inputs.chunks, np.array(inputs.positions), np.array(inputs.spans)
    word_indices = np.append(0, spans[1:, 0] > spans[:-1, 1]).cumsum()
    if not word_indices.any():  # a single word, or a script without spaces
        word_indices = np.arange(len(positions))
    word_count = word_indices[-1] + 1
    region_count = min(word_count, max(_MIN_TEXT_REGIONS, _TEXT_TOKEN_BUDGET // len(positions)))
    for region in range(region_count):
        mask = word_indices * region_count // word_count == region
        is_kept = ~np.isin(np.arange(len(chunk["ids"])), positions[mask])
        # Without any other token, the leading special token represents the empty text.
        kept_positions = (is_kept.cumsum() - 1)[positions[~mask]].tolist() or [0]
        chunks = [{name: array[is_kept] for name, array in chunk.items()}]
        yield Occlusion(replace(inputs, chunks=chunks, positions=kept_positions), mask)


def occlude_audio(inputs: EncoderInputs) -> Iterator[Occlusion]:
    """Silence each of several equal intervals."""
    [token_count] = inputs.shape
    region_count = min(_AUDIO_REGIONS, token_count)
    window_ends = np.cumsum([len(chunk["mask"]) for chunk in inputs.chunks])
    for region in range(region_count):
        mask = np.arange(token_count) * region_count // token_count == region
        chunks = [
            chunk | {"samples": chunk["samples"] * ~hidden[:, None]} if hidden.any() else chunk
            for chunk, hidden in zip(inputs.chunks, np.split(mask, window_ends[:-1]), strict=True)
        ]
        yield Occlusion(replace(inputs, chunks=chunks), mask)


def occlude_video(inputs: EncoderInputs) -> Iterator[Occlusion]:
    """Replace each frame with a gray one."""
    gray_frame = {"pixels": np.full_like(inputs.chunks[0]["pixels"], _GRAY_LEVEL)}
    for index in range(len(inputs.chunks)):
        mask, chunks = np.zeros(inputs.shape, bool), list(inputs.chunks)
        mask[index], chunks[index] = True, gray_frame
        yield Occlusion(replace(inputs, chunks=chunks), mask.ravel())
