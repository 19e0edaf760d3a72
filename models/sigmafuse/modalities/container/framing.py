"""Reads a container's chunk sizes, to detect the faults that FFmpeg does not report."""

import re
from collections.abc import Iterator

_MAX_CHUNKS = 100_000  # bounds the parsing time; real files have far fewer
# A muxer that writes to a pipe cannot seek, so it leaves a RIFF size of 0 or of about 2 or 4 GiB.
MIN_PLACEHOLDER_SIZE = 0x7FFF0000
_MP4_BOX_TYPES = (b"ftyp", b"moov", b"mdat", b"moof", b"wide", b"free")
_EXTERNAL_REFERENCE_PATTERN = re.compile(rb"dref\0{4}.{8}(url |urn |alis)\0{4}", re.DOTALL)
_OGG_HEADER_BYTES = 27
_MATROSKA_SIGNATURE = b"\x1a\x45\xdf\xa3"
_MATROSKA_SEGMENT_ID = b"\x18\x53\x80\x67"
_MAX_MATROSKA_HEADER_BYTES = 256


def is_wav(data: bytes) -> bool:
    return data[:4] == b"RIFF" and data[8:12] == b"WAVE"


def is_mp4(data: bytes) -> bool:
    return data[4:8] in _MP4_BOX_TYPES


def has_external_reference(data: bytes) -> bool:
    """Return whether a track of an MP4 or MOV file refers to media in another file."""
    return is_mp4(data) and any(
        _EXTERNAL_REFERENCE_PATTERN.search(data, start, end)
        for box_type, start, end in read_mp4_boxes(data)
        if box_type == b"moov"
    )


def is_truncated(data: bytes) -> bool:
    """Return whether the file ends before the declared end of one of its chunks."""
    if is_wav(data):
        # Only the `data` chunk is checked, because many muxers write a wrong size for the file.
        return any(
            chunk_type == b"data" and len(data) - start < size < MIN_PLACEHOLDER_SIZE
            for chunk_type, start, size in read_wav_chunks(data)
        )
    if data[:4] in (b"RIFF", b"FORM"):
        return len(data) + 8 < (get_declared_end(data, 0) or 0)
    if data[:4] == b".snd":
        header_size, size = int.from_bytes(data[4:8]), int.from_bytes(data[8:12])
        return len(data) - header_size < size < MIN_PLACEHOLDER_SIZE
    if is_mp4(data):
        # Only known box types are checked, because phones may append a trailer that is not a box.
        return any(
            box_type in _MP4_BOX_TYPES and end > len(data)
            for box_type, _, end in read_mp4_boxes(data)
        )
    if data[:4] == _MATROSKA_SIGNATURE:
        return _is_matroska_truncated(data)
    if data[:4] == b"OggS":
        return _is_ogg_truncated(data)
    return False


def get_declared_end(data: bytes, offset: int) -> int | None:
    """Return the end of the AVI, AIFF or Matroska file at `offset`, if its header declares one."""
    header = data[offset : offset + _MAX_MATROSKA_HEADER_BYTES]
    if header[:4] in (b"RIFF", b"FORM") and not is_wav(header):
        size = int.from_bytes(header[4:8], "little" if header[:4] == b"RIFF" else "big")
        return offset + 8 + size if size < MIN_PLACEHOLDER_SIZE else None
    if (
        header[:4] == _MATROSKA_SIGNATURE
        and (index := header.find(_MATROSKA_SEGMENT_ID, 0, -1)) > 0
    ):
        start, segment_size = _read_matroska_size(data, offset + index + 4)
        return None if segment_size is None else start + segment_size
    return None


def read_wav_chunks(data: bytes, max_count: int = _MAX_CHUNKS) -> Iterator[tuple[bytes, int, int]]:
    """Yield the type, content offset and declared size of each chunk, up to the `data` chunk."""
    offset = 12
    for _ in range(max_count):
        chunk_type = data[offset : offset + 4]
        size = int.from_bytes(data[offset + 4 : offset + 8], "little")
        yield chunk_type, offset + 8, size
        if chunk_type in (b"data", b""):
            return
        offset += 8 + size + size % 2


def read_mp4_boxes(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    """Yield the type, start offset and end offset of each top-level box of an MP4 or MOV file."""
    offset = 0
    for _ in range(_MAX_CHUNKS):
        size = int.from_bytes(data[offset : offset + 4])
        if size == 1:
            size = int.from_bytes(data[offset + 8 : offset + 16])
        if size < 8:
            return
        yield data[offset + 4 : offset + 8], offset, offset + size
        offset += size


def _is_matroska_truncated(data: bytes) -> bool:
    """Skip elements of known size, and enter those of unknown size, which browsers record."""
    offset = 0
    for _ in range(_MAX_CHUNKS):
        if offset >= len(data) or not data[offset]:
            break
        is_segment = data[offset : offset + 4] == _MATROSKA_SEGMENT_ID
        offset += 9 - data[offset].bit_length()
        if offset >= len(data):
            return False  # a browser's recording may end with the first byte of the next block
        offset, size = _read_matroska_size(data, offset)
        offset += size or 0
        if is_segment and size is not None:
            break
    return offset > len(data)


def _read_matroska_size(data: bytes, offset: int) -> tuple[int, int | None]:
    """Return the offset after the size at `offset`, and the size, or `None` if it is unknown."""
    size_length = 9 - data[offset].bit_length()
    unknown_size = 2 ** (7 * size_length) - 1
    size = int.from_bytes(data[offset : offset + size_length]) & unknown_size
    return offset + size_length, None if size == unknown_size else size


def _is_ogg_truncated(data: bytes) -> bool:
    page_start = data.rfind(b"OggS\0")
    if page_start < 0 or page_start + _OGG_HEADER_BYTES > len(data):
        return True
    body_start = page_start + _OGG_HEADER_BYTES + data[page_start + _OGG_HEADER_BYTES - 1]
    return body_start + sum(data[page_start + _OGG_HEADER_BYTES : body_start]) > len(data)
