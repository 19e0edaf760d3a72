"""The trained network: a gated mixture of the attention, kernel ridge and lexical scores.

Shapes: B batch, K components, S subsets, M modalities, C labels.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from sigmafuse.bundle.graph_files import FUSION_KIND, GraphConfig
from sigmafuse.bundle.method import Method
from sigmafuse.nn.base import Tensors
from sigmafuse.nn.kernel_ridge import KernelRidge
from sigmafuse.nn.lexical import LexicalModel
from sigmafuse.nn.mixture import ComponentMixture
from sigmafuse.nn.novelty import NoveltyDetector
from sigmafuse.nn.subset_network import SubsetNetwork
from sigmafuse.nn.token_attention import TokenAttention
from sigmafuse.nn.tokens import ProbabilisticTokens


class Fusion(SubsetNetwork):
    kind = FUSION_KIND
    variable_sizes = ("labels", "landmarks", "buckets")

    def __init__(self, config: GraphConfig) -> None:
        super().__init__(config)
        label_count, membership = config["labels"], self.membership
        widths = {name: sum(sizes) for name, sizes in self.section_sizes.items()}
        self.method = Method(**config["method"])
        self.attention = TokenAttention(self.section_sizes, membership, label_count, self.method)
        self.ridge = KernelRidge(widths, config["landmarks"], membership, label_count)
        self.lexical = LexicalModel(config["buckets"], label_count) if "text" in widths else None
        self.component_names = ["attention", "kernel_ridge", *(["lexical"] if self.lexical else [])]
        self.components = ComponentMixture(
            len(self.component_names), membership, label_count, self.method.is_sigma_gated
        )
        self.drop_start = nn.Buffer(torch.zeros(len(widths)))
        self.drop_end = nn.Buffer(torch.ones(len(widths)))
        self.novelty = nn.ModuleDict(
            {name: NoveltyDetector(width) for name, width in widths.items()}
        )

    def forward(self, inputs: Tensors) -> Tensors:
        states = {name: inputs[f"{name}_states"] for name in self.encoder_widths}
        return self.compute_outputs(self.compute_tokens(inputs), states, inputs.get("text_ids"))

    def compute_outputs(
        self,
        tokens: Mapping[str, ProbabilisticTokens],
        states: Mapping[str, Tensor],
        token_ids: Tensor | None = None,
    ) -> Tensors:
        """A subset's outputs depend only on its members."""
        attention = self.attention(tokens, states)
        pooled = {name: modality.pooled for name, modality in tokens.items()}
        log_sigma = torch.stack([modality.modality_log_sigma for modality in tokens.values()], 1)
        scores = [attention.logits, self.ridge(pooled)]
        if self.lexical:
            scores.append(self.expand_text_scores(self.lexical(token_ids, tokens["text"].mask)))
        tokens = {
            name: modality._replace(log_sigma=attention.token_log_sigmas[name])
            for name, modality in tokens.items()
        }
        novelty = [
            self.novelty[name](pooled[name], self.ridge.get_landmarks(name)) for name in pooled
        ]
        drop_range = (self.drop_start, self.drop_end) if self.method.is_sigma_gated else None
        return {
            "logits": self.components(torch.stack(scores, 1), log_sigma),
            "novelty": torch.stack(novelty, 1),
            **self.compute_sigma_outputs(tokens, drop_range),
        }

    def expand_text_scores(self, scores: Tensor) -> Tensor:
        """Give `scores` [B, C] to each subset that has text, and zeros to the others."""
        return scores[:, None] * self.membership[:, list(self.encoder_widths).index("text"), None]

    def create_example_inputs(self) -> Tensors:
        inputs = super().create_example_inputs()
        if self.lexical:
            inputs["text_ids"] = inputs["text_mask"].long()
        return inputs | {
            f"{name}_states": inputs[f"{name}_tokens"].clone() for name in self.encoder_widths
        }

    def get_dynamic_axes(self) -> dict[str, dict[int, str]]:
        axes = super().get_dynamic_axes()
        if self.lexical:
            axes["text_ids"] = axes["text_mask"]
        return axes | {f"{name}_states": axes[f"{name}_tokens"] for name in self.encoder_widths}
