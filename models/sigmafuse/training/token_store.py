"""Stores one modality's features and degradation sigmas for all training and validation rows."""

import copy
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from sigmafuse.core.arrays import Array, Arrays, collate, stack_padded
from sigmafuse.core.features import Features
from sigmafuse.nn.tokens import ProbabilisticTokens, TokenHead
from sigmafuse.training.record_file import RecordFile

ABSENT_ENTRY = -1


class TokenBatch(NamedTuple):
    tokens: ProbabilisticTokens
    states: Tensor  # [batch, tokens, encoder width]
    indices: Tensor  # [batch, tokens]: which of its entry's tokens each one is


class TokenStore:
    """Each indexed entry is one view of a row. A row's first entry is its clean view."""

    def __init__(self, head: TokenHead) -> None:
        self.head = head
        self.entries_by_row: dict[int, list[int]] = defaultdict(list)
        self.token_counts: list[int] = []  # by entry
        self._token_ids: list[Array] = []  # by entry, only for text
        self._token_file, self._pooled_file = RecordFile(), RecordFile()

    def add_view(self, row: int, features: Features) -> None:
        token_ids, features = features.token_ids, features.subsample_tokens(self.head.grid_size)
        assert features.states is not None
        tokens = self.head.forward_sample(features)
        self._pooled_file.append({"pooled": features.pooled})
        record = {
            "means": tokens.means[0].half().numpy(),
            "states": features.states,
            "log_sigma": tokens.log_sigma[0].numpy(),
            "modality_log_sigma": tokens.modality_log_sigma.numpy(),
        }
        self.entries_by_row[row].append(self._token_file.append(record))
        self.token_counts.append(len(features.tokens))
        if token_ids is not None:
            self._token_ids.append(token_ids)

    def exclude_rows(self, rows: Container[int]) -> Self:
        """Return a store on the same files, in which `rows` lack the modality."""
        store = copy.copy(self)
        store.entries_by_row = {
            row: entries for row, entries in self.entries_by_row.items() if row not in rows
        }
        return store

    def sample_rows(self, candidates: Iterable[int], max_count: int) -> Tensor:
        """Return up to `max_count` random `candidates` that have the modality."""
        rows = torch.tensor(
            [row for row in candidates if row in self.entries_by_row], dtype=torch.long
        )
        return rows[torch.randperm(len(rows))[:max_count]]

    def read_clean_pooled(self, rows: Sequence[int]) -> Tensor:
        return self._read_pooled([self.entries_by_row[row][0] for row in rows])

    def read_token_ids(self, entries: Tensor) -> tuple[Tensor, Tensor]:
        """Return a text's padded token IDs and their mask, which is false for `ABSENT_ENTRY`."""
        arrays = [self._token_ids[index] for index in entries.clamp_min(0).tolist()]
        token_ids = torch.from_numpy(stack_padded(arrays))
        lengths = torch.tensor(list(map(len, arrays))) * (entries != ABSENT_ENTRY)
        return token_ids, torch.arange(token_ids.shape[1]) < lengths[:, None]

    def read_early_tokens(self, rows: Sequence[int], max_tokens: int) -> tuple[Tensor, Tensor]:
        """Return up to `max_tokens` random whitened tokens of each clean row, and their mask."""
        records = (self._token_file.read(self.entries_by_row[row][0]) for row in rows)
        samples = (_sample_tokens(record, max_tokens) for record in records)
        arrays = collate([{name: sample[name] for name in ("means", "mask")} for sample in samples])
        return torch.from_numpy(arrays["means"]), torch.from_numpy(arrays["mask"])

    def read_tokens(
        self, entries: Tensor, max_tokens: int | None, device: torch.device
    ) -> TokenBatch:
        """Return up to `max_tokens` random tokens of each entry, masking `ABSENT_ENTRY`."""
        indices = entries.clamp_min(0).tolist()
        arrays = collate([_sample_tokens(self._token_file.read(i), max_tokens) for i in indices])
        batch = {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}
        tokens = ProbabilisticTokens(
            means=batch["means"].float(),
            log_sigma=batch["log_sigma"],
            mask=batch["mask"] & (entries != ABSENT_ENTRY).to(device)[:, None],
            pooled=self._read_pooled(indices).to(device),
            modality_log_sigma=batch["modality_log_sigma"][:, 0],
        )
        return TokenBatch(tokens, batch["states"].float(), batch["indices"])

    def close(self) -> None:
        self._token_file.close()
        self._pooled_file.close()

    def _read_pooled(self, entries: Sequence[int]) -> Tensor:
        return torch.from_numpy(np.stack([self._pooled_file.read(i)["pooled"] for i in entries]))


def _sample_tokens(record: Arrays, max_tokens: int | None) -> Arrays:
    indices = np.arange(len(record["means"]))
    if max_tokens and len(indices) > max_tokens:
        indices = torch.randperm(len(indices))[:max_tokens].numpy()
        record |= {name: record[name][indices] for name in ("means", "states", "log_sigma")}
    return record | {"indices": indices, "mask": np.ones(len(indices), bool)}
