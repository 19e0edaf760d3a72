"""Fits a modality's token head to clean and corrupted views, without labels.

A token's error measures its disagreement with the clean view of its sample. It has two terms:

- The token predicts that view's pooled embedding by a soft lookup among the clean tokens of a few
  dozen samples. A distinctive token retrieves its own sample, and a blank one matches them all.
- The token is compared with the most similar token of that view. This distance keeps rising with
  the severity after the lookup has failed.

A token's sigma is fitted to that error under a Gaussian likelihood. The modality's sigma is fitted
in the same way, to the distance between the view's pooled embedding and the clean one.

Neither fit receives the kind, severity or location of the corruption.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from sigmafuse.bundle.metadata import SigmaScale
from sigmafuse.nn.projection import PcaProjection
from sigmafuse.nn.tokens import TOKEN_WIDTH, TokenHead
from sigmafuse.training.augmentation import SampleViews
from sigmafuse.training.config import TokenHeadConfig
from sigmafuse.training.fit_pca import fit_pca
from sigmafuse.training.optimizers import apply_gradient_step

# These bound the heatmaps' color scale, and do not affect the fit.
_MAX_BLUE_SIGMA = 0.45
_RED_SIGMA = 0.8  # high enough that the intact half of a half-corrupted input stays blue


def fit_token_head(
    head: TokenHead, samples: Sequence[SampleViews], config: TokenHeadConfig
) -> SigmaScale:
    """Fit `head` in place, and return the heatmap color scale for its sigmas."""
    views = [view for sample in samples for view in sample]
    tokens_per_view = config.whitening_tokens_per_view
    sampled_tokens = [
        torch.tensor(view.tokens)[torch.randperm(len(view.tokens))[:tokens_per_view]]
        for view in views
    ]
    fit_pca(head.whitening, torch.cat(sampled_tokens).float(), whiten=True)
    clean_embeddings = torch.tensor(np.stack([sample.clean.embedding for sample in samples]))
    target_pca = PcaProjection(clean_embeddings.shape[1], config.lookup_target_width)
    fit_pca(target_pca, clean_embeddings, whiten=False)

    means = [head.whitening(torch.tensor(view.tokens).float()) for view in views]
    embeddings = torch.tensor(np.stack([view.embedding for view in views]))
    views_per_sample = len(views) // len(samples)
    clean_indices = torch.arange(len(views)) // views_per_sample * views_per_sample
    directions = normalize(embeddings - target_pca.center)
    modality_errors = (directions - directions[clean_indices]).square().sum(1) / 2
    targets = normalize(target_pca(embeddings))
    token_errors = _compute_token_errors(means, targets, clean_indices, config)
    _maximize_likelihood(head, means, token_errors, modality_errors, config)

    clean_sigmas = [head.forward_sample(sample.clean).log_sigma[0].exp() for sample in samples]
    return compute_sigma_scale(torch.cat(clean_sigmas))


def compute_sigma_scale(token_sigmas: Tensor) -> SigmaScale:
    blue_sigma = round(float(np.quantile(token_sigmas, 0.05)), 2) if len(token_sigmas) else 1
    return SigmaScale(low=min(blue_sigma, _MAX_BLUE_SIGMA), high=_RED_SIGMA)


def _compute_token_errors(
    means: Sequence[Tensor], targets: Tensor, clean_indices: Tensor, config: TokenHeadConfig
) -> list[Tensor]:
    """Return each view's squared token errors. `clean_indices` maps a view to its clean view."""
    # Allocating small results between the large temporaries would fragment the heap by gigabytes.
    errors = [torch.empty(len(view_means)) for view_means in means]
    clean_views = clean_indices.unique()
    group_count = max(1, round(len(clean_views) / config.lookup_sample_count))
    for group in clean_views.tensor_split(group_count):
        keys = normalize(torch.cat([means[index] for index in group]))
        values = torch.cat([targets[index].expand(len(means[index]), -1) for index in group])
        for index in torch.isin(clean_indices, group).nonzero()[:, 0]:
            queries, clean_index = normalize(means[index]), int(clean_indices[index])
            weights = (queries @ keys.T / config.lookup_temperature).softmax(1)
            # A wrong match is penalized no more than no match, whose error is 1.
            lookup_error = (weights @ values - targets[clean_index]).square().sum(1).clamp_max(1)
            cosine_distance = 1 - (queries @ normalize(means[clean_index]).T).amax(1)
            errors[index].copy_(config.lookup_weight * lookup_error + cosine_distance)
    return errors


def _maximize_likelihood(
    head: TokenHead,
    means: Sequence[Tensor],
    token_errors: Sequence[Tensor],
    modality_errors: Tensor,
    config: TokenHeadConfig,
) -> None:
    lengths = torch.tensor([len(view_means) for view_means in means])
    offsets = lengths.cumsum(0) - lengths
    flat_errors = torch.cat(list(token_errors))
    tokens = torch.empty(len(flat_errors), head.hidden.in_features, dtype=torch.half)
    for view_means, destination in zip(means, tokens.split(lengths.tolist()), strict=True):
        view_mask = torch.ones(1, len(view_means), dtype=torch.bool)
        destination.copy_(head.append_context(view_means[None], view_mask)[0])

    mask = torch.ones(config.views_per_step, config.tokens_per_view, dtype=torch.bool)
    optimizer = torch.optim.AdamW(head.parameters(), weight_decay=config.weight_decay)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, config.learning_rate, total_steps=config.step_count
    )
    for _ in range(config.step_count):
        view_indices = torch.randint(len(means), (config.views_per_step,))
        positions = (torch.rand(mask.shape) * lengths[view_indices, None]).long()
        token_indices = offsets[view_indices, None] + positions
        batch = tokens[token_indices].float()
        batch[..., :TOKEN_WIDTH] += config.input_noise_std * torch.randn(*mask.shape, TOKEN_WIDTH)
        token_log_sigma, modality_log_sigma = head.compute_log_sigmas(batch, mask)
        token_loss = _compute_gaussian_nll(
            token_log_sigma, flat_errors[token_indices] + config.error_floor
        )
        modality_loss = _compute_gaussian_nll(
            modality_log_sigma, modality_errors[view_indices] + config.error_floor
        )
        apply_gradient_step(optimizer, token_loss + modality_loss)
        scheduler.step()
    head.requires_grad_(False)


def _compute_gaussian_nll(log_sigma: Tensor, squared_error: Tensor) -> Tensor:
    return (log_sigma + squared_error * torch.exp(-2 * log_sigma) / 2).mean()
