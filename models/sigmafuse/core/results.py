"""The schema of a model's result for one sample. This module imports no model library."""

from typing import Literal

from pydantic import BaseModel, Field

Task = Literal["single-label", "multi-label"]
ReviewCode = Literal[
    "unsure", "conflicting", "degraded", "unfamiliar", "partially_read", "not_calibrated"
]
# The warnings which mean that part of an input was not read, each with its modality.
PARTIAL_READING_MODALITIES = {
    "first_frame_only": "image",
    "text_truncated": "text",
    "audio_skipped": "audio",
    "transcript_truncated": "audio",
    "transcript_incomplete": "audio",
}


def is_none(value: object) -> bool:
    return value is None


class Notice(BaseModel):
    """A warning about the request, for example that an input was truncated or ignored."""

    code: str
    message: str


class ReviewReason(BaseModel):
    """One reason why a prediction needs human review."""

    code: ReviewCode
    message: str


class Contribution(BaseModel):
    """A label's probability, decomposed into `base_rate` plus the sum of the values in `added`."""

    base_rate: float
    added: dict[str, float] = Field(description="The Shapley value of each modality.")


class Transcript(BaseModel):
    """The transcript of the audio. The built-in model classifies audio by this text."""

    text: str = Field(description="The transcribed text. It is empty if no speech was detected.")
    language: str | None = Field(
        description="Whisper's language code, such as `en`. It is null if no speech was detected."
    )


class Component(BaseModel):
    """One of the parts whose label scores a trained model adds."""

    name: str
    weight: float = Field(description="Its fraction of the variation in the logits, from 0 to 1.")
    validation_score: float = Field(
        description="Its own validation accuracy, or macro-F1 for a multi-label task."
    )


class ModelIdentity(BaseModel):
    name: str
    version: str
    task: Task


class SubsetAnswer(BaseModel):
    """The prediction for one subset of the modalities, as if the request held only that subset."""

    labels: list[str] = Field(
        description="The predicted labels. A single-label model predicts exactly one."
    )
    probabilities: dict[str, float] = Field(
        description="The probability of each label, in descending order."
    )
    sigma: float = Field(
        description="The sigma of the fused tokens, on the same scale as `token_sigma`."
    )
    calibrated: bool = Field(description="Whether this subset was calibrated on held-out rows.")
    prediction_set: list[str] | None = Field(
        description="The conformal prediction set, which contains the true label with probability "
        "at least `coverage`. It is null if the subset is not calibrated."
    )
    needs_review: bool = Field(
        description="Whether the prediction needs human review. The model's `error_rate` bounds "
        "the error rate among predictions for which this is false."
    )
    review_reasons: list[ReviewReason]


class TokenValues(BaseModel):
    """One value for each image patch, word piece or audio interval."""

    shape: list[int]
    values: list[float] = Field(
        description="The value of each token, flattened from `shape` in row-major order.",
        repr=False,
    )
    spans: list[tuple[int, int]] | list[tuple[float, float]] | None = Field(
        default=None,
        exclude_if=is_none,
        description="The start and end of each token: character offsets in the original text, or "
        "seconds in the audio.",
    )
    times: list[float] | None = Field(
        default=None,
        exclude_if=is_none,
        description="The timestamp of each sampled video frame, in seconds.",
    )


class TokenSigma(TokenValues):
    """The uncertainty of each token. It is low for a token that is intact and informative."""

    mean: float


class Attribution(TokenValues):
    """How far hiding each token lowers the log odds of `label`. Positive values support it."""

    label: str


class Result(BaseModel):
    model: ModelIdentity
    modalities: list[str]
    prediction: SubsetAnswer = Field(
        description="The prediction for the subset of all modalities in the request."
    )
    subsets: dict[str, SubsetAnswer]
    token_sigma: dict[str, TokenSigma]
    disagreement: float | None = Field(
        description="The disagreement between the modalities' predictions, from 0 to 1. It is "
        "null if the request has only one modality."
    )
    transcript: Transcript | None = Field(default=None, exclude_if=is_none)
    warnings: list[Notice]
