"""Combines the label scores of every component and subset, weighted by each modality's gate.

Shapes: B batch, K components, S subsets, M modalities, C labels.
"""

import torch
from torch import Tensor, nn


class GatedMixture(nn.Module):
    """A subset's logits are the expected scores when each member is kept with its gate's value."""

    def __init__(
        self, subset_count: int, modality_count: int, label_count: int, is_sigma_gated: bool
    ) -> None:
        super().__init__()
        self.is_sigma_gated = is_sigma_gated
        self.log_subset_scale = nn.Parameter(torch.zeros(subset_count, 1))
        self.log_label_scale = nn.Parameter(torch.zeros(label_count))
        self.bias = nn.Parameter(torch.zeros(label_count))
        self.subset_bias = nn.Parameter(torch.zeros(subset_count, label_count))
        self.gate_offset = nn.Parameter(torch.zeros(modality_count))
        self.log_gate_gain = nn.Parameter(torch.zeros(modality_count))

    def compute_gates(self, log_sigma: Tensor) -> Tensor:
        """Map each modality's `log_sigma` [B, M] to the probability that the modality is kept."""
        gain = self.log_gate_gain.exp() * float(self.is_sigma_gated)
        return torch.sigmoid(self.gate_offset - 2 * gain * log_sigma)

    def forward(self, scores: Tensor, log_sigma: Tensor, membership: Tensor) -> Tensor:
        """Map `scores` [B, S, C] to logits [B, S, C]."""
        gates = self.compute_gates(log_sigma)[:, None, None]
        in_subset, in_component = membership[:, None].float(), membership[None].float()
        # The axes are [B, subset, component, M]. A modality outside the subset is never kept.
        keep_probability = gates * in_subset
        component_weights = (
            in_component * keep_probability + (1 - in_component) * (1 - keep_probability)
        ).prod(-1)
        scale = (self.log_subset_scale + self.log_label_scale).exp()
        return component_weights @ (scores * scale + self.subset_bias) + self.bias


class ComponentMixture(nn.Module):
    """Sums the components' scores with a weight for each subset, and gates the result."""

    def __init__(
        self, component_count: int, membership: Tensor, label_count: int, is_sigma_gated: bool
    ) -> None:
        super().__init__()
        subset_count, modality_count = membership.shape
        self.membership = nn.Buffer(membership, persistent=False)
        self.log_weights = nn.Parameter(torch.zeros(component_count, subset_count, 1))
        # These convert each component's scores to about the scale of logits.
        self.label_scales = nn.Buffer(torch.ones(component_count, 1, label_count))
        self.label_offsets = nn.Buffer(torch.zeros(component_count, 1, label_count))
        # A subset also adds the scores of its own subsets, so that it can follow the best of them.
        sizes = membership.sum(1)
        is_part = (membership.float() @ membership.float().T == sizes) & (sizes[:, None] > sizes)
        self.is_part = nn.Buffer(is_part, persistent=False)
        self.part_weights = nn.Parameter(torch.zeros(subset_count, subset_count))
        self.gating = GatedMixture(subset_count, modality_count, label_count, is_sigma_gated)

    def forward(self, scores: Tensor, log_sigma: Tensor) -> Tensor:
        """Map `scores` [B, K, S, C] and `log_sigma` [B, M] to logits [B, S, C]."""
        combined = self.weight_scores(scores).sum(1)
        combined = combined + (self.part_weights * self.is_part) @ combined
        logits: Tensor = self.gating(combined, log_sigma, self.membership)
        return logits

    def weight_scores(self, scores: Tensor) -> Tensor:
        return (scores - self.label_offsets) * self.label_scales * self.log_weights.exp()
