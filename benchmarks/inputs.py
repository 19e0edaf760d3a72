"""Inputs for the benchmarks: samples of manifest rows, and media files of any size."""

import io
from collections.abc import Sequence
from typing import Any

import av
import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image

from sigmafuse.data.rows import Row
from sigmafuse.modalities.base import RawInput

_SAMPLE_RATE = 48_000
_PAN_PIXELS = 240
_PAN_PIXELS_PER_FRAME = 4


def select_random_rows(rows: Sequence[Row], max_row_count: int) -> list[Row]:
    """Sample without replacement, with a fixed seed."""
    indices = np.random.default_rng(0).permutation(len(rows))[:max_row_count].tolist()
    return [rows[index] for index in indices]


def read_row_inputs(row: Row) -> dict[str, RawInput]:
    return {modality: row.read_raw(modality) for modality in row.cells}


def create_image_file(width: int, image_format: str) -> bytes:
    """Return a photo with an aspect ratio of 3:2."""
    buffer = io.BytesIO()
    _load_photo(width, width * 2 // 3).save(buffer, image_format)
    return buffer.getvalue()


def create_audio_file(
    duration_seconds: int, container_format: str = "mp3", codec: str = "libmp3lame"
) -> bytes:
    """Return stereo noise. One second is encoded, and its packets are repeated."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", container_format) as container:
        stream = container.add_stream(codec, _SAMPLE_RATE, layout="stereo")
        assert isinstance(stream, av.AudioStream)
        samples = np.random.default_rng(0).normal(0, 0.1, (2, _SAMPLE_RATE)).astype(np.float32)
        frame = av.AudioFrame.from_ndarray(samples, "fltp", "stereo")
        frame.sample_rate, frame.pts = _SAMPLE_RATE, 0
        # An encoder may buffer every packet until it is flushed. The last packet is incomplete.
        packets = stream.encode(frame) + stream.encode()
        _mux_repeatedly(container, packets[:-1], duration_seconds)
    return buffer.getvalue()


def create_video_file(duration_seconds: int, width: int = 1920, height: int = 1080) -> bytes:
    """Return a silent pan over a photo, in H.264 at 30 fps with a keyframe every two seconds."""
    buffer, pixels = io.BytesIO(), np.asarray(_load_photo(width + _PAN_PIXELS, height))
    with av.open(buffer, "w", "mp4") as container:
        options = {"preset": "veryfast"}
        stream = container.add_stream("libx264", 30, options, width=width, height=height)
        assert isinstance(stream, av.VideoStream)
        packets = []
        for index, left in enumerate(range(0, _PAN_PIXELS, _PAN_PIXELS_PER_FRAME)):
            frame = av.VideoFrame.from_ndarray(pixels[:, left : left + width].copy(), "rgb24")
            frame.pts = index
            packets += stream.encode(frame)
        _mux_repeatedly(container, packets + stream.encode(), duration_seconds)
    return buffer.getvalue()


def _load_photo(width: int, height: int) -> Image.Image:
    return Image.fromarray(load_sample_image("china.jpg")).resize((width, height))


def _mux_repeatedly(
    container: av.container.OutputContainer, packets: Sequence[Any], duration_seconds: int
) -> None:
    period = sum(packet.duration or 1 for packet in packets)
    for offset in range(0, int(duration_seconds / packets[0].time_base), period):
        for packet in packets:
            copy: Any = av.Packet(bytes(packet))
            copy.stream, copy.time_base = packet.stream, packet.time_base
            copy.pts, copy.dts = packet.pts + offset, packet.dts + offset
            copy.duration, copy.is_keyframe = packet.duration, packet.is_keyframe
            container.mux(copy)
