"""The limits on a request body that follow from the limits on one sample."""

from sigmafuse.core.errors import TooLargeError
from sigmafuse.core.limits import Limits

MEDIA_FIELDS = ("image", "audio", "video")
_MAX_BYTES_PER_CHARACTER = 12  # a JSON surrogate pair, or four percent-encoded bytes
_MAX_BYTES_PER_LABEL = 4096
_EXTRA_ITEM_COUNT = 1000  # for the other fields, and for blank or duplicate labels
_ITEMS_PER_EXTRA_SAMPLE = 50


def get_max_non_media_bytes(limits: Limits) -> int:
    """Return the size of a text and labels at their limits, in the longest encoding."""
    return (
        _MAX_BYTES_PER_CHARACTER * limits.max_text_characters
        + _MAX_BYTES_PER_LABEL * limits.max_labels
    )


def get_max_body_bytes(limits: Limits) -> int:
    """All files of a request share `max_file_bytes`, so `Content-Length` suffices to refuse it."""
    return limits.max_file_bytes + get_max_non_media_bytes(limits)


def get_max_item_count(limits: Limits, sample_count: int = 1) -> int:
    """Return how many fields and list items a body may have in total."""
    return limits.max_labels + _EXTRA_ITEM_COUNT + _ITEMS_PER_EXTRA_SAMPLE * (sample_count - 1)


def check_body_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise TooLargeError(
            "body",
            f"it has at least {size:,} bytes, above the limit of {max_bytes:,} bytes "
            "(--max-file-bytes plus an allowance for text and labels)",
        )


def check_non_media_size(size: int, field: str, limits: Limits) -> None:
    if size > (limit := get_max_non_media_bytes(limits)):
        raise TooLargeError(
            field,
            f"the part of the body that is not media exceeds the limit of {limit:,} bytes, "
            "which follows from --max-text-characters and --max-labels",
        )


def check_item_count(count: int, field: str, limits: Limits, sample_count: int = 1) -> None:
    if count > (limit := get_max_item_count(limits, sample_count)):
        raise TooLargeError(
            field,
            f"the body has more than {limit:,} fields and list items; "
            f"for labels, the limit is {limits.max_labels:,} (--max-labels)",
        )
