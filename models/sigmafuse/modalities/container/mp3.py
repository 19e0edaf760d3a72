"""Reads the ID3 tags and Xing headers that delimit an MP3 file."""

import re
from collections.abc import Iterator

_ID3_HEADER = rb"ID3[\x02-\x04]\0.[\0-\x7f]{4}"
_FRAME_HEADER = rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb].."
# The last byte holds the flags. The frame count and the byte count follow, if they are present.
_XING_HEADER = _FRAME_HEADER + rb"(?:..)?\0{7,32}(?:Xing|Info)\0\0\0(?P<flags>.)"
_ID3_PATTERN = re.compile(_ID3_HEADER, re.DOTALL)
_FIRST_FRAME_PATTERN = re.compile(rb"\0*+(?P<header>%b)" % _FRAME_HEADER, re.DOTALL)
_XING_PATTERN = re.compile(_XING_HEADER, re.DOTALL)
_FILE_START_PATTERN = re.compile(_ID3_HEADER + b"|" + _XING_HEADER, re.DOTALL)
_MARKERS = (b"ID3", b"Xing", b"Info")
_XING_BYTES = 40  # after the frame header, up to the end of the marker
_HAS_FRAME_AND_BYTE_COUNTS = 0b11
_MAX_CONSECUTIVE_TAGS = 8


def skip_id3_tags(data: bytes, offset: int = 0) -> int:
    """Return the end of the ID3 tags at `offset`, whose sizes have seven bits per byte."""
    for _ in range(_MAX_CONSECUTIVE_TAGS):
        if not (header := _ID3_PATTERN.match(data, offset)):
            break
        size = sum(byte << 7 * index for index, byte in enumerate(reversed(header[0][6:])))
        offset = header.end() + size
    return offset


def find_mp3_starts(data: bytes) -> Iterator[int]:
    """Yield the offset of each MP3 file that is appended to the first one."""
    frame = _match_first_frame(data, 0)
    # Searching for literals is much faster than searching for the pattern.
    if frame and all(data.find(marker, frame.end() + _XING_BYTES) < 0 for marker in _MARKERS):
        return
    while frame and (match := _FILE_START_PATTERN.search(data, frame.end())):
        if frame := _match_first_frame(data, match.start()):
            yield match.start()


def has_all_declared_bytes(data: bytes) -> bool:
    """Return whether `data` has a Xing header with a byte count, and at least that many bytes."""
    frame = _match_first_frame(data, 0)
    xing = frame and _XING_PATTERN.match(data, frame.start("header"))
    if not xing or ~xing["flags"][0] & _HAS_FRAME_AND_BYTE_COUNTS:
        return False
    return 0 < int.from_bytes(data[xing.end() + 4 : xing.end() + 8]) <= len(data) - xing.start()


def _match_first_frame(data: bytes, offset: int) -> re.Match[bytes] | None:
    return _FIRST_FRAME_PATTERN.match(data, skip_id3_tags(data, offset))
