"""Computes one modality's term of each subset's label scores, by kernel ridge regression.

Shapes: B batch, S subsets, C labels, L landmarks.
"""

import torch
from torch import Tensor, nn

from sigmafuse.nn.kernel_ridge import compute_squared_distances
from sigmafuse.nn.projection import PcaProjection

PCA_WIDTH = 64
_RBF_GAMMA = 0.7


class KernelRidgeHead(nn.Module):
    def __init__(
        self, width: int, landmark_count: int, subset_count: int, label_count: int
    ) -> None:
        super().__init__()
        self.center = nn.Buffer(torch.zeros(width))
        self.scale = nn.Buffer(torch.ones(width))
        # The interactions and the residual read the pooled vector through this projection.
        self.pca = PcaProjection(width, PCA_WIDTH)
        self.landmarks = nn.Buffer(torch.zeros(landmark_count, width))
        # The weights are zero for subsets without this modality. The last row is the intercept.
        self.weights = nn.Buffer(torch.zeros(landmark_count + 1, subset_count, label_count))

    def forward(self, pooled: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the scores [B, S, C], the novelty [B] and the principal components."""
        points = (pooled - self.center) * self.scale
        kernel = torch.exp(-_RBF_GAMMA * compute_squared_distances(points, self.landmarks))
        scores = torch.tensordot(kernel, self.weights[:-1], 1) + self.weights[-1]
        return scores, 1 - kernel.amax(1), self.pca(pooled)
