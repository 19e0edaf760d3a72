"""Attributes a prediction to tokens by occlusion (Zeiler and Fergus, 2014).

It runs the served model on variants of the sample, so it covers every component of any bundle.
"""

import numpy as np
from scipy.special import logit

from sigmafuse.core.results import Attribution, Result
from sigmafuse.engine.messages import stack_outputs
from sigmafuse.inference.labels import LabelSet
from sigmafuse.inference.predictor import BasePredictor
from sigmafuse.inference.preprocessing import PreprocessedSample
from sigmafuse.modalities.registry import MODALITIES
from sigmafuse.uncertainty.predictions import Predictions

_MIN_PROBABILITY = 1e-12


def compute_attributions(
    predictor: BasePredictor, sample: PreprocessedSample, label_set: LabelSet, result: Result
) -> dict[str, Attribution]:
    """Explain the most probable of the predicted labels, or else the most probable label."""
    prediction, inputs = result.prediction, sample.encoder_inputs
    label = next(iter(prediction.labels or prediction.probabilities))
    occlusions = {name: list(MODALITIES[name].occlude(inputs[name])) for name in inputs}
    variants = [
        inputs | {name: occlusion.inputs} for name in inputs for occlusion in occlusions[name]
    ]
    outputs = predictor.run_engine([inputs, *variants], label_set)
    batch = stack_outputs(list(predictor.metadata.modalities), outputs)
    predictions = Predictions(batch, predictor.calibration, label_set.task)
    probabilities = predictions.get_probabilities("+".join(inputs))[
        :, label_set.labels.index(label)
    ]
    log_odds = logit(probabilities.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
    drops, attributions = log_odds[0] - log_odds[1:], {}
    for name, entry in inputs.items():
        masks = np.array([occlusion.mask for occlusion in occlusions[name]])
        modality_drops, drops = np.split(drops, [len(masks)])
        # A region's drop is divided among its tokens by precision. Overlapping regions average.
        precisions = masks / outputs[0].token_sigma[name] ** 2
        values = (modality_drops / precisions.sum(1)) @ precisions / masks.sum(0)
        attributions[name] = Attribution(
            label=label,
            shape=entry.shape,
            values=values.round(5).tolist(),
            spans=entry.spans,
            times=entry.times,
        )
    return attributions
