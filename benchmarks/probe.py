"""The baseline for accuracy: logistic regression on the frozen encoders' pooled embeddings."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from threadpoolctl import threadpool_limits

from benchmarks.bundles import Sample, ServedModel
from sigmafuse.core.arrays import Array, Arrays
from sigmafuse.core.results import Task
from sigmafuse.data.dataset import Dataset
from sigmafuse.uncertainty.scores import compute_primary_score

# The regularization strengths to try, strongest first.
_ALPHAS = [1 / inverse for inverse in (0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000)]
_CANDIDATE_THRESHOLDS = np.arange(0.02, 0.9, 0.02)


class EmbeddedSplit(NamedTuple):
    embeddings: Sequence[Arrays]  # for each row, by modality
    targets: Array  # [rows, labels]


def extract_embeddings(samples: Iterable[Sample]) -> list[Arrays]:
    return [{name: features.embedding for name, features in sample.items()} for sample in samples]


def embed_splits(model: ServedModel, dataset: Dataset, *split_names: str) -> EmbeddedSplit:
    """Return the concatenation of the named splits."""
    rows = [row for name in split_names for row in dataset.splits[name]]
    return EmbeddedSplit(extract_embeddings(model.encode_rows(rows)), dataset.build_targets(rows))


def embed_training_splits(
    model: ServedModel, dataset: Dataset
) -> tuple[EmbeddedSplit, EmbeddedSplit]:
    """Return a probe's training and validation splits.

    A probe needs no calibration rows, so it trains on them too.
    """
    return embed_splits(model, dataset, "train", "calibration"), embed_splits(model, dataset, "val")


@dataclass(frozen=True)
class LinearProbe:
    """A classifier for one modality subset. `fit_probe` creates one."""

    task: Task
    subset: str
    alpha: float
    classifier: Any
    thresholds: Array | None  # [labels] if the task is multi-label

    def predict_probabilities(self, embeddings: Sequence[Arrays]) -> Array:
        return np.asarray(
            self.classifier.predict_proba(_concatenate_modalities(embeddings, self.subset))
        )

    def predict_label_mask(self, embeddings: Sequence[Arrays]) -> Array:
        return _apply_thresholds(self.predict_probabilities(embeddings), self.thresholds)

    def refit(self, *splits: EmbeddedSplit) -> Self:
        """Return a probe that is fitted on all `splits`, with the same `alpha` and thresholds."""
        inputs, targets = _build_design_matrix(self.subset, *splits)
        return replace(self, classifier=_fit_classifier(self.task, self.alpha, inputs, targets))


def fit_probe(
    task: Task, subset: str, training: EmbeddedSplit, validation: EmbeddedSplit
) -> LinearProbe:
    """Fit on the rows that have `subset`, and tune `alpha` and the thresholds on `validation`."""
    training_inputs, training_targets = _build_design_matrix(subset, training)
    validation_inputs, validation_targets = _build_design_matrix(subset, validation)
    probes, scores = [], []
    for alpha in _ALPHAS:
        classifier = _fit_classifier(task, alpha, training_inputs, training_targets)
        probabilities, thresholds = classifier.predict_proba(validation_inputs), None
        if task == "multi-label":
            columns = zip(probabilities.T, validation_targets.T, strict=True)
            thresholds = np.array([_find_best_threshold(*column) for column in columns])
        label_mask = _apply_thresholds(probabilities, thresholds)
        probes.append(LinearProbe(task, subset, alpha, classifier, thresholds))
        scores.append(compute_primary_score(label_mask, validation_targets, task))
    return probes[int(np.argmax(scores))]


def _build_design_matrix(subset: str, *splits: EmbeddedSplit) -> tuple[Array, Array]:
    """Return the inputs and targets of the rows that have every modality of `subset`."""
    embeddings = [row for split in splits for row in split.embeddings]
    targets = np.concatenate([split.targets for split in splits])
    modalities = set(subset.split("+"))
    indices = [index for index, row in enumerate(embeddings) if row.keys() >= modalities]
    return _concatenate_modalities([embeddings[index] for index in indices], subset), targets[
        indices
    ]


def _concatenate_modalities(embeddings: Sequence[Arrays], subset: str) -> Array:
    modalities = subset.split("+")
    return np.stack([np.concatenate([row[name] for name in modalities]) for row in embeddings])


def _fit_classifier(task: Task, alpha: float, inputs: Array, targets: Array) -> Any:
    regression = LogisticRegression(alpha=alpha, max_iter=2000)
    with threadpool_limits(1):  # on problems this small, synchronization outweighs parallelism
        if task == "multi-label":
            return OneVsRestClassifier(regression).fit(inputs, targets)
        return regression.fit(inputs, targets.argmax(1))


def _apply_thresholds(probabilities: Array, thresholds: Array | None) -> Array:
    """Return a label mask [rows, labels]. Without `thresholds`, select each row's top label."""
    return probabilities >= (probabilities.max(1)[:, None] if thresholds is None else thresholds)


def _find_best_threshold(probabilities: Array, targets: Array) -> float:
    """Return the threshold that maximizes the F1 score of one label."""
    is_predicted = probabilities >= _CANDIDATE_THRESHOLDS[:, None]
    f1_scores = 2 * (is_predicted & targets).sum(1) / (is_predicted.sum(1) + targets.sum()).clip(1)
    return float(_CANDIDATE_THRESHOLDS[f1_scores.argmax()])
