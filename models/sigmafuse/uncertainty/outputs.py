"""A fusion graph's outputs for a batch of rows."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from sigmafuse.core.arrays import Array
from sigmafuse.core.results import PARTIAL_READING_MODALITIES
from sigmafuse.core.subsets import enumerate_subsets


@dataclass(frozen=True)
class OutputBatch:
    """Entries that involve a modality which a row lacks are undefined.

    The subset axis follows `enumerate_subsets`, so it starts with the single modalities.
    """

    modalities: Sequence[str]
    logits: Array  # [rows, subsets, labels]
    sigma: Array  # [rows, subsets]
    novelty: Array  # [rows, modalities]
    drop_probability: Array  # [rows, modalities]: that the modality is too degraded to use
    partial_reading: Array  # [rows, codes of PARTIAL_READING_MODALITIES], boolean
    present: Array  # [rows, modalities], boolean

    @classmethod
    def from_complete_rows(
        cls,
        modalities: Sequence[str],
        logits: Array,
        sigma: Array,
        novelty: Array,
        drop_probability: Array,
    ) -> Self:
        """Build a batch whose rows have every modality, each read in full."""
        partial_reading = np.zeros((len(logits), len(PARTIAL_READING_MODALITIES)), bool)
        present = np.ones(drop_probability.shape, bool)
        return cls(modalities, logits, sigma, novelty, drop_probability, partial_reading, present)

    @cached_property
    def subset_index(self) -> dict[str, int]:
        return {subset: index for index, subset in enumerate(enumerate_subsets(self.modalities))}

    def has_subset(self, subset: str) -> Array:
        """Return a mask [rows] that is true where a row has every modality of `subset`."""
        columns = [self.subset_index[name] for name in subset.split("+")]
        return np.asarray(self.present[:, columns].all(1))

    def select_rows(self, rows: Array) -> Self:
        names = [field.name for field in fields(self) if field.name != "modalities"]
        return replace(self, **{name: getattr(self, name)[rows] for name in names})
