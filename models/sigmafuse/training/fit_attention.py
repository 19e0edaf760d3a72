"""Trains the token attention with its own loss, on all subsets at once."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from sigmafuse.core.progress import track_progress
from sigmafuse.nn.token_attention import AttentionOutput, TokenAttention
from sigmafuse.training.config import AttentionConfig
from sigmafuse.training.contrastive_loss import compute_contrastive_loss
from sigmafuse.training.example_source import Examples
from sigmafuse.training.token_store import TokenBatch
from sigmafuse.training.training_data import TrainingData

# It returns each modality's batch of `Examples`, with at most the given number of tokens.
BatchLoader = Callable[[Examples, int | None], Mapping[str, TokenBatch]]

_BATCHES_PER_LENGTH_SORT = 8


def fit_attention(
    attention: TokenAttention,
    data: TrainingData,
    load_batch: BatchLoader,
    config: AttentionConfig,
    title: str = "Training the attention",
    encoder_parameters: Iterable[dict[str, Any]] = (),
    max_seconds: float = math.inf,
) -> None:
    """`encoder_parameters` are further parameter groups, which `load_batch` uses.

    If the steps would take longer than `max_seconds`, the schedule is shortened to fit.
    """
    source, membership = data.source, attention.membership
    groups = [{"params": list(attention.parameters()), "lr": config.learning_rate}]
    optimizer = torch.optim.AdamW(
        [*groups, *encoder_parameters], weight_decay=config.weight_decay, fused=True
    )
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    peak_rates = [group["lr"] for group in optimizer.param_groups]
    step_count, start_time = count_steps(data, config), time.monotonic()
    attention.train().requires_grad_()
    attention.dropout_probability = config.dropout
    batches = islice(_generate_batches(data, config.batch_size), step_count)
    for step, batch in enumerate(track_progress(batches, title, "step", step_count)):
        progress = max((step + 0.5) / step_count, (time.monotonic() - start_time) / max_seconds)
        if progress >= 1:
            break
        factor = min(progress / config.warm_up_fraction, (1 + math.cos(math.pi * progress)) / 2)
        for group, peak_rate in zip(optimizer.param_groups, peak_rates, strict=True):
            group["lr"] = peak_rate * factor
        output = run_attention(attention, load_batch(batch, config.max_tokens_per_modality))
        loss = source.compute_losses(
            output.logits, batch, membership, config.label_smoothing
        ).mean()
        if attention.method.is_contrastive:
            loss = loss + compute_contrastive_loss(output, batch, membership, config.contrastive)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(parameters, config.max_gradient_norm)
        optimizer.step()
    attention.eval().requires_grad_(False)


def count_steps(data: TrainingData, config: AttentionConfig) -> int:
    step_count = config.epoch_count * len(data.train_indices) // config.batch_size
    return min(max(step_count, config.min_steps), config.max_steps)


def run_attention(attention: TokenAttention, batches: Mapping[str, TokenBatch]) -> AttentionOutput:
    tokens = {name: batch.tokens for name, batch in batches.items()}
    return attention.forward(tokens, {name: batch.states for name, batch in batches.items()})


@torch.no_grad()
def predict_logits(
    attention: TokenAttention, examples: Examples, load_batch: BatchLoader
) -> Tensor:
    """Return the logits [examples, subsets, labels] on the CPU."""
    outputs = (
        run_attention(attention, load_batch(batch, None)) for batch in examples.iterate_batches()
    )
    return torch.cat([output.logits.cpu() for output in outputs])


def _generate_batches(data: TrainingData, batch_size: int) -> Iterator[Examples]:
    """Yield shuffled batches without end. Their rows have similar lengths, which saves padding."""
    examples = data.source.sample_examples(data.train_indices)
    lengths = data.source.count_tokens(examples)
    while True:
        order = torch.randperm(len(lengths))
        batches = [
            batch
            for group in order.tensor_split(
                -(-len(order) // (_BATCHES_PER_LENGTH_SORT * batch_size))
            )
            for batch in group[lengths[group].argsort(stable=True)].tensor_split(
                -(-len(group) // batch_size)
            )
        ]
        yield from (examples.take(batches[index]) for index in torch.randperm(len(batches)))
