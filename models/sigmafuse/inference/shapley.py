"""Computes each modality's Shapley value, which is exact because every subset has a prediction."""

from math import comb

from sigmafuse.bundle.calibration import Calibration
from sigmafuse.core.results import Contribution, Result
from sigmafuse.inference.labels import LabelSet
from sigmafuse.uncertainty.probabilities import get_base_rates


def compute_contributions(
    result: Result, label_set: LabelSet, calibration: Calibration
) -> dict[str, Contribution]:
    """Return the contribution for each predicted label, or else for the most probable label."""
    prior = get_base_rates(calibration, len(label_set.labels), label_set.task)
    base_rates = dict(zip(label_set.labels, prior.tolist(), strict=True))
    explained_labels = result.prediction.labels or list(result.prediction.probabilities)[:1]
    return {
        label: _compute_contribution(result, label, base_rates[label]) for label in explained_labels
    }


def _compute_contribution(result: Result, label: str, base_rate: float) -> Contribution:
    probabilities_by_subset = {frozenset[str](): base_rate} | {
        frozenset(subset.split("+")): answer.probabilities[label]
        for subset, answer in result.subsets.items()
    }
    modality_count = len(result.modalities)
    shapley_values = {
        name: sum(
            (probabilities_by_subset[coalition | {name}] - probability)
            / (modality_count * comb(modality_count - 1, len(coalition)))
            for coalition, probability in probabilities_by_subset.items()
            if name not in coalition
        )
        for name in result.modalities
    }
    return Contribution(base_rate=base_rate, added=shapley_values)
