"""Fits the fusion network's parts in order, on rows that are already encoded."""

import torch

from sigmafuse.bundle.method import Method
from sigmafuse.nn.fusion import Fusion
from sigmafuse.training.config import Hyperparameters
from sigmafuse.training.fit_attention import fit_attention
from sigmafuse.training.fit_kernel_ridge import fit_kernel_ridge
from sigmafuse.training.fit_landmarks import compute_landmark_count, fit_landmarks
from sigmafuse.training.fit_lexical import compute_bucket_count, fit_lexical
from sigmafuse.training.fit_mixture import (
    HeldOutRegressions,
    HeldOutScores,
    compute_held_out_scores,
    fit_mixture,
)
from sigmafuse.training.fit_novelty import fit_novelty
from sigmafuse.training.fit_relevance import fit_relevance
from sigmafuse.training.training_data import TrainingData


def create_fusion(data: TrainingData, method: Method, hyperparameters: Hyperparameters) -> Fusion:
    """Return a network with only its sigma heads and landmarks fitted."""
    label_count = data.source.targets.shape[1]
    sizes = {
        "landmarks": compute_landmark_count(data, hyperparameters.landmarks),
        "labels": label_count,
        "buckets": compute_bucket_count(label_count, hyperparameters.lexical),
    }
    fusion = Fusion(data.token_layout | sizes | {"method": method.model_dump()})
    fusion.token_heads.update({name: store.head for name, store in data.source.stores.items()})
    fit_landmarks(fusion.ridge, data, hyperparameters.landmarks)
    return fusion.eval().requires_grad_(False)


def train_attention(
    fusion: Fusion, data: TrainingData, hyperparameters: Hyperparameters, device: torch.device
) -> None:
    attention = fusion.attention
    for name in data.source.stores:
        fitted = fusion.ridge.get_landmarks(name).standardizer.state_dict()
        attention.get_embedding(name).standardizer.load_state_dict(fitted)
        fit_relevance(attention.get_embedding(name), name, data, hyperparameters.relevance)
    attention.head.bias.copy_(data.source.compute_prior_logits())
    fit_attention(
        attention.to(device),
        data,
        lambda batch, max_tokens: data.source.load_tokens(batch, device, max_tokens),
        hyperparameters.attention,
    )
    attention.cpu()


def fit_regressions(
    fusion: Fusion, data: TrainingData, hyperparameters: Hyperparameters
) -> HeldOutRegressions:
    return HeldOutRegressions(
        fit_kernel_ridge(fusion.ridge, data, hyperparameters.kernel_ridge),
        fit_lexical(fusion.lexical, data, hyperparameters.lexical) if fusion.lexical else None,
    )


def complete_fusion(
    fusion: Fusion, data: TrainingData, hyperparameters: Hyperparameters
) -> HeldOutScores:
    """Fit the parts that follow the attention, and return the components' validation scores."""
    regressions = fit_regressions(fusion, data, hyperparameters)
    fit_novelty(fusion, data, hyperparameters.novelty)
    held_out = compute_held_out_scores(fusion, regressions, data, hyperparameters.mixture)
    fit_mixture(fusion, held_out, data.source, hyperparameters.mixture)
    return held_out
