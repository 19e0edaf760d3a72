"""Trains with missing modalities, and compares prompts by missing-rate area (the SCP protocol)."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np
import typer

from benchmarks.bundles import ServedModel, open_model
from benchmarks.metrics import (
    compute_mean_score,
    compute_paired_difference,
    create_area_metric,
    create_primary_metric,
    get_difference_headings,
)
from benchmarks.probe import EmbeddedSplit, embed_splits, fit_probe
from benchmarks.tables import print_header, print_row
from benchmarks.trials import TokenBatches, TrialRunner, open_training_data, remove_modalities
from sigmafuse.bundle.method import Method, Prompts
from sigmafuse.core.arrays import Array
from sigmafuse.core.subsets import enumerate_subsets
from sigmafuse.data.dataset import Dataset, load_dataset
from sigmafuse.evaluation.missing import enumerate_missing_cases


class MissingPattern(NamedTuple):
    case: str  # which modalities can be missing
    rate: float  # the fraction of rows that lack one modality
    is_label_dependent: bool = False  # whether a row's first label selects that modality


_DEFAULT_PATTERN = MissingPattern("missing-both", 0.7)
_LABEL_DEPENDENT_PATTERN = MissingPattern("missing-both", 0.7, is_label_dependent=True)
_PATTERNS = [
    MissingPattern("missing-both", 0.1),
    _DEFAULT_PATTERN,
    MissingPattern("missing-both", 0.9),
    MissingPattern("missing-text", 0.7),
    MissingPattern("missing-image", 0.7),
    _LABEL_DEPENDENT_PATTERN,
]
_ROW_HEADINGS = ("case", "missing rate (fraction)", "depends on label", "regressions")
_PROMPT_TYPES = get_args(Prompts)

TrialKey = tuple[MissingPattern, bool, str]  # a table row and a prompt type


@dataclass(frozen=True)
class Results:
    """Each list has one entry for each seed. Label masks are [test rows, subsets, labels]."""

    label_masks: dict[TrialKey, list[Array]] = field(default_factory=lambda: defaultdict(list))
    losses: dict[TrialKey, list[float]] = field(default_factory=lambda: defaultdict(list))
    probe_masks: dict[MissingPattern, list[Array]] = field(
        default_factory=lambda: defaultdict(list)
    )

    @property
    def table_rows(self) -> list[tuple[MissingPattern, bool]]:
        """Each pattern that was run, and whether the model had the regressions."""
        return list(dict.fromkeys(key[:2] for key in self.losses))

    def get_runs(self, pattern: MissingPattern, has_anchors: bool) -> dict[str, list[Array]]:
        """Return the label masks of each prompt type and of the probe."""
        runs = {name: self.label_masks[pattern, has_anchors, name] for name in _PROMPT_TYPES}
        return runs | {"probe": self.probe_masks[pattern]}


def main(manifest: Path, bundle: Path, seeds: int = 3, all_patterns: bool = True) -> None:
    """Compare the prompt types and the probe under several patterns of missing modalities.

    Every row of MANIFEST must have an image and a text. BUNDLE is a model that was trained on it,
    and supplies the encoders. --no-all-patterns runs only the case in which 70% of the rows lack
    either modality, as the seeds after the first always do.
    """
    results = Results()
    with open_model(bundle) as model:
        for seed in range(seeds):
            dataset = load_dataset(manifest, seed=seed)
            patterns = _PATTERNS if all_patterns and seed == 0 else [_DEFAULT_PATTERN]
            _run_trials(model, dataset, seed, patterns, results)
    _print_area_table(dataset, results)
    if all_patterns:
        _print_label_dependent_table(dataset, results)
    _print_loss_table(results)


def _run_trials(
    model: ServedModel,
    dataset: Dataset,
    seed: int,
    patterns: Sequence[MissingPattern],
    results: Results,
) -> None:
    """Add one seed's runs to `results`."""
    subsets = list(enumerate_subsets(dataset.modalities))
    test_batches: TokenBatches = []
    with open_training_data(model, dataset, seed) as training_data:
        splits = {name: embed_splits(model, dataset, name) for name in dataset.splits}
        for pattern in patterns:
            rng = np.random.default_rng(seed)
            present = {
                name: _sample_presence_mask(pattern, dataset.modalities, split.targets, rng)
                for name, split in splits.items()
            }
            training_present = np.concatenate([present["train"], present["val"]])
            incomplete_data = remove_modalities(training_data, training_present)
            runner = TrialRunner(model, dataset, incomplete_data, present["calibration"])
            if not test_batches:  # all patterns share the token heads
                test_batches = runner.build_batches(model.encode_rows(dataset.splits["test"]))
            for has_anchors in (True, False) if pattern == _DEFAULT_PATTERN else (True,):
                for prompt_type in _PROMPT_TYPES:
                    trial = runner.run_trial(Method(prompts=prompt_type, anchors=has_anchors), seed)
                    predictions = trial.predict(test_batches)
                    label_masks = [predictions.get_label_mask(subset) for subset in subsets]
                    key = pattern, has_anchors, prompt_type
                    results.label_masks[key].append(np.stack(label_masks, 1))
                    results.losses[key].append(trial.validation_loss)
            results.probe_masks[pattern].append(_predict_with_probes(dataset, splits, present))


