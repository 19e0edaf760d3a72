"""Scores how unlike the training rows one modality's pooled vector is.

Two measures are needed. The angle to the nearest landmark detects a new class of the same domain.
The distance from the principal subspace detects content that no training row had, even in an input
that otherwise resembles a known class.
"""

import torch
from torch import Tensor, nn

from sigmafuse.nn.kernel_ridge import Landmarks

_SUBSPACE_RANK = 128


class NoveltyDetector(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.subspace = nn.Buffer(torch.zeros(width, _SUBSPACE_RANK))  # orthonormal columns
        # These standardize the two measures.
        self.offsets = nn.Buffer(torch.zeros(2))
        self.scales = nn.Buffer(torch.ones(2))

    def forward(self, pooled: Tensor, landmarks: Landmarks) -> Tensor:
        """Return the larger standardized measure [batch]."""
        return ((self.compute_measures(pooled, landmarks) - self.offsets) * self.scales).amax(1)

    def compute_measures(self, pooled: Tensor, landmarks: Landmarks) -> Tensor:
        """Return the cosine distance and the residual norm, [batch, 2]."""
        points = landmarks.standardizer(pooled)
        squared_norms = points.square().sum(1).clamp_min(1e-12)
        # The graph computes this product once, for the kernel too.
        projections = points @ landmarks.points.T
        projections = projections * landmarks.points.square().sum(1).clamp_min(1e-12).rsqrt()
        # The kernel's section weights would hide content that is irrelevant to the known labels.
        centered = pooled - landmarks.standardizer.center
        residuals = centered.square().sum(1) - (centered @ self.subspace).square().sum(1)
        cosines = projections.amax(1) * squared_norms.rsqrt()
        return torch.stack([1 - cosines, residuals.clamp_min(1e-6).sqrt()], 1)
