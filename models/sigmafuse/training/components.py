"""Measures each component's own validation score, and its weight in the prediction."""

import torch

from sigmafuse.core.results import Component
from sigmafuse.nn.fusion import Fusion
from sigmafuse.training.example_source import ExampleSource
from sigmafuse.training.fit_mixture import HeldOutScores
from sigmafuse.uncertainty.probabilities import (
    compute_probabilities,
    get_label_thresholds,
    select_labels,
)
from sigmafuse.uncertainty.scores import compute_primary_score
from sigmafuse.uncertainty.temperature import fit_temperature


def describe_components(
    fusion: Fusion, held_out: HeldOutScores, source: ExampleSource
) -> list[Component]:
    """Use the largest subset of each clean validation row.

    A weight is the component's fraction of the logits' standard deviation over the labels.
    """
    is_clean = ~held_out.examples.is_corrupted
    examples = held_out.examples.take(is_clean)
    subsets = examples.get_full_subsets(fusion.membership)
    weighted = fusion.components.weight_scores(held_out.scores[is_clean])
    scores = weighted[torch.arange(len(subsets)), :, subsets]  # [rows, components, labels]
    spreads = (
        (scores.square().mean(-1) if source.task == "multi-label" else scores.var(-1))
        .sqrt()
        .mean(0)
    )
    targets, components = source.targets[examples.rows].numpy(), []
    for index, name in enumerate(fusion.component_names):
        # At this scale, the component alone replaces the sum of all of them.
        scale = spreads.sum() / spreads[index].clamp_min(1e-9)
        logits = (scale * scores[:, index] + source.compute_prior_logits()).numpy()
        calibration = fit_temperature(logits, targets, source.task)
        probabilities = compute_probabilities(logits, calibration, source.task)
        mask = select_labels(probabilities, get_label_thresholds(calibration), source.task)
        components.append(
            Component(
                name=name,
                weight=round(float(spreads[index] / spreads.sum().clamp_min(1e-9)), 3),
                validation_score=round(compute_primary_score(mask, targets, source.task), 3),
            )
        )
    return components
