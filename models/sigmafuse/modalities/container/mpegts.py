"""Finds concatenated MPEG-TS files whose streams differ, which FFmpeg cannot read as one."""

from collections.abc import Iterator

import numpy as np

_PACKET_BYTES = 188
_SYNC_BYTE = b"\x47"
_PAYLOAD_START_FLAG = 0x40
_SECTION_OFFSET = 5  # after the packet header and a zero pointer field
_PROGRAM_MAP_TABLE_ID = 2
_PROGRAM_AND_VERSION_BYTES = slice(3, 6)  # of a section
_MIN_CHANGED_BYTES = 4  # a real change also changes the checksum, unlike a bit error
_MAX_PROGRAM_MAPS = 100_000  # bounds the memory; muxers write about ten per second


def is_mpegts(data: bytes) -> bool:
    return data[: 3 * _PACKET_BYTES : _PACKET_BYTES] == 3 * _SYNC_BYTE


def find_mpegts_starts(data: bytes) -> Iterator[int]:
    """Yield each offset at which the program map changes without a new version number."""
    packet_count = len(data) // _PACKET_BYTES
    packets = np.frombuffer(data, np.uint8, packet_count * _PACKET_BYTES).reshape(packet_count, -1)
    has_section = (packets[:, 1] & _PAYLOAD_START_FLAG > 0) & (packets[:, 3] >> 4 == 1)
    has_section &= (packets[:, 0] == _SYNC_BYTE[0]) & (packets[:, _SECTION_OFFSET - 1] == 0)
    is_program_map = has_section & (packets[:, _SECTION_OFFSET] == _PROGRAM_MAP_TABLE_ID)
    map_indices = np.flatnonzero(is_program_map)[:_MAX_PROGRAM_MAPS]
    sections = packets[map_indices, _SECTION_OFFSET:]
    is_changed = sections[1:] != sections[:-1]
    is_changed &= np.arange(sections.shape[1]) - 3 < sections[1:, 2:3]  # the section's length
    is_new_file = is_changed.sum(1) >= _MIN_CHANGED_BYTES
    is_new_file &= ~is_changed[:, _PROGRAM_AND_VERSION_BYTES].any(1)
    for index in map_indices[1:][is_new_file]:
        # The preceding packet is the program association table, which locates the program map.
        yield int(index - 1) * _PACKET_BYTES
