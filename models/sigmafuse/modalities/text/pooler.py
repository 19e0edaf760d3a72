"""Reads a text's features from its encoder's outputs."""

from collections.abc import Sequence

import numpy as np

from sigmafuse.bundle.graph_files import read_graph_config
from sigmafuse.core.arrays import Arrays
from sigmafuse.core.features import Features
from sigmafuse.modalities.base import EncoderInputs, EncoderSpec, Pooler


class TextPooler(Pooler):
    def __init__(self, spec: EncoderSpec) -> None:
        config = read_graph_config(spec.directory)
        self.max_chunk_length = config["window"]
        self.section_sizes = [config["model"]["hidden_size"]] * 2

    def create_example_chunk(self, length: int) -> Arrays:
        return {"ids": np.zeros(length, np.int64), "mask": np.ones(length, np.int64)}

    def pool(self, inputs: EncoderInputs, outputs: Sequence[Arrays]) -> Features:
        [output] = outputs
        positions = list(inputs.positions)
        states = output["states"][positions] if "states" in output else None
        return Features(output["tokens"][positions], output["pooled"].ravel(), states)
