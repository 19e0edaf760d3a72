"""Builds the supervised examples: each row clean, and again with one modality corrupted.

Shapes: N examples, M modalities, S subsets, C labels.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from sigmafuse.core.results import Task
from sigmafuse.training.token_store import ABSENT_ENTRY, TokenBatch, TokenStore

_EVALUATION_BATCH_SIZE = 16


class Examples(NamedTuple):
    rows: Tensor  # [N], row indices
    entries: Tensor  # [N, M], indices into each modality's store
    weights: Tensor  # [N]
    is_corrupted: Tensor  # [N]

    def take(self, indices: Tensor) -> "Examples":
        return Examples(*(field[indices] for field in self))

    def iterate_batches(self) -> Iterator["Examples"]:
        return map(self.take, torch.arange(len(self.rows)).split(_EVALUATION_BATCH_SIZE))

    def compute_subset_mask(self, membership: Tensor) -> Tensor:
        """Return a mask [N, S] that is true where an example has every member of a subset."""
        is_absent = (self.entries == ABSENT_ENTRY).to(membership.device)
        return ~(membership & is_absent[:, None]).any(-1)

    def get_full_subsets(self, membership: Tensor) -> Tensor:
        """Return the index [N] of the largest subset that each example has."""
        return (self.compute_subset_mask(membership) * membership.sum(1)).argmax(1)

    def average_over_subsets(self, values: Tensor, membership: Tensor) -> Tensor:
        """Average `values` [N, S] over the subsets that each example has."""
        subset_mask = self.compute_subset_mask(membership)
        return (values * subset_mask).sum(1) / subset_mask.sum(1)


@dataclass(frozen=True)
class ExampleSource:
    task: Task
    stores: Mapping[str, TokenStore]
    targets: Tensor  # [rows, C]
    corrupted_loss_fraction: float

    def sample_examples(
        self, rows: Iterable[int], max_count: int | None = None, include_corrupted: bool = True
    ) -> Examples:
        """Return up to `max_count` shuffled clean examples, then as many corrupted ones at most."""
        clean, corrupted = [], []
        for row in rows:
            entries_by_modality = [
                store.entries_by_row.get(row, [ABSENT_ENTRY]) for store in self.stores.values()
            ]
            clean_entries = [entries[0] for entries in entries_by_modality]
            clean.append([row, *clean_entries])
            for index, entries in enumerate(entries_by_modality):
                corrupted += [
                    [row, *clean_entries[:index], entry, *clean_entries[index + 1 :]]
                    for entry in entries[1:]
                    if include_corrupted
                ]
        tables, weights = [], []
        fractions = (1 - self.corrupted_loss_fraction, self.corrupted_loss_fraction)
        for records, fraction in zip((clean, corrupted), fractions, strict=True):
            if records:
                tables.append(torch.tensor(records)[torch.randperm(len(records))[:max_count]])
                weights.append(torch.full([len(tables[-1])], fraction / len(tables[-1])))
        table = torch.cat(tables)
        return Examples(
            table[:, 0],
            table[:, 1:],
            torch.cat(weights),
            torch.arange(len(table)) >= len(tables[0]),
        )

    def load_tokens(
        self, batch: Examples, device: torch.device, max_tokens: int | None = None
    ) -> dict[str, TokenBatch]:
        return {
            name: store.read_tokens(entries, max_tokens, device)
            for (name, store), entries in zip(self.stores.items(), batch.entries.T, strict=True)
        }

    def count_tokens(self, examples: Examples) -> Tensor:
        """Return the number of tokens [N] of each example."""
        counts = [
            torch.tensor(store.token_counts)[entries] * (entries != ABSENT_ENTRY)
            for store, entries in zip(self.stores.values(), examples.entries.T, strict=True)
        ]
        return torch.stack(counts).sum(0)

    def compute_losses(
        self, logits: Tensor, batch: Examples, membership: Tensor, smoothing: float = 0.0
    ) -> Tensor:
        """Return each example's negative log-likelihood, averaged over the subsets that it has."""
        losses = self.compute_label_losses(logits, batch.rows[:, None], smoothing)
        return batch.average_over_subsets(losses, membership)

    def compute_label_losses(self, logits: Tensor, rows: Tensor, smoothing: float = 0.0) -> Tensor:
        """Return the negative log-likelihood of the labels of `rows`, under `logits` [..., C]."""
        targets = self.targets[rows].to(logits).expand_as(logits)
        targets = targets * (1 - smoothing) + smoothing * targets.mean(-1, keepdim=True)
        if self.task == "multi-label":
            return binary_cross_entropy_with_logits(logits, targets, reduction="none").sum(-1)
        return -(targets * logits.log_softmax(-1)).sum(-1)

    def compute_probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid() if self.task == "multi-label" else logits.softmax(-1)

    def compute_label_prior(self) -> Tensor:
        return (self.targets.count_nonzero(0) + 0.5) / (len(self.targets) + 1)

    def compute_prior_logits(self) -> Tensor:
        prior = self.compute_label_prior()
        return prior.logit() if self.task == "multi-label" else prior.log() - prior.log().mean()
