"""Rewrites a streamed WAV file, of which FFmpeg would read only what the first header declares."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from sigmafuse.modalities.container.framing import (
    MIN_PLACEHOLDER_SIZE,
    is_truncated,
    read_wav_chunks,
)

_MAX_HEADER_CHUNKS = 32
_MAX_TRAILER_BYTES = 2048  # more unidentified bytes after the `data` chunk are samples
_TAG_PATTERN = re.compile(rb"\0?(ID3|TAG|APETAGEX|LIST)|\0*+\Z")
_CHUNK_HEADER_PATTERN = re.compile(rb"\0?[\w ]{4}(?P<size>.{4})", re.DOTALL)
_UNKNOWN_SIZE = b"\xff" * 4


class _Payload(NamedTuple):
    format_chunk: bytes
    samples: memoryview
    is_complete_in_header: bool  # whether the header declares all of `samples`


def merge_wav_parts(parts: list[bytes]) -> list[bytes]:
    """Return one file for each run of `parts` with the same sample format."""
    if is_truncated(parts[-1]):
        return parts[-1:]  # opening it raises the error
    payloads = [payload for part in parts if (payload := _read_payload(part))]
    if len(payloads) < len(parts) or (len(parts) == 1 and payloads[0].is_complete_in_header):
        return parts
    return list(_build_files(payloads))


def _build_files(payloads: Iterable[_Payload]) -> Iterator[bytes]:
    for format_chunk, group in groupby(payloads, lambda payload: payload.format_chunk):
        header = b"RIFF%bWAVE%bdata%b" % (_UNKNOWN_SIZE, format_chunk, _UNKNOWN_SIZE)
        yield b"".join([header, *(payload.samples for payload in group)])


def _read_payload(part: bytes) -> _Payload | None:
    """Return `None` if the header of `part` is incomplete."""
    format_chunk = b""
    for chunk_type, start, size in read_wav_chunks(part, _MAX_HEADER_CHUNKS):
        if chunk_type == b"fmt ":
            format_chunk = part[start - 8 : start + size + size % 2]
        elif chunk_type == b"data" and format_chunk:
            is_placeholder = not size or size >= MIN_PLACEHOLDER_SIZE
            is_stale = not is_placeholder and _has_samples_at(part, start + size)
            end = len(part) if is_placeholder or is_stale else start + size
            if not size and part.startswith(b"LIST", start):
                end = start
            # A partial sample frame would misalign the samples of all later parts.
            end = min(end, len(part))
            end -= (end - start) % (int.from_bytes(format_chunk[20:22], "little") or 1)
            return _Payload(format_chunk, memoryview(part)[start:end], not is_stale)
    return None


def _has_samples_at(part: bytes, offset: int) -> bool:
    """A recorder that was interrupted, or that cannot seek, leaves the size of its first write."""
    return len(part) - offset > _MAX_TRAILER_BYTES and not _is_metadata_at(part, offset)


def _is_metadata_at(part: bytes, offset: int) -> bool:
    header = _CHUNK_HEADER_PATTERN.match(part, offset)
    if header and header.end() + int.from_bytes(header["size"], "little") <= len(part):
        return True
    return bool(_TAG_PATTERN.match(part, offset))
