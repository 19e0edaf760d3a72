"""Fits a projection onto principal components."""

import torch
from torch import Tensor

from sigmafuse.nn.projection import PcaProjection


def fit_pca(projection: PcaProjection, vectors: Tensor, whiten: bool) -> None:
    """Fit `projection` in place. Each component's variance is 1 if `whiten`, else their mean is."""
    projection.center.copy_(vectors.mean(0))
    component_count = projection.basis.shape[1]
    variances, directions = compute_principal_axes(vectors - projection.center, component_count)
    # With few vectors some directions have almost no variance, and scaling them amplifies noise.
    min_variance = max(0.01 * float(variances.mean()), 1e-6)
    std = (variances if whiten else variances.mean()).clamp_min(min_variance).sqrt()
    projection.basis[:, : len(variances)] = directions / std


def compute_principal_axes(centered: Tensor, max_count: int) -> tuple[Tensor, Tensor]:
    """Return the largest variances [count], and their directions [width, count]."""
    centered = centered.double()
    # The smaller of the two Gram matrices is decomposed, since a video's pooled vector is long.
    is_wide = centered.shape[1] > len(centered)
    gram = centered @ centered.T if is_wide else centered.T @ centered
    variances, directions = torch.linalg.eigh(gram / len(centered))
    variances, directions = variances[-max_count:], directions[:, -max_count:]
    if is_wide:
        directions = centered.T @ directions / (len(centered) * variances).clamp_min(1e-9).sqrt()
    return variances, directions
