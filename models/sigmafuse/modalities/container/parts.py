"""Splits concatenated files into their parts, because FFmpeg would read only the first one."""

import re
from collections.abc import Iterator
from itertools import islice, pairwise

from sigmafuse.core.errors import TooLargeError
from sigmafuse.modalities.container.framing import (
    get_declared_end,
    is_mp4,
    is_wav,
    read_mp4_boxes,
)
from sigmafuse.modalities.container.mp3 import find_mp3_starts, skip_id3_tags
from sigmafuse.modalities.container.mpegts import find_mpegts_starts, is_mpegts
from sigmafuse.modalities.container.wav import merge_wav_parts

_MAX_PARTS = 1000  # each is opened separately
_MAX_HEADERS = 100_000  # one WAV header for every 20 ms of the default duration limit
_HEADER_PATTERNS = [
    re.compile(header, re.DOTALL)
    for header in (
        rb"RIFF.{4}WAVE",
        rb"RF64.{4}WAVE",
        rb"riff\x2e\x91\xcf\x11",  # Wave64
        rb"RIFF.{4}AVI LIST",
        rb"FLV\x01.\0\0\0\x09\0{4}",
        rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11",  # ASF
        rb"FORM.{4}AIF[FC]",
        rb"caff\0\x01\0\0desc",
        rb"\.snd\0\0.{6}\0\0\0[\x01-\x1b]\0",
        rb"#!AMR(?:-WB)?\n",
        rb"fLaC[\0\x80]\0\0\x22",
        rb"\x1a\x45\xdf\xa3.{1,48}?\x42\x82.{1,8}?(?:webm|matroska)",
    )
]
_OGG_PAGE = b"OggS\0"
_OGG_FIRST_PAGE_PATTERN = re.compile(rb"OggS\0\x02\0{8}")


def split_parts(data: bytes, field: str) -> list[bytes]:
    """Return the self-contained files in `data`. An ordinary file is returned without a copy."""
    max_count = _MAX_HEADERS if is_wav(data) else _MAX_PARTS
    starts = [0, *islice(_find_starts(data), max_count)]
    _check_part_count(len(starts), max_count, field)
    parts = [data[start:end] for start, end in pairwise([*starts, len(data)])]
    if is_wav(data):
        parts = merge_wav_parts(parts)
        _check_part_count(len(parts), _MAX_PARTS, field)
    return parts


def _check_part_count(count: int, max_count: int, field: str) -> None:
    if count > max_count:
        raise TooLargeError(field, f"more than the limit of {max_count:,} concatenated files")


def _find_starts(data: bytes) -> Iterator[int]:
    """Yield the offset of each part after the first. All parts have the format of the first."""
    if is_mp4(data):
        return _find_mp4_starts(data)
    if is_mpegts(data):
        return find_mpegts_starts(data)
    if data.startswith(_OGG_PAGE):
        return _find_ogg_starts(data)
    header_offset = skip_id3_tags(data)
    for pattern in _HEADER_PATTERNS:
        if header := pattern.match(data, header_offset):
            return _find_repeated_headers(data, header)
    return find_mp3_starts(data)


def _find_repeated_headers(data: bytes, header: re.Match[bytes]) -> Iterator[int]:
    while match := header.re.search(
        data, max(header.end(), get_declared_end(data, header.start()) or 0)
    ):
        header = match
        yield header.start()


def _find_mp4_starts(data: bytes) -> Iterator[int]:
    has_movie = False
    for box_type, start, _ in read_mp4_boxes(data):
        if box_type == b"ftyp" and has_movie:
            has_movie = False
            yield start
        has_movie |= box_type == b"moov"


def _find_ogg_starts(data: bytes) -> Iterator[int]:
    """A file starts with one beginning-of-stream page for each of its streams."""
    pages = islice(_OGG_FIRST_PAGE_PATTERN.finditer(data), _MAX_HEADERS)
    for previous_page, page in pairwise(pages):
        if data.find(_OGG_PAGE, previous_page.end(), page.start()) >= 0:
            yield page.start()
