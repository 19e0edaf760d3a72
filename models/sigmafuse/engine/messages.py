"""The messages that enter and leave the engine. They hold only plain data and arrays."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sigmafuse.core.arrays import Array, Arrays
from sigmafuse.core.features import SpeechFeatures
from sigmafuse.core.results import PARTIAL_READING_MODALITIES
from sigmafuse.modalities.base import EncoderInputs
from sigmafuse.uncertainty.outputs import OutputBatch

EncoderInputBatch = Sequence[Mapping[str, EncoderInputs]]  # each sample by modality


@dataclass(frozen=True, slots=True)
class EngineRequest:
    samples: EncoderInputBatch
    label_inputs: Arrays  # further inputs of the fusion graph, which describe the labels


@dataclass(frozen=True, slots=True)
class EngineOutput:
    """The output for one sample. Entries that involve a missing modality are undefined."""

    logits: Array  # [subsets, labels]
    sigma: Array  # [subsets]
    novelty: Array  # [modalities]
    drop_probability: Array  # [modalities]
    token_sigma: dict[str, Array]  # [tokens] for each modality that the sample has
    warning_codes: frozenset[str]
    speech: SpeechFeatures | None


def stack_outputs(modalities: Sequence[str], outputs: Iterable[EngineOutput]) -> OutputBatch:
    """Stack the outputs of a model that has `modalities`, without their token sigmas."""
    rows = [
        (
            output.logits,
            output.sigma,
            output.novelty,
            output.drop_probability,
            [code in output.warning_codes for code in PARTIAL_READING_MODALITIES],
            [name in output.token_sigma for name in modalities],
        )
        for output in outputs
    ]
    return OutputBatch(modalities, *map(np.array, zip(*rows, strict=True)))
