"""Corrupts one modality, and compares four fusion methods with the probe (the PMBD protocol)."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np
import typer
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict

from benchmarks.bundles import Sample, ServedModel, open_model
from benchmarks.metrics import (
    compute_macro_auroc,
    compute_mean_score,
    compute_paired_difference,
    create_primary_metric,
    get_difference_headings,
)
from benchmarks.probe import LinearProbe, embed_training_splits, extract_embeddings, fit_probe
from benchmarks.tables import print_header, print_row
from benchmarks.trials import TrialRunner, hold_sigma_constant, open_training_data
from sigmafuse.bundle.method import Method, Uncertainty
from sigmafuse.core.arrays import Array
from sigmafuse.core.features import Features
from sigmafuse.core.subsets import enumerate_subsets
from sigmafuse.data.dataset import Dataset, load_dataset
from sigmafuse.data.rows import Row
from sigmafuse.evaluation.corruption import encode_corrupted_views
from sigmafuse.modalities.audio.corruptions import mix_background
from sigmafuse.modalities.audio.decode import Waveform
from sigmafuse.uncertainty.predictions import Predictions
from sigmafuse.uncertainty.scores import compute_row_f1

_CORRUPTIONS = {
    "image": ("mask", "noise"),
    "text": ("mask",),
    "audio": ("noise",),
    "video": ("blur",),
}
_SEVERITIES = (0.5, 0.9)
_BABBLE_SNRS_DB = (30, 20, 15, 10, 0, -10, -20)
_BABBLE_SOURCE_COUNT = 6
_METHODS = get_args(Uncertainty)
_DEFAULT_METHOD = Method().uncertainty
_CONSTANT_SIGMA = "constant sigma"  # the default method, with every sigma at its clean mean
_NO_FALLBACK = "no fallback"  # the default method, with only the gated mixture


class Condition(NamedTuple):
    modality: str
    corruption: str
    severity: float | None = None
    snr_db: int | None = None

    def format_cells(self) -> list[str]:
        return ["" if value is None else str(value) for value in self]


_CLEAN = Condition("", "none")


@dataclass(frozen=True)
class Results:
    """The runs of models with or without anchors. Each list has one entry for each seed."""

    has_anchors: bool
    predictions: dict[tuple[str, Condition], list[Predictions]] = field(  # by method and condition
        default_factory=lambda: defaultdict(list)
    )
    validation_losses: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def get_label_masks(self, method: str, condition: Condition, subset: str) -> list[Array]:
        return [run.get_label_mask(subset) for run in self.predictions[method, condition]]


def main(manifest: Path, bundle: Path, seeds: int = 3, without_anchors: bool = False) -> None:
    """Compare the fusion methods on corrupted test rows.

    Every row of MANIFEST must have the same two modalities. BUNDLE is a model that was trained on
    it, and supplies the encoders. --without-anchors adds tables for models that have no anchors.
    """
    dataset = load_dataset(manifest)
    variants = [Results(has_anchors=True)]
    if without_anchors:
        variants.append(Results(has_anchors=False))
    with open_model(bundle) as model:
        samples = _encode_test_rows(model, dataset)
        for seed in range(seeds):
            _run_trials(model, load_dataset(manifest, seed=seed), seed, samples, variants)
        training, validation = embed_training_splits(model, dataset)
    probes = {
        subset: fit_probe(dataset.task, subset, training, validation)
        for subset in enumerate_subsets(dataset.modalities)
    }
    for results in variants:
        print(f"\nModels {'with' if results.has_anchors else 'without'} anchors:")
        _print_score_tables(dataset, samples, results, probes)
    print("\nPrediction of errors, by the models with anchors:")
    _print_error_prediction_table(dataset, list(samples), variants[0], seeds)


def _encode_test_rows(model: ServedModel, dataset: Dataset) -> dict[Condition, list[Sample]]:
    clean_samples = list(model.encode_rows(dataset.splits["test"]))
    samples: dict[Condition, list[Sample]] = {_CLEAN: [*clean_samples]}
    for condition, corrupted in _encode_corrupted_inputs(model, dataset):
        samples[condition] = [
            sample | {condition.modality: features}
            for sample, features in zip(clean_samples, corrupted, strict=True)
        ]
    return samples


def _encode_corrupted_inputs(
    model: ServedModel, dataset: Dataset
) -> Iterator[tuple[Condition, list[Features]]]:
    rows = dataset.splits["test"]
    for name in dataset.modalities:
        for corruption in _CORRUPTIONS[name]:
            for severity in _SEVERITIES:
                features = [
                    encode_corrupted_views(model, row, name, corruption, [severity])[0]
                    for row in rows
                ]
                yield Condition(name, corruption, severity), features
    if "audio" in dataset.modalities:
        sources = [row.decode("audio").samples for row in dataset.splits["train"]]
        for snr_db in _BABBLE_SNRS_DB:
            waveforms = [_add_babble(row, sources, snr_db) for row in rows]
            features = model.cache.encode_contents("audio", waveforms)
            yield Condition("audio", "babble", snr_db=snr_db), features


def _add_babble(row: Row, sources: Sequence[Array], snr_db: int) -> Waveform:
    """Mix several of `sources` into the audio of `row`. Training never applies this corruption."""
    waveform, rng = row.decode("audio"), row.create_rng()
    length = len(waveform.samples)
    indices = rng.choice(len(sources), _BABBLE_SOURCE_COUNT, replace=False).tolist()
    tracks = [np.resize(np.roll(sources[index], rng.integers(length)), length) for index in indices]
    return mix_background(waveform, np.sum(tracks, 0), snr_db)


def _run_trials(
    model: ServedModel,
    dataset: Dataset,
    seed: int,
    samples: Mapping[Condition, Sequence[Sample]],
    variants: Sequence[Results],
) -> None:
    """Add one seed's runs to each of `variants`."""
    with open_training_data(model, dataset, seed) as training_data:
        runner = TrialRunner(model, dataset, training_data)
        test_batches = {
            condition: runner.build_batches(samples[condition]) for condition in samples
        }
        for results in variants:
            for method in _METHODS:
                trial = runner.run_trial(
                    Method(uncertainty=method, anchors=results.has_anchors), seed
                )
                results.validation_losses[method].append(trial.validation_loss)
                for condition, batches in test_batches.items():
                    predictions = trial.predict(batches)
                    results.predictions[method, condition].append(predictions)
                    if method == _DEFAULT_METHOD:
                        ablation = trial.predict(hold_sigma_constant(batches, test_batches[_CLEAN]))
                        results.predictions[_CONSTANT_SIGMA, condition].append(ablation)
                        ablation = _disable_fallback(predictions)
                        results.predictions[_NO_FALLBACK, condition].append(ablation)


