"""Compares a loaded model's outputs for synthetic samples with those that its bundle stores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sigmafuse.bundle.metadata import ReferenceSample
from sigmafuse.core.arrays import Array, Arrays
from sigmafuse.core.errors import NotFiniteError
from sigmafuse.core.limits import Limits
from sigmafuse.engine.engine import Engine
from sigmafuse.inference.preprocessing import Preprocessor
from sigmafuse.modalities.base import RawInput
from sigmafuse.modalities.decoding import decode_input
from sigmafuse.modalities.registry import MODALITIES

CALIBRATION_TOLERANCE = 1e-2  # up to this error, the bundle's calibration applies to a back end
CORRUPTION_THRESHOLD = 0.5  # no change of precision explains a larger error
_SAMPLE_COUNT = 2
_VALUES_PER_OUTPUT = 16  # along the last axis


@dataclass(frozen=True)
class SelfTest:
    preprocessor: Preprocessor
    engine: Engine
    label_inputs: Arrays

    def create_references(self) -> list[ReferenceSample]:
        rng = np.random.default_rng(0)
        references = []
        for _ in range(_SAMPLE_COUNT):
            inputs = {
                name: MODALITIES[name].create_synthetic_input(rng) for name in self.engine.encoders
            }
            references.append(
                ReferenceSample(
                    files={name: raw for name, raw in inputs.items() if isinstance(raw, bytes)},
                    texts={name: raw for name, raw in inputs.items() if isinstance(raw, str)},
                    outputs=self._compute_outputs(inputs).tolist(),
                )
            )
        return references

    def compute_max_error(self, references: Sequence[ReferenceSample]) -> float:
        return float(self._compute_errors(references).max())

    def compute_rms_error(self, references: Sequence[ReferenceSample]) -> float:
        """Use this for reduced precision, whose maximum error varies too much between machines."""
        return float(np.sqrt(np.square(self._compute_errors(references)).mean()))

    def _compute_errors(self, references: Sequence[ReferenceSample]) -> Array:
        """Return each output's absolute error, which is infinite for a NaN."""
        try:
            actual = [
                self._compute_outputs({**reference.files, **reference.texts})
                for reference in references
            ]
        except NotFiniteError:
            return np.array([np.inf])
        expected = [reference.outputs for reference in references]
        errors: Array = np.abs(np.concatenate(actual) - np.concatenate(expected))
        return np.nan_to_num(errors, nan=np.inf, posinf=np.inf)

    def _compute_outputs(self, inputs: Mapping[str, RawInput]) -> Array:
        """The order of these values is part of the bundle format."""
        # The default limits apply, because a server's own may be too low for the stored samples.
        encoder_inputs = {
            name: processor.process(decode_input(name, inputs[name], Limits()))
            for name, processor in self.preprocessor.processors.items()
        }
        [sample] = self.engine.encode([encoder_inputs])
        arrays = self.engine.run_fusion_graph([sample], self.label_inputs)
        # Sigma may gate a synthetic input out of the logits, so the embeddings are compared too.
        embeddings = [
            features.embedding * len(features.embedding) ** 0.5 for features in sample.values()
        ]
        outputs = [*embeddings, *(arrays[name][0] for name in sorted(arrays))]
        return np.concatenate([output[..., :_VALUES_PER_OUTPUT].ravel() for output in outputs])
