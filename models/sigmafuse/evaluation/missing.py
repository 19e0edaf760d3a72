"""Measures the score against the fraction of rows that lack a modality, as in the SCP paper."""

from collections.abc import Mapping, Sequence

import numpy as np
from pydantic import BaseModel
from scipy.integrate import simpson

from sigmafuse.core.arrays import Array
from sigmafuse.core.results import Task
from sigmafuse.core.subsets import enumerate_subsets
from sigmafuse.uncertainty.predictions import Predictions
from sigmafuse.uncertainty.scores import compute_primary_score

MISSING_RATES = np.arange(11) / 10


class MissingCurve(BaseModel):
    rates: list[float] = MISSING_RATES.tolist()
    scores: list[float]
    area: float  # the area under the curve, by Simpson's rule


def measure_missing_curves(predictions: Predictions, targets: Array) -> dict[str, MissingCurve]:
    """Return each case's curve, on the rows that have the largest subset that any row has."""
    outputs = predictions.outputs
    full_subset = [subset for subset in outputs.subset_index if outputs.has_subset(subset).any()][
        -1
    ]
    modalities, row_mask = full_subset.split("+"), outputs.has_subset(full_subset)
    if len(modalities) == 1:
        return {}
    label_masks = {
        subset: predictions.get_label_mask(subset)[row_mask]
        for subset in enumerate_subsets(modalities)
    }
    return {
        case: compute_missing_curve(
            label_masks, targets[row_mask], predictions.task, missing_modalities
        )
        for case, missing_modalities in enumerate_missing_cases(modalities).items()
    }


def enumerate_missing_cases(modalities: Sequence[str]) -> dict[str, Sequence[str]]:
    """Return, by the name of each case, the modalities of which an incomplete row lacks one."""
    mixed_case = "missing-both" if len(modalities) == 2 else "missing-any"
    return {**{f"missing-{name}": [name] for name in modalities}, mixed_case: modalities}


def compute_missing_curve(
    label_masks: Mapping[str, Array], targets: Array, task: Task, missing_modalities: Sequence[str]
) -> MissingCurve:
    """`label_masks` holds each subset's predictions [rows, labels], with the full subset last.

    Each score uses the expected counts over which rows lack which of `missing_modalities`, so the
    curve has no sampling noise from that choice.
    """
    full_subset = list(label_masks)[-1]
    reduced_subsets = [
        "+".join(name for name in full_subset.split("+") if name != missing_modality)
        for missing_modality in missing_modalities
    ]
    full_mask = label_masks[full_subset]
    reduced_mask = np.mean([label_masks[subset] for subset in reduced_subsets], 0)
    scores = [
        compute_primary_score((1 - rate) * full_mask + rate * reduced_mask, targets, task)
        for rate in MISSING_RATES
    ]
    return MissingCurve(scores=scores, area=simpson(scores, x=MISSING_RATES))
