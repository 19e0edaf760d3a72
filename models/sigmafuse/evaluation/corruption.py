"""Measures sigma and the score against the severity of each corruption, as in the PMBD paper."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from pydantic import BaseModel
from scipy.stats import mannwhitneyu, spearmanr

from sigmafuse.bundle.calibration import Calibration
from sigmafuse.core.arrays import Array
from sigmafuse.core.features import Features
from sigmafuse.core.progress import track_progress
from sigmafuse.data.dataset import Dataset
from sigmafuse.data.rows import Row
from sigmafuse.engine.messages import EngineOutput, stack_outputs
from sigmafuse.training.cached_model import CachedModel
from sigmafuse.uncertainty.predictions import Predictions
from sigmafuse.uncertainty.scores import compute_primary_score

SEVERITIES = (0.0, 0.25, 0.5, 0.75, 1.0)
_HIGH_SEVERITY_INDEX = SEVERITIES.index(0.75)


class CorruptionCurve(BaseModel):
    modality: str
    kind: str
    trained_on: bool
    rows: int
    severities: Sequence[float] = SEVERITIES
    sigma: list[float]  # the mean token sigma at each severity
    spearman: float  # the rank correlation of sigma and severity, averaged over the rows
    heavy_auroc: float  # how well sigma separates severity 0.75 from severity 0
    local_auroc: float | None  # how well token sigma separates a corrupted half from the other
    # The score at each severity, for the modality alone, the other modalities, and all of them.
    scores: dict[str, list[float]]


def measure_corruption_curves(
    model: CachedModel, calibration: Calibration, dataset: Dataset, max_rows: int
) -> Iterator[CorruptionCurve]:
    for modality, corruptor in model.cache.preprocessor.corruptors.items():
        if rows := sample_rows(dataset.splits["test"], modality, max_rows):
            experiment = _CorruptionExperiment(model, calibration, dataset, rows, modality)
            kinds = [*corruptor.training_corruptions, *corruptor.held_out_corruptions]
            for kind in track_progress(kinds, f"Corrupting the {modality}", unit="kind"):
                yield experiment.measure_curve(kind)


def sample_rows(rows: Sequence[Row], modality: str, max_rows: int) -> list[Row]:
    """Return up to `max_rows` rows that all have the same modalities, including `modality`.

    The subset of modalities that gives the most rows is used, and of several such, the largest.
    """
    row_counts = Counter(frozenset(row.cells) for row in rows if modality in row.cells)
    selected_subset = max(
        row_counts,
        key=lambda subset: (min(row_counts[subset], max_rows), len(subset)),
        default=None,
    )
    matching_rows = (row for row in rows if frozenset(row.cells) == selected_subset)
    return sorted(matching_rows, key=lambda row: row.fingerprint)[:max_rows]


def encode_corrupted_views(
    model: CachedModel, row: Row, modality: str, kind: str, severities: Sequence[float]
) -> list[Features]:
    """Corrupt `modality` of `row` at each of `severities`, and return the features of each view.

    The seed depends only on the row, so all models with the same encoder share cache entries.
    """
    corruptor, content = model.cache.preprocessor.corruptors[modality], row.decode(modality)
    views = [
        corruptor.corrupt(content, kind, severity, row.create_rng()) for severity in severities
    ]
    return model.cache.encode_contents(modality, views)


def compute_auroc(negative_scores: Array, positive_scores: Array) -> float:
    u_statistic = mannwhitneyu(positive_scores, negative_scores, method="asymptotic").statistic
    return float(u_statistic / (len(negative_scores) * len(positive_scores)))


class _CorruptionExperiment:
    """Corrupts one modality of `rows`, and leaves their other modalities intact."""

    def __init__(
        self,
        model: CachedModel,
        calibration: Calibration,
        dataset: Dataset,
        rows: Sequence[Row],
        modality: str,
    ) -> None:
        self._model = model
        self._calibration = calibration
        self._task = dataset.task
        self._rows = rows
        self._targets = dataset.build_targets(rows)
        self._modality = modality
        self._corruptor = model.cache.preprocessor.corruptors[modality]
        self._clean_features = list(model.encode_rows(rows))
        self._clean_outputs = list(map(model.fuse, self._clean_features))
        all_modalities = [name for name in dataset.modalities if name in rows[0].cells]
        other_modalities = [name for name in all_modalities if name != modality]
        subsets = (modality, "+".join(other_modalities), "+".join(all_modalities))
        self._subsets = [subset for subset in subsets if subset]

    def measure_curve(self, kind: str) -> CorruptionCurve:
        outputs_by_row = [self._fuse_severities(index, kind) for index in range(len(self._rows))]
        sigma = np.array(  # [rows, severities]
            [
                [output.token_sigma[self._modality].mean() for output in row_outputs]
                for row_outputs in outputs_by_row
            ]
        )
        modalities = list(self._model.cache.encoders)
        predictions_by_severity = [
            Predictions(stack_outputs(modalities, outputs), self._calibration, self._task)
            for outputs in zip(*outputs_by_row, strict=True)
        ]
        correlations = [
            spearmanr(SEVERITIES, row_sigma)[0] if np.ptp(row_sigma) else 0 for row_sigma in sigma
        ]
        is_trained_on = kind in self._corruptor.training_corruptions
        return CorruptionCurve(
            modality=self._modality,
            kind=kind,
            trained_on=is_trained_on,
            rows=len(sigma),
            sigma=sigma.mean(0).tolist(),
            spearman=np.mean(correlations),
            heavy_auroc=compute_auroc(sigma[:, 0], sigma[:, _HIGH_SEVERITY_INDEX]),
            local_auroc=None if is_trained_on else self._measure_local_auroc(kind),
            scores={
                subset: [
                    compute_primary_score(
                        predictions.get_label_mask(subset), self._targets, self._task
                    )
                    for predictions in predictions_by_severity
                ]
                for subset in self._subsets
            },
        )

    def _fuse_severities(self, row_index: int, kind: str) -> list[EngineOutput]:
        """Return one row's output at each of `SEVERITIES`."""
        row, features = self._rows[row_index], self._clean_features[row_index]
        views = encode_corrupted_views(self._model, row, self._modality, kind, SEVERITIES[1:])
        outputs = [self._model.fuse(features | {self._modality: view}) for view in views]
        return [self._clean_outputs[row_index], *outputs]

    def _measure_local_auroc(self, kind: str) -> float | None:
        modality, row_aurocs = self._modality, []
        for row, features in zip(self._rows, self._clean_features, strict=True):
            content, is_corrupted = self._corruptor.corrupt_half(
                row.decode(modality), kind, row.create_rng()
            )
            if is_corrupted.any() and not is_corrupted.all():
                [view] = self._model.cache.encode_contents(modality, [content])
                sigma = self._model.fuse(features | {modality: view}).token_sigma[modality]
                row_aurocs.append(compute_auroc(sigma[~is_corrupted], sigma[is_corrupted]))
        return float(np.mean(row_aurocs)) if row_aurocs else None
