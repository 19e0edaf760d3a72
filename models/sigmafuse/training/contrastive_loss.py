"""The loss of the CoMM and ProbCoMM baselines, which aligns subset and full-set embeddings."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from sigmafuse.nn.token_attention import AttentionOutput
from sigmafuse.training.config import ContrastiveConfig
from sigmafuse.training.example_source import Examples


def compute_contrastive_loss(
    output: AttentionOutput, batch: Examples, membership: Tensor, config: ContrastiveConfig
) -> Tensor:
    """Return InfoNCE plus the KL term. An example's full set is the largest subset that it has."""
    subset_mask = batch.compute_subset_mask(membership)
    embeddings = normalize(output.embedding, dim=-1)
    full_subsets = batch.get_full_subsets(membership)
    is_proper_subset = subset_mask & (
        torch.arange(len(membership)).to(full_subsets) != full_subsets[:, None]
    )
    example_indices, subset_indices = is_proper_subset.nonzero().T
    queries = embeddings[example_indices, subset_indices]
    scores = queries @ embeddings[torch.arange(len(full_subsets)), full_subsets].T
    scores = scores / config.temperature
    info_nce = cross_entropy(scores, example_indices, reduction="sum") / max(len(queries), 1)
    kl_divergence = output.kl_divergence[subset_mask].mean()
    return config.info_nce_weight * info_nce + config.kl_weight * kl_divergence