def _sample_presence_mask(
    pattern: MissingPattern, modalities: Sequence[str], targets: Array, rng: np.random.Generator
) -> Array:
    """Return a mask [rows, modalities] that is false where `pattern` removes an input."""
    removable = enumerate_missing_cases(modalities)[pattern.case]
    removable_indices = np.array([modalities.index(name) for name in removable])
    ranks = rng.permutation(len(targets))
    selectors = targets.argmax(1) if pattern.is_label_dependent else ranks
    removed_indices = removable_indices[selectors % len(removable_indices)]
    is_incomplete = ranks < round(pattern.rate * len(ranks))
    is_removed = is_incomplete[:, None] & (removed_indices[:, None] == np.arange(len(modalities)))
    return np.asarray(~is_removed)


def _predict_with_probes(
    dataset: Dataset, splits: Mapping[str, EmbeddedSplit], present: Mapping[str, Array]
) -> Array:
    """Fit a probe for each subset on the inputs in `present`, and return the test label masks."""

    def mask_splits(*split_names: str) -> EmbeddedSplit:
        embeddings = [
            {name: row[name] for name, is_present in zip(row, mask, strict=True) if is_present}
            for split_name in split_names
            for row, mask in zip(splits[split_name].embeddings, present[split_name], strict=True)
        ]
        targets = np.concatenate([splits[split_name].targets for split_name in split_names])
        return EmbeddedSplit(embeddings, targets)

    training, validation = mask_splits("train", "calibration"), mask_splits("val")
    probes = (
        fit_probe(dataset.task, subset, training, validation)
        for subset in enumerate_subsets(dataset.modalities)
    )
    return np.stack([probe.predict_label_mask(splits["test"].embeddings) for probe in probes], 1)


def _print_area_table(dataset: Dataset, results: Results) -> None:
    targets = dataset.build_targets(dataset.splits["test"])
    comparisons = [(Method().prompts, "probe"), ("scp", "none")]
    headings = [*_ROW_HEADINGS, *(f"{name} (area)" for name in (*_PROMPT_TYPES, "probe"))]
    for name, baseline in comparisons:
        headings += get_difference_headings(f"{name} minus {baseline}")
    print_header(*headings)
    for pattern, has_anchors in results.table_rows:
        metric = create_area_metric(
            dataset, enumerate_missing_cases(dataset.modalities)[pattern.case]
        )
        runs = results.get_runs(pattern, has_anchors)
        cells = _format_row_key(pattern, has_anchors)
        cells += [compute_mean_score(metric, model_runs, targets) for model_runs in runs.values()]
        for name, baseline in comparisons:
            difference = compute_paired_difference(metric, runs[name], runs[baseline], targets)
            cells += difference.format_cells()
        print_row(cells)


def _print_label_dependent_table(dataset: Dataset, results: Results) -> None:
    """Score test rows that also lose modalities by label. The area removes them at random."""
    targets, rng = dataset.build_targets(dataset.splits["test"]), np.random.default_rng(0)
    present = _sample_presence_mask(_LABEL_DEPENDENT_PATTERN, dataset.modalities, targets, rng)
    subset_indices = np.where(present.all(1), -1, present.argmax(1))
    runs = results.get_runs(_LABEL_DEPENDENT_PATTERN, has_anchors=True)
    metric_name, metric = create_primary_metric(dataset.task)
    print_header("test rows", *(f"{name} ({metric_name})" for name in runs))
    scores = [metric(run[np.arange(len(run)), subset_indices], targets) for [run] in runs.values()]
    print_row(["missing modality depends on label", *scores])


def _print_loss_table(results: Results) -> None:
    print_header(*_ROW_HEADINGS, *(f"{name} (validation loss)" for name in _PROMPT_TYPES))
    for pattern, has_anchors in results.table_rows:
        losses = [np.mean(results.losses[pattern, has_anchors, name]) for name in _PROMPT_TYPES]
        print_row([*_format_row_key(pattern, has_anchors), *losses])


def _format_row_key(pattern: MissingPattern, has_anchors: bool) -> list[object]:
    flags = ["yes" if flag else "no" for flag in (pattern.is_label_dependent, has_anchors)]
    return [pattern.case, f"{pattern.rate:g}", *flags]


if __name__ == "__main__":
    typer.run(main)
