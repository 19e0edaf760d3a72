"""Finds and explains the predictions with the highest confidence-weighted loss."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel, Field

from sigmafuse.core.arrays import Array
from sigmafuse.core.results import ReviewReason
from sigmafuse.data.rows import Row
from sigmafuse.inference.heatmaps import combine_heatmaps, draw_sigma_heatmaps
from sigmafuse.inference.labels import LabelSet
from sigmafuse.inference.predictor import Predictor
from sigmafuse.uncertainty.predictions import Predictions
from sigmafuse.uncertainty.scores import compute_row_f1

_MAX_MISTAKES = 8


class Mistake(BaseModel):
    row: int
    labels: Sequence[str]
    predicted: dict[str, dict[str, float]]  # each predicted label's probability, by subset
    review_reasons: list[ReviewReason]
    heatmaps: bytes = Field(exclude=True)  # a PNG image


def find_worst_mistakes(
    predictor: Predictor,
    label_set: LabelSet,
    rows: Sequence[Row],
    predictions: Predictions,
    targets: Array,
) -> list[Mistake]:
    weighted_losses = np.zeros(len(rows))
    # Subsets are ordered by size, so each row ends with the value of its largest subset.
    for subset in predictions.outputs.subset_index:
        losses = 1 - compute_row_f1(predictions.get_label_mask(subset), targets)
        weighted_losses = np.where(
            predictions.outputs.has_subset(subset),
            predictions.get_confidence(subset) * losses,
            weighted_losses,
        )
    worst_indices = np.argsort(-weighted_losses, kind="stable")[:_MAX_MISTAKES].tolist()
    return [
        _explain_mistake(predictor, label_set, rows[index])
        for index in worst_indices
        if weighted_losses[index]
    ]


def _explain_mistake(predictor: Predictor, label_set: LabelSet, row: Row) -> Mistake:
    sample = predictor.preprocessor.preprocess(
        {modality: row.read_raw(modality) for modality in row.cells}, video_sound=False
    )
    [result] = predictor.predict_batch([sample], label_set)
    return Mistake(
        row=row.location.number,
        labels=row.labels,
        predicted={
            subset: {label: prediction.probabilities[label] for label in prediction.labels}
            for subset, prediction in result.subsets.items()
            if subset in result.modalities or prediction == result.prediction
        },
        review_reasons=result.prediction.review_reasons,
        heatmaps=combine_heatmaps(draw_sigma_heatmaps(sample, result, predictor.metadata)),
    )