def _disable_fallback(predictions: Predictions) -> Predictions:
    outputs = predictions.outputs
    outputs = replace(outputs, drop_probability=np.zeros_like(outputs.drop_probability))
    return Predictions(outputs, predictions.calibration, predictions.task)


def _print_score_tables(
    dataset: Dataset,
    samples: Mapping[Condition, Sequence[Sample]],
    results: Results,
    probes: Mapping[str, LinearProbe],
) -> None:
    targets = dataset.build_targets(dataset.splits["test"])
    full_subset = "+".join(dataset.modalities)
    metric_name, metric = create_primary_metric(dataset.task)
    methods = (*_METHODS, _CONSTANT_SIGMA, _NO_FALLBACK)
    columns = (*methods, "probe", "intact input only", "probe, intact input only")
    print_header(
        "modality",
        "corruption",
        "severity",
        "SNR (dB)",
        *(f"{column} ({metric_name})" for column in columns),
        *get_difference_headings(f"{_DEFAULT_METHOD} minus intact input only"),
        *get_difference_headings(f"{_DEFAULT_METHOD} minus {_NO_FALLBACK}"),
    )
    for condition, condition_samples in samples.items():
        intact_subset = "+".join(name for name in dataset.modalities if name != condition.modality)
        embeddings = extract_embeddings(condition_samples)
        runs = {name: results.get_label_masks(name, condition, full_subset) for name in methods}
        runs["probe"] = [probes[full_subset].predict_label_mask(embeddings)]
        runs["intact input only"] = results.get_label_masks(
            _DEFAULT_METHOD, condition, intact_subset
        )
        runs["probe, intact input only"] = [probes[intact_subset].predict_label_mask(embeddings)]
        cells: list[object] = [*condition.format_cells()]
        cells += [compute_mean_score(metric, runs[column], targets) for column in columns]
        for baseline in ("intact input only", _NO_FALLBACK):
            cells += compute_paired_difference(
                metric, runs[_DEFAULT_METHOD], runs[baseline], targets
            ).format_cells()
        print_row(cells)

    print_header("method", "validation loss")
    for method, losses in results.validation_losses.items():
        print_row([method, np.mean(losses)])


