"""The attention residual: one attention layer that all subsets share, then layers per subset.

Shapes: B batch, S subsets, M modalities, C labels, Q summary tokens, P prompts, H heads, W width,
G PCA width.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sigmafuse.bundle.method import Method
from sigmafuse.nn.attention import (
    compute_masked_mean,
    compute_partial_sum,
    compute_probabilistic_bias,
    merge_heads,
    merge_partial_sums,
    split_heads,
)
from sigmafuse.nn.format3.kernel_ridge import PCA_WIDTH
from sigmafuse.nn.prompts import PROMPT_COUNT, LayerPrompts
from sigmafuse.nn.tokens import TOKEN_WIDTH, ProbabilisticTokens

_WIDTH = 64
_HEAD_COUNT = 4
_SCORE_SCALE = (_WIDTH // _HEAD_COUNT) ** -0.5
_SHARED_QUERY_COUNT = 2
_SUMMARIES_PER_MODALITY = 2
_SUBSET_LAYER_COUNT = 2


class ModalityAdapter(nn.Module):
    """Projects one modality's features to summary tokens, keys and values."""

    def __init__(self, label_count: int) -> None:
        super().__init__()
        self.pooled_projection = nn.Linear(PCA_WIDTH + label_count + 1, _WIDTH)
        self.token_projection = nn.Linear(TOKEN_WIDTH, _WIDTH)
        self.keys = nn.Linear(TOKEN_WIDTH, _WIDTH)
        self.values = nn.Linear(TOKEN_WIDTH, _WIDTH)
        self.modality_embedding = nn.Parameter(0.5 * torch.randn(_SUMMARIES_PER_MODALITY, _WIDTH))

    def compute_summaries(
        self, tokens: ProbabilisticTokens, pooled_features: Tensor, gate: Tensor
    ) -> Tensor:
        pooled_summary = self.pooled_projection(pooled_features)
        token_summary = self.token_projection(compute_masked_mean(tokens.means, tokens.mask))
        # Summaries bypass the probabilistic attention, so sigma must gate them here.
        summaries = torch.stack([pooled_summary, token_summary], 1)
        return summaries * gate[:, None, None] + self.modality_embedding


class SubsetLayer(nn.Module):
    """A transformer layer over the summary tokens [B, S, Q, W] of each subset."""

    def __init__(self, prompts: LayerPrompts | None) -> None:
        super().__init__()
        self.prompts = prompts
        self.qkv_projection = nn.Sequential(nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, 3 * _WIDTH))
        self.output = nn.Sequential(nn.Linear(_WIDTH, _WIDTH), nn.Dropout(0.0))
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(_WIDTH),
            nn.Linear(_WIDTH, 2 * _WIDTH),
            nn.GELU(),
            nn.Linear(2 * _WIDTH, _WIDTH),
            nn.Dropout(0.0),
        )

    def forward(self, states: Tensor, key_mask: Tensor) -> Tensor:
        """`key_mask` [S, Q] is true for the summary tokens that belong to each subset."""
        query_count, context = key_mask.shape[1], states
        if self.prompts:
            context = torch.cat([states, self.prompts(states[:, :, 0])], 2)
            key_mask = torch.cat([key_mask, key_mask[:, :1].expand(-1, PROMPT_COUNT)], 1)
        queries, keys, values = (
            split_heads(part, _HEAD_COUNT) for part in self.qkv_projection(context).chunk(3, -1)
        )
        scores = queries[..., :query_count, :] @ keys.transpose(-1, -2) * _SCORE_SCALE
        weights = torch.where(key_mask[:, None, None], scores, -torch.inf).softmax(-1)
        states = states + self.output(merge_heads(weights @ values))
        output: Tensor = states + self.feed_forward(states)
        return output


class AttentionResidual(nn.Module):
    def __init__(self, modality_count: int, label_count: int, method: Method) -> None:
        super().__init__()
        self.method = method
        self.adapters = nn.ModuleList(ModalityAdapter(label_count) for _ in range(modality_count))
        self.shared_queries = nn.Parameter(0.5 * torch.randn(_SHARED_QUERY_COUNT, _WIDTH))
        self.queries = nn.Sequential(nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, _WIDTH))
        self.log_sigma_gain = nn.Parameter(torch.zeros(_HEAD_COUNT))
        self.output = nn.Linear(_WIDTH, _WIDTH)
        self.layers = nn.ModuleList(
            SubsetLayer(
                None
                if method.prompts == "none"
                else LayerPrompts(method.prompts, depth == 0, 2**modality_count - 1, _WIDTH)
            )
            for depth in range(_SUBSET_LAYER_COUNT)
        )
        self.norm = nn.LayerNorm(_WIDTH)
        # Only training read this layer, but the stored weights include it.
        self.log_variance = nn.Linear(_WIDTH, _WIDTH) if method.uncertainty == "probcomm" else None
        self.head = nn.Linear(_WIDTH, label_count, bias=False)

    def forward(
        self,
        modalities: Sequence[ProbabilisticTokens],
        pooled_features: Tensor,
        gates: Tensor,
        membership: Tensor,
    ) -> Tensor:
        """`pooled_features` [B, M, G + C + 1] holds PCA features, ridge scores and log sigma.

        `gates` has the shape [B, M], and `membership` has the shape [S, M].
        """
        adapters = [adapter for adapter in self.adapters if isinstance(adapter, ModalityAdapter)]
        summaries = [
            adapter.compute_summaries(modalities[index], pooled_features[:, index], gates[:, index])
            for index, adapter in enumerate(adapters)
        ]
        states = torch.cat([self.shared_queries.expand(gates.shape[0], -1, -1), *summaries], 1)
        # No query, key or value depends on the subset, so all subsets share one set of scores.
        queries = split_heads(self.queries(states), _HEAD_COUNT) * _SCORE_SCALE
        partial_sums, gain = [], self.log_sigma_gain.exp() * float(self.method.is_sigma_gated)
        for adapter, tokens in zip(adapters, modalities, strict=True):
            keys = split_heads(adapter.keys(tokens.means), _HEAD_COUNT)
            values = split_heads(adapter.values(tokens.means), _HEAD_COUNT)
            bias = compute_probabilistic_bias(tokens.log_sigma, tokens.mask, gain)
            scores = queries @ keys.transpose(-1, -2) + bias
            partial_sums.append(compute_partial_sum(scores, values, tokens.mask))
        states = states[:, None] + self.output(
            merge_heads(merge_partial_sums(partial_sums, membership))
        )

        shared_mask = membership.new_ones(membership.shape[0], _SHARED_QUERY_COUNT)
        summary_mask = membership[:, :, None].expand(-1, -1, _SUMMARIES_PER_MODALITY).flatten(1)
        for layer in self.layers:
            states = layer(states, torch.cat([shared_mask, summary_mask], 1))
        logits: Tensor = self.head(self.norm(states[:, :, 0]))
        return logits
