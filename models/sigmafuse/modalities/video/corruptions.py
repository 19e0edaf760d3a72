"""Applies the image corruptions to each frame of a clip."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from sigmafuse.core.arrays import Array
from sigmafuse.modalities.base import Corruption, Corruptor, choose_half
from sigmafuse.modalities.image.corruptions import ImageCorruptor
from sigmafuse.modalities.video.decode import Clip
from sigmafuse.modalities.video.processor import VideoProcessor


def _corrupt_frames(
    corruption: Corruption, clip: Clip, severity: float, rng: np.random.Generator
) -> Clip:
    return replace(clip, frames=[corruption(frame, severity, rng) for frame in clip.frames])


def _apply_per_frame(corruptions: Mapping[str, Corruption]) -> dict[str, Corruption]:
    return {kind: partial(_corrupt_frames, corruption) for kind, corruption in corruptions.items()}


class VideoCorruptor(Corruptor[Clip]):
    training_corruptions = _apply_per_frame(ImageCorruptor.training_corruptions)
    held_out_corruptions = _apply_per_frame(ImageCorruptor.held_out_corruptions)
    _processor: VideoProcessor

    def corrupt(self, content: Clip, kind: str, severity: float, rng: np.random.Generator) -> Clip:
        frames = [self._processor.frame_processor.resize(frame) for frame in content.frames]
        return super().corrupt(replace(content, frames=frames), kind, severity, rng)

    def degrade(self, content: Clip, severity: float) -> Clip:
        frames = super().degrade(content, severity).frames
        return replace(content, frames=[frame.resize(content.frames[0].size) for frame in frames])

    def corrupt_half(
        self, content: Clip, kind: str, rng: np.random.Generator
    ) -> tuple[Clip, Array]:
        mask = choose_half(len(content.frames), rng)
        corrupted = self.corrupt(content, kind, 1.0, rng)
        frames = [
            (corrupted if is_chosen else content).frames[index]
            for index, is_chosen in enumerate(mask)
        ]
        token_mask = mask.repeat(self._processor.frame_processor.grid_size**2)
        return replace(content, frames=frames), token_mask
