"""Fits the mixture on validation rows, which no component learned from.

Shapes: N examples, K components, S subsets, M modalities, C labels.
"""

import copy
from typing import NamedTuple

import torch
from torch import Tensor

from sigmafuse.core.progress import track_progress
from sigmafuse.core.results import Task
from sigmafuse.nn.fusion import Fusion
from sigmafuse.nn.kernel_ridge import KernelRidge
from sigmafuse.nn.lexical import LexicalModel
from sigmafuse.training.config import MixtureConfig
from sigmafuse.training.example_source import Examples, ExampleSource
from sigmafuse.training.fit_attention import run_attention
from sigmafuse.training.optimizers import minimize_objective
from sigmafuse.training.token_store import ABSENT_ENTRY
from sigmafuse.training.training_data import TrainingData

_SOFTMAX_SCALE = 6  # a ridge score near 1 should have a probability near 1
_LEXICAL_SCALE = 0.5  # n-grams alone are the weakest component
_MIN_COMPLETE_FRACTION = 0.1


class HeldOutRegressions(NamedTuple):
    """Copies of these components that no validation row fitted."""

    ridge: KernelRidge
    lexical: LexicalModel | None


class HeldOutScores(NamedTuple):
    examples: Examples
    scores: Tensor  # [N, K, S, C]
    log_sigma: Tensor  # [N, M]
    token_sigmas: dict[str, Tensor]  # by modality: those of the clean examples' tokens, flattened


@torch.no_grad()
def compute_held_out_scores(
    fusion: Fusion, regressions: HeldOutRegressions, data: TrainingData, config: MixtureConfig
) -> HeldOutScores:
    examples = data.source.sample_examples(data.validation_indices, config.max_examples)
    scores, log_sigmas = [], []
    token_sigmas: dict[str, list[Tensor]] = {name: [] for name in data.source.stores}
    for batch in track_progress(list(examples.iterate_batches()), "Validating", "batch"):
        batches = data.source.load_tokens(batch, torch.device("cpu"))
        tokens = {name: entry.tokens for name, entry in batches.items()}
        output = run_attention(fusion.attention, batches)
        pooled = {name: entry.pooled for name, entry in tokens.items()}
        batch_scores = [output.logits, regressions.ridge(pooled)]
        if regressions.lexical:
            text_entries = batch.entries[:, list(tokens).index("text")]
            token_ids, mask = data.source.stores["text"].read_token_ids(text_entries)
            batch_scores.append(fusion.expand_text_scores(regressions.lexical(token_ids, mask)))
        scores.append(torch.stack(batch_scores, 1))
        log_sigmas.append(torch.stack([entry.modality_log_sigma for entry in tokens.values()], 1))
        for name, entry in tokens.items():
            token_sigmas[name].append(
                output.token_log_sigmas[name][entry.mask & ~batch.is_corrupted[:, None]].exp()
            )
    flattened = {name: torch.cat(sigmas) for name, sigmas in token_sigmas.items()}
    return HeldOutScores(examples, torch.cat(scores), torch.cat(log_sigmas), flattened)


def fit_mixture(
    fusion: Fusion, held_out: HeldOutScores, source: ExampleSource, config: MixtureConfig
) -> None:
    """Fit `fusion.components` in place, by maximum a posteriori estimation."""
    mixture, examples = fusion.components.requires_grad_(), held_out.examples
    _initialize_mixture(fusion, source)
    initial_state, row_count = copy.deepcopy(mixture.state_dict()), len(examples.rows.unique())
    prior_stds = {
        "log_weights": config.component_prior_std,
        "part_weights": config.part_prior_std,
        **dict.fromkeys(
            ("gating.log_label_scale", "gating.subset_bias", "gating.bias"), config.label_prior_std
        ),
    }

    def compute_objective() -> Tensor:
        logits = mixture(held_out.scores, held_out.log_sigma)
        loss = source.compute_losses(logits, examples, fusion.membership) @ examples.weights
        for name, value in mixture.named_parameters():
            deviation = (value - initial_state[name]) / prior_stds.get(name, config.prior_std)
            loss = loss + deviation.square().sum() / (2 * row_count)
        return loss

    minimize_objective(compute_objective, mixture.parameters())
    mixture.requires_grad_(False)
    _fit_drop_range(fusion, held_out, source.task, config)


def _fit_drop_range(
    fusion: Fusion, held_out: HeldOutScores, task: Task, config: MixtureConfig
) -> None:
    is_multi_label, examples = task == "multi-label", held_out.examples
    start, end = config.multi_label_drop_range if is_multi_label else config.single_label_drop_range
    is_clean = (examples.entries != ABSENT_ENTRY) & ~examples.is_corrupted[:, None]
    sigma = torch.where(is_clean, held_out.log_sigma.exp(), torch.nan)
    clean_limit = sigma.nanquantile(config.clean_sigma_quantile, 0).nan_to_num()
    fusion.drop_start.copy_(clean_limit.clamp_min(start))
    fusion.drop_end.copy_(fusion.drop_start + end - start)


@torch.no_grad()
def _initialize_mixture(fusion: Fusion, source: ExampleSource) -> None:
    """Start near the mean of the components' logits, which is also the center of the prior."""
    mixture, prior = fusion.components, source.compute_label_prior()
    target_std = (prior * (1 - prior)).sqrt()
    # At this scale, a linear score for standardized targets best approximates a logit.
    ridge_scale = 1 / target_std if source.task == "multi-label" else _SOFTMAX_SCALE * target_std
    mixture.label_scales[1:] = ridge_scale * float(fusion.method.anchors)
    mixture.label_scales[2:] *= _LEXICAL_SCALE
    mixture.label_offsets[0] = source.compute_prior_logits()
    mixture.gating.bias.copy_(source.compute_prior_logits())
    # A subset that few rows have starts near the mean of its own subsets' scores.
    examples = source.sample_examples(range(len(source.targets)))
    row_counts = examples.compute_subset_mask(fusion.membership).sum(0)[:, None]
    member_counts = row_counts[: fusion.membership.shape[1], 0] * fusion.membership
    fractions = (row_counts / member_counts.amax(1, keepdim=True)).clamp_min(_MIN_COMPLETE_FRACTION)
    mixture.log_weights.copy_((fractions / 2).log())
    mixture.part_weights.copy_((1 - fractions) / mixture.is_part.sum(1, keepdim=True).clamp_min(1))
