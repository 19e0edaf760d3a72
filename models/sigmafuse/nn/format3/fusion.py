"""The network of format 3: gated kernel ridge scores, plus interaction and attention residuals.

Shapes: B batch, S subsets, M modalities, C labels, G PCA width.
"""

import torch
from torch import nn

from sigmafuse.bundle.graph_files import GraphConfig
from sigmafuse.bundle.method import Method
from sigmafuse.nn.base import Tensors
from sigmafuse.nn.format3.interactions import Interactions
from sigmafuse.nn.format3.kernel_ridge import KernelRidgeHead
from sigmafuse.nn.format3.residual import AttentionResidual
from sigmafuse.nn.mixture import GatedMixture
from sigmafuse.nn.subset_network import SubsetNetwork

_DISABLED_BRANCHES_KEY = "idle"  # stored in the config
_DROP_RANGE = (0.5, 0.9)


class Format3Fusion(SubsetNetwork):
    kind = "fusion"

    def __init__(self, config: GraphConfig) -> None:
        super().__init__(config)
        subset_count, modality_count = self.membership.shape
        label_count = config["labels"]
        self.method = Method(**config["method"])
        self.ridge_heads = nn.ModuleDict(
            {
                name: KernelRidgeHead(
                    sum(sizes), config["landmarks"][name], subset_count, label_count
                )
                for name, sizes in self.section_sizes.items()
            }
        )
        self.mixture = GatedMixture(
            subset_count, modality_count, label_count, self.method.is_sigma_gated
        )
        self.interactions = Interactions(subset_count, modality_count, label_count)
        self.residual = AttentionResidual(modality_count, label_count, self.method)

    def forward(self, inputs: Tensors) -> Tensors:
        tokens = self.compute_tokens(inputs)
        modalities = list(tokens.values())
        outputs = [head(tokens[name].pooled) for name, head in self.ridge_heads.items()]
        ridge_scores, novelty, pca_features = (
            torch.stack(field, 1) for field in zip(*outputs, strict=True)
        )
        scores = (ridge_scores * self.membership.T[:, :, None]).sum(1) * float(self.method.anchors)
        log_sigma = torch.stack([modality.modality_log_sigma for modality in modalities], 1)
        logits = self.mixture(scores, log_sigma, self.membership)
        gates = self.mixture.compute_gates(log_sigma)
        disabled_branches = self.config.get(_DISABLED_BRANCHES_KEY, [])
        if "interactions" not in disabled_branches:
            logits = logits + self.interactions(pca_features, gates, self.membership)
        if "residual" not in disabled_branches:
            sigma_feature = log_sigma[:, :, None] * float(not self.method.is_contrastive)
            # The first M subsets are the single modalities, in order.
            pooled = torch.cat([pca_features, scores[:, : len(modalities)], sigma_feature], 2)
            logits = logits + self.residual(modalities, pooled, gates, self.membership)
        sigma_outputs = self.compute_sigma_outputs(
            tokens, _DROP_RANGE if self.method.is_sigma_gated else None
        )
        return {"logits": logits, "novelty": novelty, **sigma_outputs}
