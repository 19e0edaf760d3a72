"""Scores the labels of each subset by kernel ridge regression on the pooled vectors.

A subset's kernel is the product of its modalities' Gaussian kernels, so it models interactions.
Shapes: B batch, S subsets, M modalities, C labels, L landmarks.
"""

from collections.abc import Mapping
from typing import cast

import torch
from torch import Tensor, nn

RBF_GAMMA = 0.7  # for embeddings that are scaled to a total variance of 1


class Standardizer(nn.Module):
    """Centers a pooled vector, and weights its sections so that its total variance is about 1."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.center = nn.Buffer(torch.zeros(width))
        self.scale = nn.Buffer(torch.ones(width))

    def forward(self, pooled: Tensor) -> Tensor:
        return (pooled - self.center) * self.scale


class Landmarks(nn.Module):
    """One modality's part of each landmark."""

    def __init__(self, width: int, landmark_count: int) -> None:
        super().__init__()
        self.standardizer = Standardizer(width)
        self.points = nn.Buffer(torch.zeros(landmark_count, width))

    def forward(self, pooled: Tensor) -> Tensor:
        return compute_squared_distances(self.standardizer(pooled), self.points)


class KernelRidge(nn.Module):
    def __init__(
        self, widths: Mapping[str, int], landmark_count: int, membership: Tensor, label_count: int
    ) -> None:
        super().__init__()
        subset_count = len(membership)
        self.landmarks = nn.ModuleDict(
            {name: Landmarks(width, landmark_count) for name, width in widths.items()}
        )
        self.gammas = nn.Buffer(RBF_GAMMA * membership / membership.sum(1, keepdim=True))  # [S, M]
        self.weights = nn.Buffer(torch.zeros(subset_count, landmark_count, label_count))
        self.intercept = nn.Buffer(torch.zeros(subset_count, label_count))

    def get_landmarks(self, name: str) -> Landmarks:
        return cast(Landmarks, self.landmarks[name])

    def forward(self, pooled: Mapping[str, Tensor]) -> Tensor:
        """Return the scores [B, S, C]."""
        distances = torch.stack([self.landmarks[name](pooled[name]) for name in self.landmarks], 1)
        kernel = torch.exp(-self.gammas @ distances)
        return (kernel.transpose(0, 1) @ self.weights).transpose(0, 1) + self.intercept


def compute_squared_distances(points: Tensor, landmarks: Tensor) -> Tensor:
    """Return the distances [B, L]."""
    squared_norms = points.square().sum(1, keepdim=True) + landmarks.square().sum(1)
    return squared_norms - 2 * (points @ landmarks.T)
