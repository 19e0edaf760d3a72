"""Learned keys and values that are appended in a per-subset layer (SCP, and its baseline MAP).

Shapes: B batch, S subsets, P prompts, W width.
"""

import torch
from torch import Tensor, nn

from sigmafuse.bundle.method import Prompts

PROMPT_COUNT = 16
_GENERATED_PROMPT_COUNT = 12  # out of PROMPT_COUNT, in each SCP layer after the first
_BANK_SIZE = 32
_QUERY_WIDTH = 16


class PromptGenerator(nn.Module):
    """Projects a subset's state to queries, each of which retrieves a prompt from a bank."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query_projection = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, _GENERATED_PROMPT_COUNT * _QUERY_WIDTH)
        )
        self.keys = nn.Parameter(torch.randn(_BANK_SIZE, _QUERY_WIDTH))
        self.values = nn.Parameter(torch.randn(_BANK_SIZE, width))

    def forward(self, state: Tensor) -> Tensor:
        query_shape = (_GENERATED_PROMPT_COUNT, _QUERY_WIDTH)
        queries = torch.unflatten(self.query_projection(state), -1, query_shape)
        return torch.softmax(queries @ self.keys.T * _QUERY_WIDTH**-0.5, -1) @ self.values


class LayerPrompts(nn.Module):
    def __init__(self, kind: Prompts, is_first_layer: bool, subset_count: int, width: int) -> None:
        super().__init__()
        self.generator = PromptGenerator(width) if kind == "scp" and not is_first_layer else None
        static_count = PROMPT_COUNT - _GENERATED_PROMPT_COUNT if self.generator else PROMPT_COUNT
        # Only MAP is conditioned on the missing pattern: it has one prompt set for each subset.
        set_count = subset_count if kind == "map" else 1
        self.static = nn.Parameter(0.5 * torch.randn(set_count, static_count, width))

    def forward(self, state: Tensor) -> Tensor:
        """Map each subset's `state` [B, S, W] to its prompts [B, S, P, W]."""
        static = self.static.expand(state.shape[0], state.shape[1], -1, -1)
        return torch.cat([static, self.generator(state)], 2) if self.generator else static
