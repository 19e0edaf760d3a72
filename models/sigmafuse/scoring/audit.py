"""Estimates the error rate among accepted predictions from a scored table's labeled audit rows."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np
from scipy.stats import beta

from sigmafuse.data.cells import extract_texts
from sigmafuse.data.label_names import LABEL_SEPARATOR, normalize_integer, normalize_labels
from sigmafuse.data.manifest import Manifest
from sigmafuse.data.scored import PREDICTED_LABEL, QUEUE, Queue
from sigmafuse.uncertainty.scores import compute_row_f1

CONFIDENCE_LEVEL = 0.95


@dataclass(frozen=True)
class Audit:
    labeled_row_count: int  # the number of audit rows with a label
    unlabeled_row_count: int
    total_loss: float  # the sum of 1 - F1 over the labeled rows, as for `--error-rate`

    @property
    def confidence_interval(self) -> tuple[float, float]:
        """The Clopper-Pearson interval of the error rate, conservative for fractional losses."""
        failures, successes = self.total_loss, self.labeled_row_count - self.total_loss
        tail_probability = (1 - CONFIDENCE_LEVEL) / 2
        lower = beta.ppf(tail_probability, failures, successes + 1) if failures else 0
        upper = beta.isf(tail_probability, failures + 1, successes) if successes else 1
        return float(lower), float(upper)


def measure_audit(manifest: Manifest) -> Audit:
    if not manifest.table.is_scored:
        return Audit(0, 0, 0.0)
    losses, unlabeled_count = [], 0
    for record in manifest.table.read_records({QUEUE, PREDICTED_LABEL, manifest.label_key}):
        if record.cells.get(QUEUE) != Queue.AUDIT:
            continue
        if (true_labels := manifest.parse_labels(record)) is None:
            unlabeled_count += 1
            continue
        texts = extract_texts("label", [record.cells.get(PREDICTED_LABEL)], keep_nulls=True)
        predicted_labels = normalize_labels(LABEL_SEPARATOR.join(texts).split(LABEL_SEPARATOR))
        losses.append(_compute_loss(_fold_labels(predicted_labels), _fold_labels(true_labels)))
    return Audit(len(losses), unlabeled_count, sum(losses))


def _fold_labels(labels: Iterable[str]) -> set[str]:
    """A spreadsheet may capitalize what a reviewer types, and pandas may write 1 as 1.0."""
    return {normalize_integer(label).casefold() for label in labels}


def _compute_loss(predicted_labels: Collection[str], true_labels: Collection[str]) -> float:
    if not (labels := {*predicted_labels, *true_labels}):
        return 0.0
    label_mask = np.array([[label in predicted_labels for label in labels]])
    targets = np.array([[label in true_labels for label in labels]])
    return 1 - float(compute_row_f1(label_mask, targets)[0])
