"""Decodes the frames that a video displays at evenly spaced sample times."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any, NamedTuple

import av
from av.container import InputContainer
from PIL import Image

from sigmafuse.core.cpu import get_core_count
from sigmafuse.core.errors import InputError, TooLargeError
from sigmafuse.core.limits import Limits
from sigmafuse.core.memory import reserve_memory
from sigmafuse.modalities.container.demux import get_decoder_options, open_container, read_packets
from sigmafuse.modalities.container.tracks import Track, read_tracks
from sigmafuse.modalities.image.decode import estimate_image_bytes
from sigmafuse.modalities.video.frames import convert_frame_to_image
from sigmafuse.modalities.video.sampling import find_required_packets, sample_packets

_MAX_DECODER_THREADS = 8  # each thread holds its own frame buffers
_DECODER_BYTES_PER_PIXEL = 36  # 24 reference and in-flight frames, at 1.5 bytes per pixel


@dataclass(frozen=True)
class Clip:
    frames: list[Image.Image]  # the distinct sampled frames, in display order
    times: list[float]  # each frame's timestamp, in seconds from the start
    frame_indices: list[int]  # for each sample time, an index into `frames`
    has_sound: bool = False


class _Selection(NamedTuple):
    track: Track
    target_indices: list[int]  # the sampled packets
    required_indices: set[int]  # the packets that must be decoded to reach them


def decode_video(data: bytes, limits: Limits) -> Clip:
    if not (tracks := read_tracks(data, "video", "video", limits)):
        cause = "the file has no video stream, or its video stream is empty"
        raise InputError("video", f"{cause}; send an audio file in the field `audio`")
    samples = sample_packets([track.timeline for track in tracks])
    distinct_samples = list(dict.fromkeys(samples))
    selections = []
    for track_index, group in groupby(distinct_samples, lambda sample: sample.track_index):
        track, target_indices = tracks[track_index], [sample.packet_index for sample in group]
        required_indices = find_required_packets(track.timeline, target_indices)
        selections.append(_Selection(track, target_indices, required_indices))
    _check_pixel_limits(selections, limits)
    reserve_memory("video", _DECODER_BYTES_PER_PIXEL * max(track.frame_pixels for track in tracks))
    images = [image for selection in selections for image in _decode_images(selection, limits)]
    reserve_memory("video", sum(map(estimate_image_bytes, images)))
    return Clip(
        frames=images,
        times=[round(sample.seconds, 3) for sample in distinct_samples],
        frame_indices=[distinct_samples.index(sample) for sample in samples],
        has_sound=any(track.has_sound for track in tracks),
    )


def _check_pixel_limits(selections: Sequence[_Selection], limits: Limits) -> None:
    # FFmpeg leaves the size at zero when it has rejected a frame as too large.
    if not all(0 < track.frame_pixels <= limits.max_image_pixels for track, _, _ in selections):
        limit = f"the limit of {limits.max_image_pixels:,} pixels"
        raise TooLargeError("video", f"the frame size exceeds {limit}, or is missing")
    pixel_count = sum(track.frame_pixels * len(indices) for track, _, indices in selections)
    if pixel_count > limits.max_video_pixels:
        raise TooLargeError(
            "video",
            f"the file has so few keyframes that {pixel_count:,} pixels would have "
            f"to be decoded; the limit is {limits.max_video_pixels:,}",
        )


def _decode_images(selection: _Selection, limits: Limits) -> list[Image.Image]:
    track, target_indices, required_indices = selection
    timestamps = [track.timeline.timestamps[index] for index in target_indices]
    with open_container(track.data, "video", limits) as container:
        stream = container.streams[track.stream_index]
        assert isinstance(stream, av.VideoStream)
        frames = _decode_packets(container, stream, required_indices, target_indices, limits)
        return [convert_frame_to_image(frame) for frame in _select_frames(timestamps, frames)]


def _decode_packets(
    container: InputContainer,
    stream: av.VideoStream,
    required_indices: set[int],
    target_indices: Sequence[int],
    limits: Limits,
) -> Iterator[av.VideoFrame]:
    """Read sequentially, because a browser's recording has no index for seeking."""
    decoder: Any = stream.codec_context
    decoder.thread_type, decoder.thread_count = "AUTO", min(get_core_count(), _MAX_DECODER_THREADS)
    decoder.options = get_decoder_options(limits)
    packets = islice(read_packets(container, stream), max(required_indices) + 1)
    for index, packet in enumerate(packets):
        if index in required_indices:
            if decoder.is_open:  # some decoders never change a value that was set before opening
                decoder.skip_frame = "DEFAULT" if index in target_indices else "NONREF"
            yield from decoder.decode(packet)
            if index + 1 not in required_indices:
                yield from decoder.decode(None)
                decoder.flush_buffers()


def _select_frames(
    timestamps: Sequence[int], frames: Iterator[av.VideoFrame]
) -> Iterator[av.VideoFrame]:
    """For each timestamp, yield the last of `frames` whose `pts` does not exceed it."""
    next_frame = current_frame = next(frames, None)
    if current_frame is None:
        raise InputError("video", "the file is damaged: no frame could be decoded")
    for timestamp in timestamps:
        while next_frame is not None and (next_frame.pts or 0) <= timestamp:
            current_frame, next_frame = next_frame, next(frames, None)
        if current_frame.is_corrupt:
            raise InputError("video", "the file is damaged: a frame could not be decoded")
        yield current_frame
