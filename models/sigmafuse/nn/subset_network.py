"""The inputs and sigma outputs that the trained and the zero-shot fusion networks share."""

from collections.abc import Mapping
from typing import cast

import torch
from torch import Tensor, nn

from sigmafuse.bundle.graph_files import GraphConfig
from sigmafuse.bundle.tensor_names import DROP_PROBABILITY_OUTPUT
from sigmafuse.nn.attention import build_membership_matrix
from sigmafuse.nn.base import Network, Tensors
from sigmafuse.nn.tokens import ProbabilisticTokens, TokenHead


class SubsetNetwork(Network):
    """Maps the features of all modalities to logits and a sigma for every subset.

    It also outputs each modality's `novelty`, which is higher for out-of-distribution inputs.
    """

    def __init__(self, config: GraphConfig) -> None:
        super().__init__(config)
        self.section_sizes: dict[str, list[int]] = config["sections"]
        self.encoder_widths = {name: sizes[0] for name, sizes in self.section_sizes.items()}
        self.token_heads = nn.ModuleDict(
            {
                name: TokenHead(width, config["grids"][name])
                for name, width in self.encoder_widths.items()
            }
        )
        self.membership = nn.Buffer(build_membership_matrix(list(self.encoder_widths)))

    def get_token_head(self, name: str) -> TokenHead:
        return cast(TokenHead, self.token_heads[name])

    def compute_tokens(self, inputs: Tensors) -> dict[str, ProbabilisticTokens]:
        return {
            name: head(inputs[f"{name}_tokens"], inputs[f"{name}_pooled"], inputs[f"{name}_mask"])
            for name, head in self.token_heads.items()
        }

    def compute_sigma_outputs(
        self,
        tokens: Mapping[str, ProbabilisticTokens],
        drop_range: tuple[Tensor | float, Tensor | float] | None,
    ) -> Tensors:
        """Return each subset's sigma, each token's sigma and each modality's drop probability.

        A subset's sigma is that of the product of its modalities' Gaussians. As a modality's drop
        probability goes from 0 to 1, a subset's prediction becomes that of its other members.
        It rises linearly between the two sigmas of `drop_range`, and is always 0 without them.
        """
        log_sigma = torch.stack([modality.modality_log_sigma for modality in tokens.values()], 1)
        precision = torch.exp(-2 * log_sigma) @ self.membership.float().T
        token_sigmas = {
            f"{name}_sigma": modality.log_sigma.exp() for name, modality in tokens.items()
        }
        drop_probability = torch.zeros_like(log_sigma)
        if drop_range:
            start, end = drop_range
            drop_probability = ((log_sigma.exp() - start) / (end - start)).clamp(0, 1)
        return {
            "sigma": precision.rsqrt(),
            DROP_PROBABILITY_OUTPUT: drop_probability,
            **token_sigmas,
        }

    def create_example_inputs(self) -> Tensors:
        inputs = {}
        for length, (name, width) in enumerate(self.encoder_widths.items(), start=5):
            inputs[f"{name}_tokens"] = torch.zeros(3, length, width)
            inputs[f"{name}_pooled"] = torch.zeros(3, sum(self.section_sizes[name]))
            inputs[f"{name}_mask"] = torch.ones(3, length, dtype=torch.bool)
        return inputs

    def get_dynamic_axes(self) -> dict[str, dict[int, str]]:
        axes = {}
        for name in self.encoder_widths:
            axes[f"{name}_tokens"] = {0: "batch", 1: f"{name}_length"}
            axes[f"{name}_pooled"] = {0: "batch"}
            axes[f"{name}_mask"] = {0: "batch", 1: f"{name}_length"}
        return axes
