"""Converts the engine's outputs to calibrated results."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np

from sigmafuse.bundle.calibration import Calibration
from sigmafuse.bundle.metadata import BundleMetadata
from sigmafuse.core.arrays import Array
from sigmafuse.core.formatting import format_percent
from sigmafuse.core.results import (
    ModelIdentity,
    Notice,
    Result,
    ReviewCode,
    ReviewReason,
    SubsetAnswer,
    TokenSigma,
)
from sigmafuse.core.subsets import enumerate_subsets
from sigmafuse.engine.messages import EngineOutput, stack_outputs
from sigmafuse.inference.labels import LabelSet
from sigmafuse.inference.preprocessing import PreprocessedSample
from sigmafuse.modalities.base import EncoderInputs
from sigmafuse.uncertainty.conformal import compute_prediction_sets, get_score_threshold
from sigmafuse.uncertainty.predictions import Predictions
from sigmafuse.uncertainty.review import ReviewFlag, ReviewPolicy

_REVIEW_MESSAGES: dict[ReviewCode, str] = {
    "unsure": "The confidence is too low to keep the error rate under {error_rate}.",
    "conflicting": "The {modalities} point to different labels.",
    "degraded": "The {modalities} is too damaged or too empty to trust.",
    "unfamiliar": "The {modalities} is unlike the training data.",
    "partially_read": "Only part of the {modalities} was read, which calibration did not cover.",
    "not_calibrated": "The error rate of this prediction is unknown; see `sigmaserve calibrate`.",
}
_NOTHING_CERTIFIED_MESSAGE = (
    "The calibration rows certify no prediction from this subset at an error rate of {error_rate}."
)


class Postprocessor:
    def __init__(self, metadata: BundleMetadata, calibration: Calibration) -> None:
        self.calibration = calibration
        self.version = metadata.version
        self._name = metadata.name
        self._modalities = list(metadata.modalities)

    def postprocess(
        self,
        samples: Sequence[PreprocessedSample],
        outputs: Sequence[EngineOutput],
        label_set: LabelSet,
        coverage: float,
    ) -> list[Result]:
        """Return each sample's result. Samples with equal modalities share the array operations."""
        indices_by_modalities = defaultdict(list)
        for index, sample in enumerate(samples):
            indices_by_modalities[tuple(sample.encoder_inputs)].append(index)
        results: dict[int, Result] = {}
        for indices in indices_by_modalities.values():
            group = [(samples[index], outputs[index]) for index in indices]
            group_results = self._postprocess_group(group, label_set, coverage)
            results.update(zip(indices, group_results, strict=True))
        return [results[index] for index in range(len(samples))]

    def _postprocess_group(
        self,
        group: Sequence[tuple[PreprocessedSample, EngineOutput]],
        label_set: LabelSet,
        coverage: float,
    ) -> Iterator[Result]:
        modalities = list(group[0][0].encoder_inputs)
        full_subset = "+".join(modalities)
        outputs = stack_outputs(self._modalities, [output for _, output in group])
        predictions = Predictions(outputs, self.calibration, label_set.task)
        policy = ReviewPolicy(predictions)
        answers = {
            subset: self._build_answers(predictions, policy, subset, label_set.labels, coverage)
            for subset in enumerate_subsets(modalities)
        }
        disagreement = policy.get_disagreement(full_subset) if len(modalities) > 1 else None
        identity = ModelIdentity(name=self._name, version=self.version, task=label_set.task)
        coverage_warnings = self._build_coverage_warnings(answers, coverage)
        for row, (sample, output) in enumerate(group):
            speech_warnings = output.speech.warnings if output.speech else ()
            yield Result(
                model=identity,
                modalities=modalities,
                prediction=answers[full_subset][row],
                subsets={subset: rows[row] for subset, rows in answers.items()},
                token_sigma={
                    name: _build_token_sigma(output.token_sigma[name], inputs)
                    for name, inputs in sample.encoder_inputs.items()
                },
                disagreement=None if disagreement is None else disagreement[row],
                transcript=output.speech.transcript if output.speech else None,
                warnings=[*sample.warnings, *speech_warnings, *coverage_warnings],
            )

    def _build_answers(
        self,
        predictions: Predictions,
        policy: ReviewPolicy,
        subset: str,
        labels: Sequence[str],
        coverage: float,
    ) -> list[SubsetAnswer]:
        """Return one answer for each row, with its labels in descending order of probability."""
        probabilities = predictions.get_probabilities(subset)
        order = np.argsort(-probabilities, kind="stable")
        row_indices = np.arange(len(order))[:, None]

        def sort_columns(array: Array) -> list[list[Any]]:
            rows: list[list[Any]] = array[row_indices, order].tolist()
            return rows

        sorted_probabilities = sort_columns(probabilities)
        label_masks = sort_columns(predictions.get_label_mask(subset))
        set_masks = None
        if subset in self.calibration.subsets:
            set_masks = sort_columns(compute_prediction_sets(predictions, subset, coverage))
        sigmas = predictions.get_sigma(subset).tolist()
        reason_masks = [
            (self._build_review_reason(subset, flag), mask)
            for flag in policy.get_flags(subset)
            if any(mask := flag.mask.tolist())
        ]
        answers = []
        for row, label_indices in enumerate(order.tolist()):
            names = [labels[index] for index in label_indices]
            reasons = [reason for reason, mask in reason_masks if mask[row]]
            answers.append(
                SubsetAnswer(
                    labels=list(compress(names, label_masks[row])),
                    probabilities=dict(zip(names, sorted_probabilities[row], strict=True)),
                    sigma=sigmas[row],
                    calibrated=set_masks is not None,
                    prediction_set=list(compress(names, set_masks[row])) if set_masks else None,
                    needs_review=bool(reasons),
                    review_reasons=reasons,
                )
            )
        return answers

    def _build_review_reason(self, subset: str, flag: ReviewFlag) -> ReviewReason:
        template = _REVIEW_MESSAGES[flag.code]
        if flag.code == "unsure" and not self.calibration.subsets[subset].acceptance.share:
            template = _NOTHING_CERTIFIED_MESSAGE
        message = template.format(
            error_rate=format_percent(self.calibration.error_rate),
            modalities=" and the ".join(flag.modalities),
        )
        return ReviewReason(code=flag.code, message=message)

    def _build_coverage_warnings(self, subsets: Iterable[str], coverage: float) -> list[Notice]:
        return [
            Notice(
                code="too_few_calibration_rows",
                message=f"The prediction set of {subset} holds every label: a coverage of "
                f"{coverage} needs {math.ceil(coverage / (1 - coverage) - 1e-6):,} calibration "
                f"rows, and it had {calibration.sets.rows:,}.",
            )
            for subset in subsets
            if (calibration := self.calibration.subsets.get(subset))
            and get_score_threshold(calibration.sets, coverage) == -math.inf
        ]


def _build_token_sigma(sigma: Array, inputs: EncoderInputs) -> TokenSigma:
    values = sigma.astype(np.float64)
    return TokenSigma(
        mean=values.sum() / len(values),  # several times faster than `mean` on short arrays
        shape=inputs.shape,
        values=values.round(5).tolist(),
        spans=inputs.spans,
        times=inputs.times,
    )
