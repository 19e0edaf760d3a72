"""Projects one modality's features to the attention's tokens, and gives each token its sigma.

Shapes: B batch, T tokens, W width.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sigmafuse.bundle.method import Method
from sigmafuse.nn.kernel_ridge import Standardizer
from sigmafuse.nn.tokens import TOKEN_WIDTH, ProbabilisticTokens

_RELEVANCE_WIDTH = 64
# Relevance changes a log sigma by at most this, which is less than heavy corruption does.
_MAX_RELEVANCE = 0.35
_POOLED_L1_NORM = 768  # the same for any length, so that one learning rate suits every modality
_REFERENCE_LOG_SIGMA = -1.0  # about that of an intact input


class EmbeddedTokens(NamedTuple):
    """The pooled vector is the first token. No field depends on any other modality."""

    states: Tensor  # [B, 1 + T, W]
    mask: Tensor  # [B, 1 + T]
    log_prior: Tensor  # [B, 1 + T]: the T tokens together weigh as much as the pooled token
    log_weights: Tensor  # [B, 1 + T]: `log_prior` plus the log precision
    log_sigma: Tensor  # [B, T]


class TokenEmbedding(nn.Module):
    def __init__(self, section_sizes: Sequence[int], width: int, method: Method) -> None:
        super().__init__()
        self.method = method
        self._pooled_scale = _POOLED_L1_NORM / sum(section_sizes) ** 0.5
        self.standardizer = Standardizer(sum(section_sizes))
        self.pooled_layer = nn.Linear(sum(section_sizes), width)
        self.state_layer = nn.Linear(section_sizes[0], width)
        self.relevance = nn.Sequential(
            nn.Linear(TOKEN_WIDTH, _RELEVANCE_WIDTH),
            nn.GELU(),
            nn.Linear(_RELEVANCE_WIDTH, 1),
        )
        self.pooled_relevance = nn.Linear(width, 1)

    def forward(self, tokens: ProbabilisticTokens, states: Tensor) -> EmbeddedTokens:
        pooled = self.pooled_layer(self.standardizer(tokens.pooled) * self._pooled_scale)[:, None]
        states = self.state_layer(states)
        log_sigma = self._compute_log_sigma(tokens)
        pooled_log_sigma = (
            tokens.modality_log_sigma[:, None]
            - _MAX_RELEVANCE * self.pooled_relevance(pooled)[..., 0].tanh()
        )
        all_log_sigmas = torch.cat([pooled_log_sigma, log_sigma], 1)
        states = torch.cat([pooled, states], 1)
        token_count = tokens.mask.sum(1, keepdim=True)
        token_prior = -token_count.clamp_min(1).log().expand_as(log_sigma)
        log_prior = log_weights = torch.cat([torch.zeros_like(pooled_log_sigma), token_prior], 1)
        if not self.method.is_contrastive:
            log_weights = log_prior - 2 * (all_log_sigmas - _REFERENCE_LOG_SIGMA)
            if self.training:
                states = states + all_log_sigmas.exp()[..., None] * torch.randn_like(states)
        mask = torch.cat([token_count > 0, tokens.mask], 1)
        return EmbeddedTokens(states, mask, log_prior, log_weights, log_sigma)

    def compute_relevance(self, early_tokens: Tensor) -> Tensor:
        """Return a value [B, T] from -1 to 1."""
        return torch.tanh(self.relevance(early_tokens)[..., 0])

    def _compute_log_sigma(self, tokens: ProbabilisticTokens) -> Tensor:
        """Lower the degradation sigma of the tokens that matter to the task, and raise the rest.

        The mean sigma stays the same, so that it still measures only degradation.
        """
        if self.method.is_contrastive:
            return tokens.log_sigma
        relevance = self.compute_relevance(tokens.means).detach()  # it has its own training stage
        log_sigma = tokens.log_sigma - _MAX_RELEVANCE * relevance
        total, new_total = (
            (values.exp() * tokens.mask).sum(1, keepdim=True).clamp_min(1e-6)
            for values in (tokens.log_sigma, log_sigma)
        )
        return log_sigma + (total / new_total).log()
