"""Checks a raw input's type and size, and decodes it. Requests and manifests share this path."""

from typing import Any

from sigmafuse.core.errors import InputError, TooLargeError
from sigmafuse.core.limits import Limits
from sigmafuse.modalities.base import RawInput
from sigmafuse.modalities.registry import MODALITIES


def decode_input(name: str, raw: RawInput, limits: Limits) -> Any:
    """Decode `raw` as the modality `name`. Raise `InputError` if it is unreadable or too large."""
    check_input(name, raw, limits)
    return MODALITIES[name].decoder(raw, limits)


def check_input(name: str, raw: RawInput, limits: Limits) -> None:
    """Check the type and size of `raw`, which is cheap compared with decoding it."""
    if MODALITIES[name].is_file:
        if not isinstance(raw, bytes):
            raise InputError(name, "expected the bytes of a file")
        check_file_size(name, len(raw), limits)
    elif not isinstance(raw, str):
        raise InputError(name, "expected a string")
    elif len(raw) > (limit := limits.max_text_characters):
        raise TooLargeError(name, f"{len(raw):,} characters; the limit is {limit:,}")


def check_file_size(name: str, size: int, limits: Limits) -> None:
    if size > limits.max_file_bytes:
        raise TooLargeError(name, f"{size:,} bytes; the limit is {limits.max_file_bytes:,}")


def is_missing(raw: RawInput | None) -> bool:
    """Return whether `raw` counts as not sent: an empty file, or a text of only whitespace."""
    return not raw or (isinstance(raw, str) and raw.isspace())
