"""Reads an image's features from its encoder's outputs."""

from collections.abc import Sequence

import numpy as np

from sigmafuse.bundle.graph_files import read_graph_config
from sigmafuse.core.arrays import Arrays
from sigmafuse.core.features import Features
from sigmafuse.modalities.base import EncoderInputs, EncoderSpec, Pooler


class ImagePooler(Pooler):
    def __init__(self, spec: EncoderSpec) -> None:
        config = read_graph_config(spec.directory)["model"]
        self._image_size: int = config["image_size"]
        self.grid_size = self._image_size // config["patch_size"]
        self.section_sizes = [config["hidden_size"]] * 2

    def create_example_chunk(self, length: int) -> Arrays:
        return {"pixels": np.zeros((self._image_size, self._image_size, 3), np.uint8)}

    def pool(self, inputs: EncoderInputs, outputs: Sequence[Arrays]) -> Features:
        [output] = outputs
        return Features(output["tokens"], output["pooled"].ravel(), output.get("states"))
