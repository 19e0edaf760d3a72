"""Models multiplicative interactions between modalities, with one low-rank product per subset.

Shapes: B batch, S subsets, M modalities, G PCA width, R rank, C labels.
"""

import torch
from torch import Tensor, nn

from sigmafuse.nn.format3.kernel_ridge import PCA_WIDTH

_RANK = 48


class Interactions(nn.Module):
    def __init__(self, subset_count: int, modality_count: int, label_count: int) -> None:
        super().__init__()
        self.factors = nn.Parameter(
            0.03 * torch.randn(subset_count, modality_count, PCA_WIDTH, _RANK)
        )
        self.offsets = nn.Parameter(torch.zeros(subset_count, modality_count, _RANK))
        self.output_weights = nn.Parameter(torch.zeros(subset_count, _RANK, label_count))

    def forward(self, pca_features: Tensor, gates: Tensor, membership: Tensor) -> Tensor:
        """Map `pca_features` [B, M, G] to logits [B, S, C].

        The logits of a subset are the sum of the terms of all the subsets that it contains.
        """
        projected = torch.einsum("bmg,smgr->bsmr", pca_features, self.factors)
        factors = torch.tanh(projected + self.offsets)
        gated_factors = torch.where(membership[:, :, None], factors * gates[:, None, :, None], 1.0)
        terms = torch.einsum("bsr,src->bsc", gated_factors.prod(2), self.output_weights)
        members = membership.float()
        # Single modalities have no term, because the kernel ridge heads model them.
        is_contained = (members @ members.T == members.sum(1)) & (members.sum(1) > 1)
        return is_contained.float() @ terms
