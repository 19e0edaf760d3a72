"""Trains several fusion methods on the same encoded rows, with the stages of `sigmaserve train`."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import batched
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from benchmarks.bundles import Sample, ServedModel
from sigmafuse.bundle.calibration import DEFAULT_ERROR_RATE, Calibration
from sigmafuse.bundle.method import Method
from sigmafuse.bundle.tensor_names import DROP_PROBABILITY_OUTPUT
from sigmafuse.core.arrays import Array
from sigmafuse.core.features import build_fusion_inputs
from sigmafuse.core.results import Task
from sigmafuse.data.dataset import Dataset
from sigmafuse.nn.attention import compute_masked_mean
from sigmafuse.nn.fusion import Fusion
from sigmafuse.nn.token_attention import TokenAttention
from sigmafuse.nn.tokens import ProbabilisticTokens
from sigmafuse.training.config import DEFAULT_HYPERPARAMETERS
from sigmafuse.training.fit_mixture import compute_held_out_scores, fit_mixture
from sigmafuse.training.fit_network import create_fusion, fit_regressions, train_attention
from sigmafuse.training.options import TrainingOptions
from sigmafuse.training.sigma_heads import create_sigma_heads
from sigmafuse.training.training_data import TrainingData, prepare_training_data
from sigmafuse.uncertainty.fit_calibration import fit_calibration
from sigmafuse.uncertainty.outputs import OutputBatch
from sigmafuse.uncertainty.predictions import Predictions

_BATCH_SIZE = 16


class FusionBatch(NamedTuple):
    """Rows that have every modality, after the sigma heads."""

    tokens: dict[str, ProbabilisticTokens]
    states: dict[str, Tensor]
    token_ids: Tensor | None


TokenBatches = Sequence[FusionBatch]


@contextmanager
def open_training_data(model: ServedModel, dataset: Dataset, seed: int) -> Iterator[TrainingData]:
    """Encode the training and validation rows of `dataset` with the default encoders."""
    torch.manual_seed(seed)
    options = TrainingOptions()
    heads = create_sigma_heads(dataset, model.cache, options)
    with prepare_training_data(dataset, model.cache, heads, options) as training_data:
        yield training_data


def build_batches(fusion: Fusion, samples: Iterable[Sample]) -> Iterator[FusionBatch]:
    for batch in batched(samples, _BATCH_SIZE):
        arrays = build_fusion_inputs(batch, batch[0])
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        states = {name: tensors[f"{name}_states"] for name in batch[0]}
        yield FusionBatch(fusion.compute_tokens(tensors), states, tensors.get("text_ids"))


@torch.no_grad()
def run_fusion(fusion: Fusion, batches: Iterable[FusionBatch]) -> OutputBatch:
    outputs = [fusion.compute_outputs(*batch) for batch in batches]
    arrays = [
        torch.cat([output[name] for output in outputs]).numpy()
        for name in ("logits", "sigma", "novelty", DROP_PROBABILITY_OUTPUT)
    ]
    return OutputBatch.from_complete_rows(list(fusion.encoder_widths), *arrays)


def remove_modalities(training_data: TrainingData, present: Array) -> TrainingData:
    """Return a copy without the inputs for which `present` [rows, modalities] is false."""
    source = training_data.source
    stores = {
        name: store.exclude_rows(set(np.flatnonzero(~is_present).tolist()))
        for (name, store), is_present in zip(source.stores.items(), present.T, strict=True)
    }
    return replace(training_data, source=replace(source, stores=stores))


def hold_sigma_constant(batches: TokenBatches, clean_batches: TokenBatches) -> TokenBatches:
    """Set each log sigma in `batches` to its mean over the first of `clean_batches`."""

    def replace_sigma(
        tokens: ProbabilisticTokens, clean: ProbabilisticTokens
    ) -> ProbabilisticTokens:
        token_mean = compute_masked_mean(clean.log_sigma[..., None], clean.mask).mean().item()
        modality_mean = clean.modality_log_sigma.mean().item()
        return tokens._replace(
            log_sigma=torch.full_like(tokens.log_sigma, token_mean),
            modality_log_sigma=torch.full_like(tokens.modality_log_sigma, modality_mean),
        )

    return [
        batch._replace(
            tokens={
                name: replace_sigma(tokens, clean_batches[0].tokens[name])
                for name, tokens in batch.tokens.items()
            }
        )
        for batch in batches
    ]


@dataclass(frozen=True)
class Trial:
    """A fusion network that was trained with one method, and its calibration."""

    fusion: Fusion
    calibration: Calibration
    task: Task
    validation_loss: float

    def predict(self, batches: TokenBatches) -> Predictions:
        return Predictions(run_fusion(self.fusion, batches), self.calibration, self.task)


class TrialRunner:
    """Fits the regressions once, and shares them between the trials."""

    def __init__(
        self,
        model: ServedModel,
        dataset: Dataset,
        training_data: TrainingData,
        calibration_present: Array | None = None,
    ) -> None:
        """`calibration_present` [rows, modalities] masks the inputs of the calibration rows."""
        self._task, self._data = dataset.task, training_data
        self._base_fusion = create_fusion(training_data, Method(), DEFAULT_HYPERPARAMETERS)
        self._regressions = fit_regressions(
            self._base_fusion, training_data, DEFAULT_HYPERPARAMETERS
        )
        self._attentions: dict[tuple[str, str, int], TokenAttention] = {}
        calibration_rows = dataset.splits["calibration"]
        self._calibration_batches = self.build_batches(model.encode_rows(calibration_rows))
        self._calibration_targets = dataset.build_targets(calibration_rows)
        self._calibration_present = calibration_present

    def build_batches(self, samples: Iterable[Sample]) -> TokenBatches:
        return list(build_batches(self._base_fusion, samples))

    def run_trial(self, method: Method, seed: int) -> Trial:
        torch.manual_seed(seed)
        base, source, config = self._base_fusion, self._data.source, DEFAULT_HYPERPARAMETERS
        fusion = Fusion(base.config | {"method": method.model_dump()}).eval().requires_grad_(False)
        fusion.token_heads, fusion.ridge, fusion.lexical = (
            base.token_heads,
            base.ridge,
            base.lexical,
        )
        if (key := (method.prompts, method.uncertainty, seed)) not in self._attentions:
            train_attention(fusion, self._data, config, torch.device("cpu"))
        fusion.attention = self._attentions.setdefault(key, fusion.attention)
        held_out = compute_held_out_scores(fusion, self._regressions, self._data, config.mixture)
        fit_mixture(fusion, held_out, source, config.mixture)
        outputs, targets = run_fusion(fusion, self._calibration_batches), self._calibration_targets
        if self._calibration_present is not None:
            outputs = replace(outputs, present=self._calibration_present)
        calibration = fit_calibration(
            outputs, targets, np.arange(len(targets)), self._task, DEFAULT_ERROR_RATE
        )
        logits = fusion.components(held_out.scores, held_out.log_sigma)
        losses = source.compute_losses(logits, held_out.examples, fusion.membership)
        return Trial(fusion, calibration, self._task, float(losses @ held_out.examples.weights))
