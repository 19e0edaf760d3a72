"""The attention-reuse network: every token is a query, and sigma weights each token's evidence.

Shapes: B batch, S subsets, M modalities, T tokens, C labels, H heads, W width, P prompts.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, layer_norm

from sigmafuse.bundle.method import Method
from sigmafuse.nn.attention import (
    PartialSum,
    compute_partial_sum,
    merge_heads,
    merge_partial_sums,
    split_heads,
)
from sigmafuse.nn.prompts import LayerPrompts
from sigmafuse.nn.token_embedding import EmbeddedTokens, TokenEmbedding
from sigmafuse.nn.tokens import ProbabilisticTokens

_WIDTH = 192
_HEAD_COUNT = 3
_SCORE_SCALE = (_WIDTH // _HEAD_COUNT) ** -0.5
# Longer inputs give evenly spaced keys, so that the cost is linear in the number of queries.
_MAX_KEYS_PER_MODALITY = 400


class AttentionOutput(NamedTuple):
    logits: Tensor  # [B, S, C]
    token_log_sigmas: dict[str, Tensor]  # [B, T] by modality
    embedding: Tensor  # [B, S, W]; a sample from a Gaussian while ProbCoMM is training
    kl_divergence: Tensor  # [B, S], of that Gaussian from the standard normal distribution


class _Keys(NamedTuple):
    keys: Tensor  # [B, H, V, T]
    values: Tensor  # [B, H, T, V]
    bias: Tensor  # [B, 1, 1, T]
    mask: Tensor  # [B, T]


class TokenAttention(nn.Module):
    def __init__(
        self,
        section_sizes: Mapping[str, Sequence[int]],
        membership: Tensor,
        label_count: int,
        method: Method,
    ) -> None:
        super().__init__()
        self.method = method
        self.dropout_probability = 0.0  # set by training
        self.membership = nn.Buffer(membership, persistent=False)
        self._subsets_by_modality = [column.nonzero()[:, 0].tolist() for column in membership.T]
        self.embeddings = nn.ModuleDict(
            {name: TokenEmbedding(sizes, _WIDTH, method) for name, sizes in section_sizes.items()}
        )
        self.attention_norm = nn.LayerNorm(_WIDTH)
        self.queries = nn.Linear(_WIDTH, _WIDTH)
        self.keys_and_values = nn.Linear(_WIDTH, 2 * _WIDTH)
        self.output = nn.Linear(_WIDTH, _WIDTH)
        self.prompts = None
        if method.prompts != "none":
            self.prompts = LayerPrompts(method.prompts, False, len(membership), _WIDTH)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(_WIDTH),
            nn.Linear(_WIDTH, 2 * _WIDTH),
            nn.GELU(),
            nn.Linear(2 * _WIDTH, _WIDTH),
        )
        self.log_variance = nn.Linear(_WIDTH, _WIDTH) if method.uncertainty == "probcomm" else None
        self.head = nn.Linear(_WIDTH, label_count)

    def get_embedding(self, name: str) -> TokenEmbedding:
        return cast(TokenEmbedding, self.embeddings[name])

    def forward(
        self, tokens: Mapping[str, ProbabilisticTokens], states: Mapping[str, Tensor]
    ) -> AttentionOutput:
        """`states` [B, T, encoder width] are each modality's last-layer tokens."""
        modalities: list[EmbeddedTokens] = [
            embedding(tokens[name], self._apply_dropout(states[name]))
            for name, embedding in self.embeddings.items()
        ]
        # No query, key or value depends on the subset, so all subsets share one set of scores.
        normalized = [self.attention_norm(modality.states) for modality in modalities]
        keys = list(map(self._compute_keys, modalities, normalized))
        prompts = self._compute_prompts(modalities)
        weighted_sums, total_weights = [], []
        for modality, queries, subsets in zip(
            modalities, normalized, self._subsets_by_modality, strict=True
        ):
            attended = self._attend(self.queries(queries), keys, prompts, subsets)
            hidden = modality.states[:, None] + self._apply_dropout(self.output(attended))
            hidden = hidden + self._apply_dropout(self.feed_forward(hidden))
            weights = (modality.log_weights.exp() * modality.mask)[:, None, None]
            weighted_sum = (weights @ layer_norm(hidden, [_WIDTH]))[:, :, 0]
            # The product moves each sum to the index of its subset.
            selection = torch.eye(len(self.membership), device=hidden.device)[:, subsets]
            weighted_sums.append(selection @ weighted_sum)
            total_weights.append(selection.sum(1, keepdim=True) * weights.sum(3))
        total_weight = torch.stack(total_weights).sum(0).clamp_min(1e-12)
        embedding, kl_divergence = self._sample(torch.stack(weighted_sums).sum(0) / total_weight)
        log_sigmas = dict(zip(self.embeddings, (m.log_sigma for m in modalities), strict=True))
        # The head is linear, so these logits are the weighted mean of the tokens' label scores.
        return AttentionOutput(self.head(embedding), log_sigmas, embedding, kl_divergence)

    def _compute_keys(self, modality: EmbeddedTokens, normalized: Tensor) -> _Keys:
        mask = modality.mask
        stride = (mask.sum(1, keepdim=True) / _MAX_KEYS_PER_MODALITY).clamp_min(1)
        positions = torch.arange(mask.shape[1], device=mask.device)
        indices = (positions[:_MAX_KEYS_PER_MODALITY] * stride).long()
        selected = normalized.gather(1, indices[..., None].expand(-1, -1, _WIDTH))
        keys, values = self._project_keys(selected)
        log_weights = modality.log_weights if self.method.is_sigma_gated else modality.log_prior
        # Each selected token stands for `stride` tokens. The pooled token comes first.
        bias = log_weights.gather(1, indices) + stride.log() * (indices > 0)
        return _Keys(keys, values, bias[:, None, None], mask.gather(1, indices))

    def _project_keys(self, normalized: Tensor) -> tuple[Tensor, Tensor]:
        keys, values = self.keys_and_values(normalized).chunk(2, -1)
        return split_heads(keys, _HEAD_COUNT).mT, split_heads(values, _HEAD_COUNT)

    def _compute_prompts(self, modalities: Sequence[EmbeddedTokens]) -> Tensor | None:
        """Return the prompts [B, S, P, W]. SCP derives them from the subset's own pooled tokens."""
        if not self.prompts:
            return None
        pooled_tokens = torch.stack([modality.states[:, 0] for modality in modalities], 1)
        prompts: Tensor = self.attention_norm(self.prompts(self.membership.float() @ pooled_tokens))
        return prompts

    def _attend(
        self, queries: Tensor, keys: Sequence[_Keys], prompts: Tensor | None, subsets: list[int]
    ) -> Tensor:
        """Return the attention output [B, subsets, T, W] for the `queries` of one modality."""
        queries = split_heads(queries, _HEAD_COUNT) * _SCORE_SCALE
        partial_sums: list[PartialSum] = [
            compute_partial_sum(queries @ entry.keys + entry.bias, entry.values, entry.mask)
            for entry in keys
        ]
        membership = self.membership[subsets]
        if prompts is not None:
            prompt_keys, prompt_values = self._project_keys(prompts[:, subsets])
            partial_sums.append(compute_partial_sum(queries[:, None] @ prompt_keys, prompt_values))
            membership = torch.cat([membership, torch.ones_like(membership[:, :1])], 1)
        return merge_heads(merge_partial_sums(partial_sums, membership))

    def _sample(self, embedding: Tensor) -> tuple[Tensor, Tensor]:
        """Return ProbCoMM's sample and KL divergence in training, and else `embedding` and 0."""
        if not (self.log_variance and self.training):
            return embedding, torch.zeros_like(embedding[..., 0])
        log_variance = self.log_variance(embedding)
        kl_divergence = (embedding.square() + log_variance.exp() - log_variance - 1).mean(-1) / 2
        return embedding + (log_variance / 2).exp() * torch.randn_like(embedding), kl_divergence

    def _apply_dropout(self, states: Tensor) -> Tensor:
        return (
            dropout(states, self.dropout_probability, self.training)
            if self.training and self.dropout_probability
            else states
        )
