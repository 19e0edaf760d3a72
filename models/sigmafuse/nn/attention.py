"""Computes attention for every modality subset from one set of scores (PMBD, Algorithm 1).

Shapes: B batch, H heads, Q queries, T tokens of one modality, V value width, M modalities,
S subsets.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from sigmafuse.core.subsets import enumerate_subsets

# With -inf, an absent modality would give NaN instead of 0.
_MASKED_SCORE = -1e30


class PartialSum(NamedTuple):
    """One modality's terms of a softmax, relative to that modality's maximum score."""

    weighted_values: Tensor  # [B, H, Q, V]
    total_weight: Tensor  # [B, H, Q, 1]
    max_score: Tensor  # [B, H, Q, 1]


def compute_partial_sum(scores: Tensor, values: Tensor, mask: Tensor | None = None) -> PartialSum:
    """Reduce `scores` [B, H, Q, T] and `values` [B, H, T, V]. `mask` [B, T] is false on padding."""
    scores = scores.float()  # the sums are always in float32, because float16 overflows at 65504
    if mask is not None:
        scores = torch.where(mask[:, None, None, :], scores, _MASKED_SCORE)
    max_score = scores.amax(-1, keepdim=True).detach()
    # The weights of an absent modality, whose scores are all masked, are 0 instead of 1.
    weights = torch.exp(scores - max_score.clamp_min(_MASKED_SCORE / 2))
    return PartialSum(weights @ values.float(), weights.sum(-1, keepdim=True), max_score)


def merge_partial_sums(partial_sums: Sequence[PartialSum], membership: Tensor) -> Tensor:
    """Return the attention output [B, S, H, Q, V] of each subset in `membership` [S, M].

    Each subset is rescaled to its own maximum score. A global maximum would underflow to 0/0 for
    a subset whose scores are far below those of another modality.
    """
    members = membership.T[:, :, None, None, None]
    max_scores = [
        torch.where(is_member, _add_subset_axis(term.max_score), _MASKED_SCORE)
        for term, is_member in zip(partial_sums, members, strict=True)
    ]
    subset_max_score = reduce(torch.maximum, max_scores)
    values, totals = [], []
    for term, max_score, is_member in zip(partial_sums, max_scores, members, strict=True):
        scale = torch.exp(max_score - subset_max_score) * is_member
        values.append(scale * _add_subset_axis(term.weighted_values))
        totals.append(scale * _add_subset_axis(term.total_weight))
    # The token with the maximum score has weight 1, so the clamp affects only empty subsets.
    merged: Tensor = reduce(torch.add, values) / reduce(torch.add, totals).clamp_min(0.5)
    return merged


def _add_subset_axis(tensor: Tensor) -> Tensor:
    """The partial sum of prompts, which may differ between subsets, already has that axis."""
    return tensor[:, None] if tensor.ndim == 4 else tensor


def split_heads(states: Tensor, head_count: int) -> Tensor:
    """Reshape `states` [..., T, H * V] to [..., H, T, V]."""
    return torch.unflatten(states, -1, (head_count, -1)).transpose(-2, -3)


def merge_heads(states: Tensor) -> Tensor:
    return states.transpose(-2, -3).flatten(-2)


def compute_probabilistic_bias(log_sigma: Tensor, mask: Tensor, gain: Tensor) -> Tensor:
    """Return the bias [B, H, 1, T] of each key's score, for a `gain` [H] (PMBD-PA).

    A higher sigma lowers a token's weight. A modality's weight is independent of its token count.
    """
    token_count = mask.sum(-1, keepdim=True).clamp_min(1).float()
    return -2 * gain[:, None, None] * log_sigma[:, None, None] - token_count.log()[:, None, None]


def build_membership_matrix(modalities: Sequence[str]) -> Tensor:
    """Return a matrix [S, M] that is true where a subset contains a modality."""
    subsets = enumerate_subsets(modalities).values()
    return torch.tensor([[name in members for name in modalities] for members in subsets])


def compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Average `values` [B, T, V] over the tokens for which `mask` [B, T] is true."""
    return (values * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp_min(1)
