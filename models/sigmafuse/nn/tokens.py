"""Computes probabilistic tokens: a mean and a sigma per token, and a sigma per modality.

Shapes: B batch, T tokens, D pooled width.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from sigmafuse.core.features import Features
from sigmafuse.nn.attention import compute_masked_mean
from sigmafuse.nn.projection import PcaProjection

TOKEN_WIDTH = 128
_HIDDEN_WIDTH = 64
# This fraction of a modality's variance is added to the variance of each of its tokens.
_SHARED_VARIANCE_FRACTION = 0.25


class ProbabilisticTokens(NamedTuple):
    """One modality of a batch. No field depends on any other modality."""

    means: Tensor  # [B, T, TOKEN_WIDTH], whitened
    log_sigma: Tensor  # [B, T]
    mask: Tensor  # [B, T], false on padding
    pooled: Tensor  # [B, D]
    modality_log_sigma: Tensor  # [B]


class TokenHead(nn.Module):
    """`grid_size` is the number of patches along a frame's side, or 0 for a token sequence."""

    def __init__(self, width: int, grid_size: int) -> None:
        super().__init__()
        self.grid_size = grid_size
        self.neighbor_offsets = nn.Buffer(_build_neighbor_offsets(grid_size), persistent=False)
        self.whitening = PcaProjection(width, TOKEN_WIDTH)
        self.hidden = nn.Linear(2 * TOKEN_WIDTH, _HIDDEN_WIDTH)
        self.token_sigma = nn.Linear(_HIDDEN_WIDTH, 1)
        self.modality_sigma = nn.Linear(_HIDDEN_WIDTH, 1)

    def forward(self, tokens: Tensor, pooled: Tensor, mask: Tensor) -> ProbabilisticTokens:
        means = self.whitening(tokens)
        token_log_sigma, modality_log_sigma = self.compute_log_sigmas(
            self.append_context(means, mask), mask
        )
        shared_variance = _SHARED_VARIANCE_FRACTION * torch.exp(2 * modality_log_sigma)[:, None]
        variance = torch.exp(2 * token_log_sigma) + shared_variance
        return ProbabilisticTokens(means, 0.5 * variance.log(), mask, pooled, modality_log_sigma)

    def forward_sample(self, features: Features) -> ProbabilisticTokens:
        """Run on the `features` of one sample, as a batch of size 1."""
        tokens = torch.tensor(features.tokens).float()[None]
        mask = torch.ones(tokens.shape[:2], dtype=torch.bool)
        return self.forward(tokens, torch.tensor(features.pooled)[None], mask)

    def append_context(self, means: Tensor, mask: Tensor) -> Tensor:
        """Concatenate each token with the mean of its neighborhood.

        Without context, a subword of a misspelled word is indistinguishable from a clean token.
        """
        positions = torch.arange(means.shape[1], device=means.device)
        neighbors = positions[:, None] + self.neighbor_offsets[positions % (self.grid_size**2 or 1)]
        is_in_range = (neighbors >= 0) & (neighbors <= positions[-1])
        neighbors = neighbors * is_in_range
        weights = (mask[:, neighbors] & is_in_range).float()
        weights = weights / weights.sum(2, keepdim=True).clamp_min(1)
        return torch.cat([means, (weights[:, :, None] @ means[:, neighbors])[:, :, 0]], 2)

    def compute_log_sigmas(self, contextual_tokens: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return each token's log sigma [B, T] without shared variance, and the modality's [B]."""
        hidden = gelu(self.hidden(contextual_tokens))
        token_output = self.token_sigma(hidden)[..., 0]
        modality_output = self.modality_sigma(compute_masked_mean(hidden, mask))[..., 0]
        return _bound_log_sigma(token_output), _bound_log_sigma(modality_output)


def _build_neighbor_offsets(grid_size: int) -> Tensor:
    """Return index offsets to each patch's 3 x 3 neighborhood, or to a window of 5 tokens."""
    if not grid_size:
        return torch.arange(-2, 3)[None]
    coordinates = (torch.arange(grid_size)[:, None] + torch.arange(-1, 2)).clamp(0, grid_size - 1)
    indices = coordinates[:, None, :, None] * grid_size + coordinates[None, :, None, :]
    return indices.view(grid_size**2, 9) - torch.arange(grid_size**2)[:, None]


def _bound_log_sigma(unbounded: Tensor) -> Tensor:
    """Limit sigma to between 0.2 and 1.5 on any input. That is the range of the training errors."""
    return -1.6 + 2.0 * torch.sigmoid(unbounded)
