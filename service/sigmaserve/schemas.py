"""The bodies of requests and responses. This module imports no model library."""

import base64
import re
import string
from collections.abc import Hashable, Iterable
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    FailFast,
    Field,
    PositiveInt,
    ValidationError,
)

from sigmafuse.core.errors import InputError
from sigmafuse.core.limits import Limits
from sigmafuse.core.results import (
    Attribution,
    Component,
    Contribution,
    ModelIdentity,
    Notice,
    SubsetAnswer,
    Task,
    TokenSigma,
    Transcript,
    is_none,
)
from sigmafuse.modalities.text.decode import replace_surrogates
from sigmaserve.notebook import render_html

ModalityName = Literal["image", "text", "audio", "video"]
ResponsePart = Literal["subsets", "token_sigma", "heatmaps", "contributions", "attributions"]
MAX_BATCH_ITEMS = 1000
_MODALITY_NAMES = get_args(ModalityName)
_MAX_SHORT_TEXT_LENGTH = 1000
_WHITESPACE = string.whitespace.encode()
_DATA_URI_PREFIX = re.compile(r"data:[^,]{0,200};base64,", re.IGNORECASE)


def _decode_base64(value: object) -> object:
    if not isinstance(value, str):
        return value
    if prefix := _DATA_URI_PREFIX.match(value):
        value = value[prefix.end() :]
    try:
        encoded = value.encode("ascii").translate(None, _WHITESPACE).rstrip(b"=")
        return base64.b64decode(encoded + b"=" * (-len(encoded) % 4), b"-_", validate=True)
    except ValueError:
        raise ValueError(
            "expected an uploaded file (with curl, put @ before its path), base64 or a data URI; "
            "URLs and paths are never opened"
        ) from None


def _reject_surrogates(text: str) -> str:
    if replace_surrogates(text) != text:
        raise ValueError("not valid Unicode: it contains an unpaired surrogate")
    return text


FileContent = Annotated[bytes, BeforeValidator(_decode_base64)]
UnicodeText = Annotated[str, AfterValidator(replace_surrogates)]


class PredictRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    image: FileContent | None = Field(
        None, description="An image file. In JSON, send base64 or a data URI."
    )
    text: UnicodeText | None = None
    audio: FileContent | None = Field(
        None, description="An audio file, sent in the same way as `image`."
    )
    video: FileContent | None = Field(
        None, description="A video file, sent in the same way as `image`."
    )
    video_sound: bool | None = Field(
        None,
        description="Whether the video's sound track is used as the audio if `audio` is not sent. "
        "The default is true, unless the server runs with `--no-video-sound`.",
    )
    labels: Annotated[list[UnicodeText], FailFast()] | None = Field(
        None, description="The candidate labels. Only the built-in model accepts them."
    )
    task: Task | None = Field(
        None, description="The classification task. Only the built-in model can change it."
    )
    coverage: float | None = Field(
        None,
        gt=0,
        lt=1,
        description="The probability that a prediction set contains the true label. "
        "The default is 0.9.",
    )
    top_k: PositiveInt | None = Field(
        None, description="The number of highest probabilities to return for each subset."
    )
    include: Annotated[list[ResponsePart], FailFast()] | None = Field(
        None, description="The optional response parts to return. The default is all of them."
    )
    degrade: float | None = Field(
        None,
        ge=0,
        le=1,
        description="The severity of a deliberate corruption of the input, from 0 (none) to 1.",
    )
    degrade_only: ModalityName | None = Field(
        None, description="The modality that `degrade` corrupts. The default is all of them."
    )

    model: UnicodeText | None = Field(
        None, description="The name of the model to use. The default is the first one served."
    )

    @classmethod
    def from_fields(cls, fields: Iterable[tuple[str, Any]]) -> Self:
        """Validate (name, value) pairs, or raise `InputError`. An empty value is ignored."""
        seen_names, values = set(), {}
        for name, value in fields:
            if name in seen_names:
                raise InputError(name, "was sent more than once; a request holds one sample")
            seen_names.add(name)
            if value is None or (isinstance(value, str | bytes) and not value):
                continue
            if name not in cls.model_fields:
                field_names = ", ".join(cls.model_fields)
                raise InputError(name[:60], f"unknown field; the fields are {field_names}")
            values[name] = value
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first_error = error.errors(include_input=False)[0]
            cause = first_error["msg"].removeprefix("Value error, ")
            raise InputError(str(first_error["loc"][0]), cause) from None

    @property
    def inputs(self) -> dict[str, bytes | str]:
        """The inputs that were sent, by modality."""
        return {name: raw for name in _MODALITY_NAMES if (raw := getattr(self, name))}

    @property
    def uses_default_labels(self) -> bool:
        """Whether the model's default label set applies, which needs no work to resolve."""
        return not (self.labels or self.task)

    @property
    def batch_key(self) -> Hashable:
        """Short texts with equal keys can share all stages. It is `None` for other requests."""
        if self.image or self.audio or self.video or len(self.text or "") > _MAX_SHORT_TEXT_LENGTH:
            return None
        return self.model, tuple(self.labels or ()), self.task, self.coverage

    def with_defaults(self, defaults: Self) -> Self:
        """Return a request that takes each field that this one lacks from `defaults`."""
        return defaults.model_copy(
            update={name: getattr(self, name) for name in self.model_fields_set}
        )

    @property
    def severities(self) -> dict[str, float]:
        """The corruption severity of each modality that `degrade` applies to."""
        names = [self.degrade_only] if self.degrade_only else _MODALITY_NAMES
        return dict.fromkeys(names, self.degrade) if self.degrade else {}


