"""A model's loaded graphs: encoder inputs go in, and raw outputs come out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import batched

import numpy as np

from sigmafuse.backends.base import Graph
from sigmafuse.bundle.graph_files import FUSION_KIND, read_graph_config
from sigmafuse.bundle.tensor_names import DROP_PROBABILITY_OUTPUT
from sigmafuse.core.arrays import Arrays
from sigmafuse.core.cancellation import raise_if_cancelled
from sigmafuse.core.errors import NotFiniteError
from sigmafuse.core.features import Features, build_fusion_inputs
from sigmafuse.engine.encoder import BatchedEncoder
from sigmafuse.engine.messages import EngineOutput, EngineRequest
from sigmafuse.engine.observer import NULL_OBSERVER, EngineObserver
from sigmafuse.modalities.base import EncoderInputs

_MAX_FUSION_TOKENS = 4096  # in one batch, which bounds the memory of the attention


class Engine:
    """Threads may share an engine, and then share its encoders' batches."""

    def __init__(
        self,
        encoders: Mapping[str, BatchedEncoder],
        fusion: Graph,
        observer: EngineObserver = NULL_OBSERVER,
    ) -> None:
        self.encoders = encoders
        self.fusion = fusion
        self._observer = observer
        self._placeholders = {name: encoder.placeholder for name, encoder in encoders.items()}
        if read_graph_config(fusion.directory)["kind"] == FUSION_KIND:
            self._placeholders = {
                name: replace(
                    placeholder,
                    states=placeholder.tokens,
                    token_ids=np.zeros(1, np.int64) if name == "text" else None,
                )
                for name, placeholder in self._placeholders.items()
            }

    def run(self, request: EngineRequest) -> list[EngineOutput]:
        """Run one forward pass. No sample's output depends on the other samples."""
        raise_if_cancelled()
        with self._observer.time_stage("encode"):
            features = self.encode(request.samples)
        raise_if_cancelled()
        with self._observer.time_stage("fuse"):
            return self.fuse(features, request.label_inputs)

    def encode(self, samples: Sequence[Mapping[str, EncoderInputs]]) -> list[dict[str, Features]]:
        """Run the encoders concurrently, each on the samples that have its modality."""
        pending = [
            (name, rows, encoder.submit([samples[row][name] for row in rows]))
            for name, encoder in self.encoders.items()
            if (rows := [row for row, sample in enumerate(samples) if name in sample])
        ]
        encoded: list[dict[str, Features]] = [{} for _ in samples]
        for name, rows, wait_for_features in pending:
            for row, features in zip(rows, wait_for_features(), strict=True):
                encoded[row][name] = features
        return encoded

    def fuse(
        self, samples: Sequence[Mapping[str, Features]], label_inputs: Arrays
    ) -> list[EngineOutput]:
        longest = max(sum(len(entry.tokens) for entry in sample.values()) for sample in samples)
        outputs = []
        for batch in batched(samples, max(1, _MAX_FUSION_TOKENS // max(longest, 1))):
            raise_if_cancelled()
            arrays = self.run_fusion_graph(batch, label_inputs)
            outputs += [_extract_output(arrays, row, sample) for row, sample in enumerate(batch)]
        return outputs

    def run_fusion_graph(
        self, samples: Sequence[Mapping[str, Features]], label_inputs: Arrays
    ) -> Arrays:
        """Return the graph's batched outputs by their stored names."""
        arrays = self.fusion(build_fusion_inputs(samples, self._placeholders) | label_inputs)
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise NotFiniteError("the model produced a NaN or an infinity; try --precision float32")
        return arrays

    def close(self) -> None:
        for encoder in self.encoders.values():
            encoder.close()


def _extract_output(arrays: Arrays, row: int, sample: Mapping[str, Features]) -> EngineOutput:
    return EngineOutput(
        logits=arrays["logits"][row],
        sigma=arrays["sigma"][row],
        novelty=arrays["novelty"][row],
        drop_probability=arrays[DROP_PROBABILITY_OUTPUT][row],
        token_sigma={
            name: arrays[f"{name}_sigma"][row, : len(features.tokens)]
            for name, features in sample.items()
        },
        warning_codes=frozenset().union(*(features.warning_codes for features in sample.values())),
        speech=sample["audio"].speech if "audio" in sample else None,
    )
