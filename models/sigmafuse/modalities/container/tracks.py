"""Reads the timestamps of a file's audio or video stream, without decoding it."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import av
from av.container import InputContainer
from av.stream import Disposition, Stream

from sigmafuse.core.cancellation import raise_if_cancelled
from sigmafuse.core.errors import InputError, TooLargeError
from sigmafuse.core.limits import Limits
from sigmafuse.modalities.container.demux import TRUNCATED_MESSAGE, open_container, read_packets
from sigmafuse.modalities.container.mp3 import has_all_declared_bytes, skip_id3_tags
from sigmafuse.modalities.container.parts import split_parts

# With one of these markers, a format declares its exact duration. That is the only way to detect
# its truncation, because it has no chunk sizes.
_EXACT_DURATION_MARKERS = {"flac": (b"fLaC",), "mp3": (b"Xing", b"Info")}
_MARKER_SEARCH_BYTES = 2048
_DURATION_TOLERANCE_SECONDS = 0.1


@dataclass(frozen=True)
class Timeline:
    """A stream's packets in file order. All timestamps are in units of `time_base`."""

    timestamps: list[int]
    is_keyframe: list[bool]
    is_displayed: list[bool]  # a trimmed clip keeps hidden packets that later ones depend on
    start: int
    end: int
    time_base: Fraction  # in seconds

    @property
    def seconds(self) -> float:
        return float((self.end - self.start) * self.time_base)


@dataclass(frozen=True)
class Track:
    """The selected stream of one self-contained file."""

    data: bytes
    stream_index: int
    timeline: Timeline
    codec_name: str
    frame_pixels: int  # 0 for audio
    has_sound: bool  # whether the file has an audio stream


def read_tracks(
    data: bytes, field: str, stream_type: Literal["audio", "video"], limits: Limits
) -> list[Track]:
    """Return a track for each concatenated file in `data` that has packets of `stream_type`."""
    tracks, elapsed_seconds = [], 0.0
    for part_index, part in enumerate(split_parts(data, field)):
        if part_index:
            raise_if_cancelled()
        with open_container(part, field, limits) as container:
            if (stream := _select_default_stream(container, stream_type)) is None:
                continue
            if not (codec := stream.codec_context) or not stream.time_base:
                raise InputError(field, f"the {stream_type} stream has an unsupported codec")
            pixels = codec.width * codec.height if isinstance(codec, av.VideoCodecContext) else 0
            timeline = _read_timeline(container, stream, elapsed_seconds, field, limits)
            if timeline is None:
                continue
            if _has_exact_duration(container, part):
                missing_seconds = (stream.duration or 0) * timeline.time_base - timeline.seconds
                if missing_seconds > _DURATION_TOLERANCE_SECONDS:
                    raise InputError(field, TRUNCATED_MESSAGE)
            has_sound = bool(container.streams.audio)
            tracks.append(Track(part, stream.index, timeline, codec.name, pixels, has_sound))
            elapsed_seconds += timeline.seconds
    return tracks


def build_duration_error(field: str, limits: Limits) -> TooLargeError:
    return TooLargeError(field, f"longer than the limit of {limits.max_seconds:,} seconds")


def _select_default_stream(container: InputContainer, stream_type: str) -> Stream | None:
    """Prefer a decodable stream, and then the default one, as players do. Ignore cover art."""
    return min(
        (
            stream
            for stream in container.streams
            if stream.type == stream_type and not stream.disposition & Disposition.attached_pic
        ),
        key=lambda stream: (not stream.codec_context, not stream.disposition & Disposition.default),
        default=None,
    )


def _read_timeline(
    container: InputContainer, stream: Stream, elapsed_seconds: float, field: str, limits: Limits
) -> Timeline | None:
    """Return `None` if the stream is empty. `elapsed_seconds` counts against the duration limit.

    The duration comes from the packets, because a header may omit or only estimate it.
    """
    assert stream.time_base
    time_base = Fraction(stream.time_base.numerator, stream.time_base.denominator)
    max_seconds = limits.max_seconds + _DURATION_TOLERANCE_SECONDS - elapsed_seconds
    max_duration = int(max_seconds / time_base)
    timestamps, is_keyframe, is_displayed = [], [], []
    start = end = None
    for packet in read_packets(container, stream):
        timestamp = packet.pts or 0
        timestamps.append(timestamp)
        is_keyframe.append(packet.is_keyframe)
        is_displayed.append(not packet.is_discard)
        if is_displayed[-1]:
            packet_end = timestamp + (packet.duration or 1)
            start = min(timestamp, timestamp if start is None else start)
            end = max(packet_end, end or packet_end)
            if timestamp - start > max_duration:
                raise build_duration_error(field, limits)
    if start is None or end is None:
        return None
    return Timeline(timestamps, is_keyframe, is_displayed, start, end, time_base)


def _has_exact_duration(container: InputContainer, data: bytes) -> bool:
    """FFmpeg only estimates the duration of an MP3 that is longer than its header declares."""
    if not (markers := _EXACT_DURATION_MARKERS.get(container.format.name)):
        return False
    offset = skip_id3_tags(data)
    header = data[offset : offset + _MARKER_SEARCH_BYTES]
    return any(marker in header for marker in markers) and not has_all_declared_bytes(data)