class PredictResponse(BaseModel):
    model: ModelIdentity
    modalities: list[str]
    prediction: SubsetAnswer = Field(
        description="The prediction from all modalities that were sent."
    )
    subsets: dict[str, SubsetAnswer] | None = Field(None, exclude_if=is_none)
    token_sigma: dict[str, TokenSigma] | None = Field(None, exclude_if=is_none)
    disagreement: float | None = Field(
        description="The disagreement between the modalities, from 0 to 1. "
        "It is null if only one modality was sent."
    )
    transcript: Transcript | None = Field(None, exclude_if=is_none)
    degraded_text: str | None = Field(
        None,
        exclude_if=is_none,
        description="The text after `degrade` corrupted it. Token spans index into this text.",
    )
    warnings: list[Notice]

    def _repr_html_(self) -> str:
        return render_html(self)


class ExplainResponse(PredictResponse):
    heatmaps: dict[str, str] | None = Field(
        None,
        exclude_if=is_none,
        repr=False,
        description="The sigma heatmap of each modality, as a PNG data URI.",
    )
    attributions: dict[str, Attribution] | None = Field(
        None,
        exclude_if=is_none,
        description="For each modality, how much each token supports the predicted label.",
    )
    attribution_heatmaps: dict[str, str] | None = Field(
        None,
        exclude_if=is_none,
        repr=False,
        description="The attributions of each modality, drawn as a PNG data URI.",
    )
    contributions: dict[str, Contribution] | None = Field(
        None,
        exclude_if=is_none,
        description="The contributions of the modalities to each predicted label.",
    )


class ModelResponse(ModelIdentity):
    labels: list[str]
    accepts_labels: bool = Field(description="Whether a request may specify `labels`.")
    modalities: list[str]
    encoders: dict[str, str]
    finetuned: list[str] = Field([], description="The modalities whose encoders were fine-tuned.")
    components: list[Component] = Field(
        [],
        description="The parts of a model that was trained in bundle format 4.",
    )
    calibrated: dict[str, bool] = Field(description="Whether each modality subset is calibrated.")
    error_rate: float = Field(
        description="The maximum error rate among predictions that are accepted without review."
    )
    sigma_scale: dict[str, tuple[float, float]] = Field(
        description="For each modality, the sigma values that heatmaps show as blue and as red."
    )
    limits: Limits
    backend: str
    device: str
    precision: dict[str, str] = Field(description="The precision of each modality's encoder.")


class ModelListResponse(BaseModel):
    models: list[ModelResponse] = Field(description="The first model is the default.")


class Health(BaseModel):
    status: str


class Problem(BaseModel):
    """An error response, in the problem details format of RFC 9457."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    field: str | None = Field(None, exclude_if=is_none)


# A response must repeat an ID exactly, so its surrogates cannot be replaced.
ItemId = Annotated[str, AfterValidator(_reject_surrogates)] | int | None


class BatchPrediction(PredictResponse):
    id: ItemId = Field(description="The item's `id`, or null if it has none.")


class BatchFailure(BaseModel):
    id: ItemId
    error: Problem


class BatchResponse(BaseModel):
    results: list[BatchPrediction | BatchFailure] = Field(description="In the order of `items`.")
