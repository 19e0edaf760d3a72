"""Distinguishes a JPEG that lacks only its end-of-image marker from a truncated one."""

import hashlib
import io
import re
from collections.abc import Iterator

from PIL import Image

from sigmafuse.core.memory import reserve_memory

_END_OF_IMAGE = b"\xff\xd9"
_MARKER_PATTERN = re.compile(rb"\xff[^\0\xff\xd0-\xd8]")  # excludes stuffing and restart markers
_FRAME_MARKERS = (0xC0, 0xC1, 0xC2)
_PROGRESSIVE_FRAME_MARKER = 0xC2
_SCAN_MARKER = 0xDA
_COEFFICIENT_COUNT = 64
_MAX_SEGMENTS = 10_000  # bounds the parsing time; real files have far fewer
_MAX_TRAILING_ZEROS = 4  # more are padding, which libjpeg would decode as scan data
_HASH_BYTES_PER_PIXEL = 12  # the image, and the two copies that `tobytes` makes
# Arbitrary scan data. It has every restart marker, because a file may end just before one.
_FILLER = b"".join(
    bytes((37 * index + marker) % 255 for index in range(512)) + bytes((0xFF, marker))
    for marker in [*range(0xD0, 0xD8)] * 2
)


def append_end_marker(data: bytes) -> bytes | None:
    """Return the JPEG `data` with its end-of-image marker, or `None` if it is truncated.

    libjpeg silently pads a scan that ends early. A scan is complete if appending data to it does
    not change the pixels.
    """
    data = data[: len(data.rstrip(b"\0")) + _MAX_TRAILING_ZEROS].removesuffix(b"\xff")
    if _has_all_scans(data) and _hash_pixels(data) == _hash_pixels(data + _FILLER):
        return data + _END_OF_IMAGE
    return None


def _hash_pixels(data: bytes) -> bytes:
    """Decode at half size. At smaller sizes, libjpeg ignores most coefficients."""
    with Image.open(io.BytesIO(data + _END_OF_IMAGE), formats=["JPEG"]) as image:
        image.draft(None, (max(1, image.width // 2), max(1, image.height // 2)))
        reserve_memory("image", _HASH_BYTES_PER_PIXEL * image.width * image.height)
        return hashlib.sha256(image.tobytes()).digest()


def _has_all_scans(data: bytes) -> bool:
    """Return whether the scans cover every coefficient of every component at full precision."""
    missing_coefficients: dict[int, set[int]] = {}
    is_progressive = False
    for marker, payload in _read_segments(data):
        if marker in _FRAME_MARKERS:
            is_progressive = marker == _PROGRESSIVE_FRAME_MARKER
            missing_coefficients = {
                component_id: set(range(_COEFFICIENT_COUNT)) for component_id in payload[6:18:3]
            }
        elif marker == _SCAN_MARKER and len(payload) > 3:
            first, last, approximation = payload[-3:] if is_progressive else (0, 63, 0)
            if not approximation & 0x0F:
                for component_id in payload[1:-3:2][:4]:
                    coefficients = missing_coefficients.get(component_id, set())
                    coefficients.difference_update(range(first, last + 1))
    return bool(missing_coefficients) and not any(missing_coefficients.values())


def _read_segments(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the marker and the payload of each complete segment."""
    offset = 0
    for _ in range(_MAX_SEGMENTS):
        if not (match := _MARKER_PATTERN.search(data, offset)):
            return
        offset = match.end() + int.from_bytes(data[match.end() : match.end() + 2])
        if offset <= len(data):
            yield match[0][1], data[match.end() + 2 : offset]
