"""Scores the labels by a linear model on the TF-IDF of a text's word pieces and their pairs.

Shapes: B batch, T tokens, C labels.
"""

import torch
from torch import Tensor, nn

_PAIR_MULTIPLIER = 1_000_003  # a prime above any vocabulary size


class LexicalModel(nn.Module):
    def __init__(self, bucket_count: int, label_count: int) -> None:
        super().__init__()
        self.idf = nn.Buffer(torch.ones(bucket_count))
        self.weights = nn.Buffer(torch.zeros(bucket_count, label_count))

    def forward(self, token_ids: Tensor, mask: Tensor) -> Tensor:
        """Return the scores [B, C]."""
        buckets, values = self.compute_features(token_ids, mask)
        return (values[:, None] @ self.weights[buckets])[:, 0]

    def compute_features(self, token_ids: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return the bucket [B, 2 * T] and the value of each n-gram. Padding has the value 0."""
        previous_ids = nn.functional.pad(token_ids + 1, (1, 0))[:, :-1]
        pair_ids = (previous_ids + 1) * _PAIR_MULTIPLIER + token_ids
        buckets = torch.cat([token_ids, pair_ids], 1)
        buckets = buckets % torch.full_like(buckets, self.idf.shape[0])  # a scalar does not export
        return buckets, nn.functional.normalize(self.idf[buckets] * torch.cat([mask, mask], 1))
