"""The keyword arguments of `predict` and `explain`."""

from collections.abc import Sequence
from typing import Any, TypedDict

from sigmafuse.core.results import Task
from sigmaserve.client.media import (
    FILE_FIELDS,
    AudioInput,
    FileInput,
    FrameSequence,
    ImageInput,
    to_file_bytes,
)
from sigmaserve.schemas import ModalityName, PredictRequest, ResponsePart


class RequestFields(TypedDict, total=False):
    """The fields of the HTTP request. A string in `image`, `audio` or `video` is a file path."""

    image: FileInput | ImageInput | None
    text: str | None
    audio: FileInput | AudioInput | None
    video: FileInput | FrameSequence | tuple[FrameSequence, float] | None
    video_sound: bool | None
    labels: Sequence[str] | None
    task: Task | None
    coverage: float | None
    top_k: int | None
    include: Sequence[ResponsePart] | None
    degrade: float | None
    degrade_only: ModalityName | None
    model: str | None


def build_request(fields: RequestFields) -> PredictRequest:
    """Validate `fields` as the server does, so that an invalid request is never uploaded."""
    values: dict[str, Any] = dict(fields)
    for name in FILE_FIELDS:
        value = values.get(name)
        is_missing = value is None or (isinstance(value, str) and not value)
        if not is_missing:
            values[name] = to_file_bytes(name, value)
    return PredictRequest.from_fields(values.items())
