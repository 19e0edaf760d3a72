"""Pools the image encoder's outputs over the frames of a clip."""

from collections.abc import Sequence

import numpy as np

from sigmafuse.bundle.graph_files import read_graph_config
from sigmafuse.core.arrays import Arrays, compute_dct_terms, l2_normalize
from sigmafuse.core.features import Features
from sigmafuse.modalities.base import EncoderInputs, EncoderSpec, Pooler
from sigmafuse.modalities.video.processor import get_frame_size

_TEMPORAL_TERM_COUNT = 7
_SPATIAL_TERM_COUNT = 2  # along each axis of a frame, in addition to the mean
_MIN_MOTION_NORM = 0.3  # less motion may be codec noise, and is not amplified to unit norm


class VideoPooler(Pooler):
    def __init__(self, spec: EncoderSpec) -> None:
        config = read_graph_config(spec.directory)
        self._frame_size = get_frame_size(config, spec)
        self.grid_size = self._frame_size // config["model"]["patch_size"]
        width = config["model"]["hidden_size"]
        self.section_sizes = [width, _TEMPORAL_TERM_COUNT * (1 + 2 * _SPATIAL_TERM_COUNT) * width]

    def create_example_chunk(self, length: int) -> Arrays:
        return {"pixels": np.zeros((self._frame_size, self._frame_size, 3), np.uint8)}

    def reduce_output(self, chunk: Arrays, output: Arrays) -> Arrays:
        grid = output["shapes"].reshape(self.grid_size, self.grid_size, -1)
        spatial_terms = [
            grid.mean((0, 1))[None],
            compute_dct_terms(grid.mean(1), _SPATIAL_TERM_COUNT),
            compute_dct_terms(grid.mean(0), _SPATIAL_TERM_COUNT),
        ]
        return {
            **{name: output[name] for name in ("tokens", "states") if name in output},
            "embedding": output["pooled"][0],
            "spatial_terms": np.concatenate(spatial_terms).ravel(),
        }

    def pool(self, inputs: EncoderInputs, outputs: Sequence[Arrays]) -> Features:
        """Pool the appearance and the motion. Reversing a clip changes only the motion."""
        frames = [outputs[index] for index in inputs.positions]
        appearance = l2_normalize(np.mean([frame["embedding"] for frame in frames], 0))
        spatial_terms = np.stack([frame["spatial_terms"] for frame in frames])
        motion = compute_dct_terms(spatial_terms, _TEMPORAL_TERM_COUNT)
        # Each frequency is normalized separately, or slow camera motion would dominate.
        motion = l2_normalize(motion, _MIN_MOTION_NORM).ravel() / _TEMPORAL_TERM_COUNT**0.5
        tokens = np.concatenate([output["tokens"] for output in outputs])
        has_states = "states" in outputs[0]
        states = np.concatenate([output["states"] for output in outputs]) if has_states else None
        return Features(tokens, np.concatenate([appearance, motion]), states)
