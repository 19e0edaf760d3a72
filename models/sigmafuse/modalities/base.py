"""The interfaces that each modality implements, one for each job."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from sigmafuse.core.arrays import Array, Arrays
from sigmafuse.core.features import Features
from sigmafuse.core.results import Notice

RawInput = bytes | str  # the content of a file, or a text
Corruption = Callable[[Any, float, np.random.Generator], Any]  # of content, severity and rng


class EncoderSpec(NamedTuple):
    """Identifies an exported encoder and its settings, without loading its weights."""

    directory: Path
    settings: Mapping[str, int]


@dataclass(frozen=True)
class EncoderInputs:
    """One modality of one sample, ready for its encoder."""

    chunks: list[Arrays]  # graph inputs without the batch axis, one for each window or frame
    shape: list[int]  # the layout of the tokens
    positions: Sequence[int] = ()  # the indices of the encoder's outputs that the pooler reads
    spans: list[tuple[int, int]] | list[tuple[float, float]] | None = None
    times: list[float] | None = None
    warnings: list[Notice] = field(default_factory=list)

    @property
    def token_ids(self) -> Array | None:
        """The vocabulary index of each token of a text."""
        ids = self.chunks[0].get("ids")
        return None if ids is None else ids[list(self.positions)]

    @property
    def warning_codes(self) -> frozenset[str]:
        return frozenset(notice.code for notice in self.warnings)


class Processor[Content](ABC):
    """Converts decoded content to encoder inputs, by tokenizing, resizing or windowing it."""

    @abstractmethod
    def __init__(self, spec: EncoderSpec) -> None: ...

    @abstractmethod
    def process(self, content: Content) -> EncoderInputs: ...


class Pooler(ABC):
    """Converts an encoder's outputs to `Features`."""

    section_sizes: list[int]  # of `Features.pooled`; the first is also the width of a token
    grid_size = 0  # the side of a square grid of tokens, or 0 if the tokens form a sequence
    max_chunk_length: int | None = None  # set if chunks vary in length; each then has a `mask`

    @abstractmethod
    def __init__(self, spec: EncoderSpec) -> None: ...

    @abstractmethod
    def create_example_chunk(self, length: int) -> Arrays:
        """Return a chunk for warming up the encoder. A fixed-size chunk ignores `length`."""

    def reduce_output(self, chunk: Arrays, output: Arrays) -> Arrays:
        """Return the part of one chunk's `output` that `pool` needs. It may end in padding."""
        return output

    @abstractmethod
    def pool(self, inputs: EncoderInputs, outputs: Sequence[Arrays]) -> Features:
        """Combine the results of `reduce_output` for all chunks of `inputs`."""


class Corruptor[Content](ABC):
    """Degrades decoded content. Severity runs from 0, which is intact, to 1."""

    training_corruptions: ClassVar[Mapping[str, Corruption]]
    held_out_corruptions: ClassVar[Mapping[str, Corruption]]  # used only for evaluation
    default_corruption: ClassVar[str] = "noise"  # used for the request field `degrade`

    def __init__(self, processor: Any) -> None:
        self._processor = processor

    def corrupt(
        self, content: Content, kind: str, severity: float, rng: np.random.Generator
    ) -> Content:
        corruption = {**self.training_corruptions, **self.held_out_corruptions}[kind]
        corrupted: Content = corruption(content, severity, rng)
        return corrupted

    def degrade(self, content: Content, severity: float) -> Content:
        """Apply the default corruption with a fixed seed, and keep the content's dimensions."""
        return self.corrupt(content, self.default_corruption, severity, np.random.default_rng(0))

    @abstractmethod
    def corrupt_half(
        self, content: Content, kind: str, rng: np.random.Generator
    ) -> tuple[Content, Array]:
        """Corrupt one half at severity 1. Also return a mask [tokens] of that half."""


def choose_half(count: int, rng: np.random.Generator) -> Array:
    """Return a mask [count] that is true for either the first or the second half."""
    mask: Array = (np.arange(count) < count // 2) == rng.integers(2)
    return mask
