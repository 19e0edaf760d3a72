"""Opens audio and video files, and reads their packets."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import av
from av.container import InputContainer
from av.stream import Stream

from sigmafuse.core.errors import InputError
from sigmafuse.core.limits import Limits
from sigmafuse.modalities.container.framing import has_external_reference, is_truncated
from sigmafuse.modalities.signatures import append_format_name

# These formats are self-contained. For a playlist, FFmpeg would open other files and URLs.
_ALLOWED_DEMUXERS = (
    "mov,matroska,wav,w64,mp3,flac,ogg,aac,aiff,au,caf,amr,avi,mpegts,mpeg,flv,asf,gif"
)
_STILL_IMAGE_BRANDS = ("heic", "heix", "mif1", "avif")
_UNREADABLE_MESSAGE = (
    "not a readable audio or video file, or a truncated one; "
    "playlists and references to other files are never followed"
)
TRUNCATED_MESSAGE = "the file is truncated"
# The timestamps of these formats may jump or restart, for example where files were concatenated.
_DISCONTINUOUS_FORMATS = ("mpegts", "mpeg")
_MAX_GAP_SECONDS = 10.0  # a shorter gap is a variable frame rate
_MAX_FIRST_GAP_SECONDS = 60.0  # the frame rate is still unknown, and may be very low
# Where files were concatenated, FFmpeg usually marks one of the last packets as corrupt.
_MAX_GAP_AFTER_CORRUPT_PACKET_SECONDS = 0.5
_MAX_CORRUPT_PACKET_DISTANCE = 3


@contextmanager
def open_container(data: bytes, field: str, limits: Limits) -> Iterator[InputContainer]:
    """Open `data`, and convert FFmpeg's errors in the block to an `InputError` for `field`."""
    options = {
        "format_whitelist": _ALLOWED_DEMUXERS,
        "protocol_whitelist": "none",
        **get_decoder_options(limits),  # opening decodes a few frames to probe the streams
    }
    if is_truncated(data):
        raise InputError(field, TRUNCATED_MESSAGE)
    if has_external_reference(data):
        raise InputError(field, "the file has references to other files, which are never opened")
    try:
        container = av.open(io.BytesIO(data), "r", options=options)
    except (av.FFmpegError, ValueError, OSError):
        raise InputError(field, append_format_name(_UNREADABLE_MESSAGE, data)) from None
    with container:
        if container.metadata.get("major_brand") in _STILL_IMAGE_BRANDS:
            raise InputError(field, "the file is a still image; send it in the field `image`")
        try:
            yield container
        except (av.FFmpegError, ValueError, OSError) as error:
            reason = getattr(error, "strerror", None) or error
            raise InputError(field, f"the file is damaged ({reason})") from error


def get_decoder_options(limits: Limits) -> dict[str, str]:
    """Return the FFmpeg options that enforce `limits`. FFmpeg stores them as 32-bit integers."""
    return {"max_pixels": str(min(limits.max_image_pixels, 2**31 - 1))}


def read_packets(container: InputContainer, stream: Stream) -> Iterator["av.Packet[Any]"]:
    """Yield the non-empty packets of `stream`, each with a `pts` on one continuous timeline."""
    packets = _fill_timestamps(container.demux(stream))
    if container.format.name in _DISCONTINUOUS_FORMATS and stream.time_base:
        return _remove_discontinuities(packets, float(stream.time_base))
    return packets


def _fill_timestamps(packets: Iterator["av.Packet[Any]"]) -> Iterator["av.Packet[Any]"]:
    """Drop empty packets, and fill in `pts` for formats that store none."""
    next_pts = 0
    for packet in packets:
        if packet.size:
            if packet.pts is None:
                packet.pts = next_pts if packet.dts is None else packet.dts
            next_pts = packet.pts + (packet.duration or 1)
            yield packet


def _remove_discontinuities(
    packets: Iterator["av.Packet[Any]"], time_base: float
) -> Iterator["av.Packet[Any]"]:
    """Shift `pts` after each jump in `dts`, so that the packets continue from the previous ones."""
    pts_offset = last_pts = frame_duration = 0
    previous_dts, corrupt_index = None, -math.inf
    for index, packet in enumerate(packets):
        if packet.is_corrupt:
            corrupt_index = index
        pts, dts = packet.pts or 0, packet.dts
        if dts is not None and previous_dts is not None:
            max_gap = _MAX_FIRST_GAP_SECONDS if index == 1 else _MAX_GAP_SECONDS
            if index - corrupt_index <= _MAX_CORRUPT_PACKET_DISTANCE:
                max_gap = _MAX_GAP_AFTER_CORRUPT_PACKET_SECONDS
            if dts < previous_dts or (dts - previous_dts - frame_duration) * time_base > max_gap:
                pts_offset = last_pts + (frame_duration or 1) - pts
            else:
                frame_duration = dts - previous_dts  # `packet.duration` is only FFmpeg's estimate
        frame_duration = frame_duration or packet.duration or 0
        packet.pts = pts = pts + pts_offset
        last_pts = max(last_pts, pts) if index else pts
        previous_dts = previous_dts if dts is None else dts
        yield packet
