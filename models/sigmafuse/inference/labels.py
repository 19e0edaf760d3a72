"""The labels for which a request is answered."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from sigmafuse.core.arrays import Arrays
from sigmafuse.core.errors import InputError
from sigmafuse.core.results import Task


@dataclass(frozen=True)
class LabelSet:
    labels: Sequence[str]
    task: Task
    fusion_inputs: Arrays  # the labels' embeddings for a zero-shot model; otherwise empty


class LabelSource(ABC):
    """In each method, `labels` and `task` come from a request, and `None` selects the default."""

    default: LabelSet

    @abstractmethod
    def resolve(self, labels: Sequence[str] | None, task: Task | None) -> LabelSet:
        """Raise `InputError` if the model cannot answer for `labels` and `task`."""

    def find_uncached(self, labels: Sequence[str], task: Task | None) -> list[Sequence[str]]:
        """Return the labels that `resolve` would have to embed, in small batches."""
        return []

    def cache_embeddings(self, labels: Sequence[str]) -> None:
        """Embed one batch of `find_uncached`, so that requests can interleave their batches."""
        raise NotImplementedError

    def get_reference_inputs(self) -> Arrays:
        """Return the fusion graph's label inputs for the bundle's reference samples."""
        return self.default.fusion_inputs


class FixedLabels(LabelSource):
    """The labels of a trained or calibrated model."""

    def __init__(self, label_set: LabelSet) -> None:
        self.default = label_set

    def resolve(self, labels: Sequence[str] | None, task: Task | None) -> LabelSet:
        if labels:
            cause = "a trained model has its own labels; only the built-in model accepts others"
            raise InputError("labels", cause)
        if task not in (None, self.default.task):
            raise InputError("task", f"this model was trained as {self.default.task}")
        return self.default
