"""Trains the encoders' top layers together with the attention, if time and validation allow."""

import copy
import logging
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing

import torch
from torch import Tensor

from sigmafuse.nn.base import TunableEncoder
from sigmafuse.nn.registry import load_network
from sigmafuse.nn.token_attention import TokenAttention
from sigmafuse.training.config import FinetuneConfig
from sigmafuse.training.example_source import Examples
from sigmafuse.training.feature_cache import FeatureCache
from sigmafuse.training.fit_attention import BatchLoader, count_steps, fit_attention, predict_logits
from sigmafuse.training.options import TrainingOptions
from sigmafuse.training.token_store import TokenBatch
from sigmafuse.training.top_layers import TopLayers
from sigmafuse.training.training_data import TrainingData

logger = logging.getLogger(__name__)

_TUNABLE_MODALITIES = ("text", "image")  # the cheaper one first
# These costs per row are relative to one run of the lower layers.
_TRAINING_STEP_COST = 0.8
_REENCODING_COST = 1.5  # after fine-tuning, all rows go through the new graph
_MIN_TRAINING_SECONDS = 10


def finetune_encoders(
    attention: TokenAttention,
    data: TrainingData,
    cache: FeatureCache,
    options: TrainingOptions,
    device: torch.device,
    deadline: float,
) -> dict[str, TunableEncoder]:
    """Return the fine-tuned encoders by modality. If there are any, `attention` is updated too.

    `deadline` is the value of `time.monotonic` at which all of training should be finished.
    """
    config, is_forced = options.hyperparameters.finetune, options.finetune == "on"
    names = [name for name in _TUNABLE_MODALITIES if name in cache.encoders]
    if options.finetune == "off" or not (names or is_forced):
        return {}
    if not names:
        logger.warning("only image and text encoders can be fine-tuned, and this model has none")
        return {}
    if not is_forced and len(data.validation_indices) < config.min_validation_rows:
        logger.info(
            "Not fine-tuning: a gain takes %d validation rows to show", config.min_validation_rows
        )
        return {}
    with ExitStack() as stack:
        top_layers, reserved_seconds, planned_seconds = {}, 0.0, 0.0
        for name in names:
            encoder = load_network(cache.encoders[name].spec.directory)
            assert isinstance(encoder, TunableEncoder)
            layers = stack.enter_context(closing(TopLayers(name, encoder, cache, device)))
            row_seconds = layers.measure_seconds_per_row(data.rows)
            pass_seconds = row_seconds * len(data.source.stores[name].entries_by_row)
            sample_count = count_steps(data, config.schedule) * config.schedule.batch_size
            seconds = (
                1 + _REENCODING_COST
            ) * pass_seconds + _TRAINING_STEP_COST * row_seconds * sample_count
            if is_forced or time.monotonic() + planned_seconds + seconds < deadline:
                top_layers[name] = layers
                planned_seconds += seconds
                reserved_seconds += _REENCODING_COST * pass_seconds
            else:
                logger.info(
                    "Not fine-tuning the %s encoder: about %.0f s more would exceed --time-limit",
                    name,
                    seconds,
                )
        if not top_layers:
            return {}
        tuned_attention = copy.deepcopy(attention).to(device)
        load_batch = _create_batch_loader(data, top_layers, device)
        _train_top_layers(
            tuned_attention, top_layers, data, load_batch, config, deadline - reserved_seconds
        )
        if not (is_forced or _is_improved(attention, tuned_attention, load_batch, data, config)):
            return {}
    attention.load_state_dict(tuned_attention.state_dict())
    return {name: layers.encoder.cpu() for name, layers in top_layers.items()}


def _create_batch_loader(
    data: TrainingData, top_layers: Mapping[str, TopLayers], device: torch.device
) -> BatchLoader:
    def load_batch(batch: Examples, max_tokens: int | None) -> dict[str, TokenBatch]:
        batches = data.source.load_tokens(batch, device, max_tokens)
        return batches | {
            name: layers.apply(batches[name], batch.rows) for name, layers in top_layers.items()
        }

    return load_batch


def _train_top_layers(
    attention: TokenAttention,
    top_layers: Mapping[str, TopLayers],
    data: TrainingData,
    load_batch: BatchLoader,
    config: FinetuneConfig,
    deadline: float,
) -> None:
    modules = torch.nn.ModuleList()
    for layers in top_layers.values():
        layers.store_lower_states(data.rows)
        modules.extend(layers.encoder.get_top_modules())
    group = {
        "params": list(modules.requires_grad_().parameters()),
        "lr": config.encoder_learning_rate,
    }
    title = f"Fine-tuning the {' and '.join(top_layers)} layers"
    max_seconds = max(deadline - time.monotonic(), _MIN_TRAINING_SECONDS)
    fit_attention(attention, data, load_batch, config.schedule, title, [group], max_seconds)


def _is_improved(
    attention: TokenAttention,
    tuned_attention: TokenAttention,
    load_tuned_batch: BatchLoader,
    data: TrainingData,
    config: FinetuneConfig,
) -> bool:
    """Compare Brier scores, which a few overconfident errors do not dominate."""
    source = data.source
    examples = source.sample_examples(data.validation_indices, include_corrupted=False)

    def compute_brier_scores(network: TokenAttention, load_batch: BatchLoader) -> Tensor:
        probabilities = source.compute_probabilities(predict_logits(network, examples, load_batch))
        errors = (probabilities - source.targets[examples.rows, None].float()).square().sum(-1)
        return examples.average_over_subsets(errors, attention.membership)

    frozen = compute_brier_scores(attention, _create_batch_loader(data, {}, torch.device("cpu")))
    gains = frozen - compute_brier_scores(tuned_attention, load_tuned_batch)
    is_improved = bool(gains.mean() > config.min_z_score * gains.std() / len(gains) ** 0.5)
    logger.info(
        "Fine-tuning changed the validation Brier score by %+.1f%%, so the %s encoders are kept",
        -100 * float(gains.mean() / frozen.mean()),
        "fine-tuned" if is_improved else "pretrained",
    )
    return is_improved
