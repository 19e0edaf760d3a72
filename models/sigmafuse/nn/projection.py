"""A linear projection whose buffers are fitted by PCA instead of gradient descent."""

import torch
from torch import Tensor, nn


class PcaProjection(nn.Module):
    def __init__(self, width: int, component_count: int) -> None:
        super().__init__()
        self.center = nn.Buffer(torch.zeros(width))
        self.basis = nn.Buffer(torch.zeros(width, component_count))

    def forward(self, vectors: Tensor) -> Tensor:
        return (vectors - self.center) @ self.basis