def _print_error_prediction_table(
    dataset: Dataset, conditions: Sequence[Condition], results: Results, seed_count: int
) -> None:
    """Print how much sigma adds to confidence in predicting errors, over all conditions."""
    targets = dataset.build_targets(dataset.splits["test"])

    def predict_errors(method: str, seed: int, subset: str, uses_sigma: bool) -> Array:
        """Return [rows, conditions, 2]: the probability of an error, and whether it occurred.

        The logistic regression that scores a row was not fitted on that row in any condition.
        """
        runs, default_runs = (
            [results.predictions[name, condition][seed] for condition in conditions]
            for name in (method, _DEFAULT_METHOD)
        )
        confidence = np.concatenate([run.get_confidence(subset) for run in runs])
        features = [logit(confidence.clip(1e-6, 1 - 1e-6))]
        if uses_sigma:
            for name in subset.split("+"):
                sigma = np.concatenate([run.get_sigma(name) for run in default_runs])
                features.append(np.log(sigma))
        is_error = np.concatenate(
            [compute_row_f1(run.get_label_mask(subset), targets) < 0.5 for run in runs]
        )
        probabilities = cross_val_predict(
            LogisticRegression(),
            np.stack(features, 1),
            is_error,
            groups=np.tile(np.arange(len(targets)), len(conditions)),
            cv=GroupKFold(),
            method="predict_proba",
        )
        pairs = np.stack([probabilities[:, 1], is_error], 1)
        return pairs.reshape(-1, len(targets), 2).swapaxes(0, 1)

    print_header(
        "method",
        "subset",
        "confidence (AUROC)",
        "confidence and sigma (AUROC)",
        *get_difference_headings(),
    )
    for method in (_DEFAULT_METHOD, _CONSTANT_SIGMA):
        for subset in enumerate_subsets(dataset.modalities):
            baseline_runs, sigma_runs = (
                [predict_errors(method, seed, subset, uses_sigma) for seed in range(seed_count)]
                for uses_sigma in (False, True)
            )
            scores = [
                compute_mean_score(_compute_error_auroc, runs, targets)
                for runs in (baseline_runs, sigma_runs)
            ]
            difference = compute_paired_difference(
                _compute_error_auroc, sigma_runs, baseline_runs, targets
            )
            print_row([method, subset, *scores, *difference.format_cells()])


def _compute_error_auroc(pairs: Array, _targets: Array) -> float:
    """The last axis of `pairs` holds the probability of an error, and whether it occurred."""
    return compute_macro_auroc(pairs[..., 0].reshape(-1, 1), pairs[..., 1].reshape(-1, 1) > 0)


if __name__ == "__main__":
    typer.run(main)
