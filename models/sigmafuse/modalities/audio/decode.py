"""Decodes an audio file to mono samples at the encoder's sample rate."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, groupby

import av
import numpy as np

from sigmafuse.core.arrays import Array
from sigmafuse.core.audio import SAMPLE_RATE
from sigmafuse.core.errors import InputError
from sigmafuse.core.limits import Limits
from sigmafuse.core.memory import reserve_memory
from sigmafuse.modalities.audio.levels import MAX_MAGNITUDE, estimate_full_scale, normalize_block
from sigmafuse.modalities.container.demux import open_container, read_packets
from sigmafuse.modalities.container.tracks import Track, build_duration_error, read_tracks

_MAX_SILENT_AMPLITUDE = 2e-4  # a few steps of 16-bit dither
_MAX_CHANNELS = 64
# These two are fractions of the loudest channel's energy.
_MIN_ACTIVE_CHANNEL_ENERGY = 1e-3
_MIN_DOWNMIX_ENERGY = 0.02  # below this, the channels cancel each other
_MAX_SKIPPED_PACKET_FRACTION = 0.05  # players also skip tags and stray bytes between packets
_BYTES_PER_SECOND = 3 * 4 * SAMPLE_RATE  # two float32 copies of the samples, and their features
_RESERVATION_MARGIN_SECONDS = 5


@dataclass(frozen=True)
class Waveform:
    samples: Array  # float32, at SAMPLE_RATE
    skipped_packet_count: int = 0

    @property
    def seconds(self) -> float:
        return len(self.samples) / SAMPLE_RATE

    @property
    def is_silent(self) -> bool:
        return is_silent(self.samples)


def is_silent(samples: Array) -> bool:
    return bool(np.ptp(samples) < 2 * _MAX_SILENT_AMPLITUDE)


def decode_audio(data: bytes, limits: Limits) -> Waveform:
    if (waveform := decode_waveform(data, "audio", limits)) is None:
        raise InputError("audio", "the file has no audio stream, or its audio stream is empty")
    return waveform


def decode_waveform(data: bytes, field: str, limits: Limits) -> Waveform | None:
    """Return `None` if the file's audio stream is missing or empty. Errors name `field`."""
    if not (tracks := read_tracks(data, field, "audio", limits)):
        return None
    is_float_pcm = any(track.codec_name.startswith("pcm_f") for track in tracks)
    reader = _AudioStreamReader(tracks, field, limits)
    reader.reserve_seconds(sum(track.timeline.seconds for track in tracks))
    samples = reader.read_mono()
    # Resampling attenuates a single outlier, so float PCM is inspected before it.
    if (is_float_pcm or _get_peak(samples) > MAX_MAGNITUDE) and reader.has_outliers():
        samples = reader.read_mono(reader.estimate_full_scale())
    packet_count = sum(len(track.timeline.timestamps) for track in tracks)
    max_skipped_packets = max(2, _MAX_SKIPPED_PACKET_FRACTION * packet_count)
    if reader.skipped_packet_count > max_skipped_packets or not len(samples):
        raise InputError(field, "the audio stream is damaged or empty")
    if not np.isfinite(samples).all():
        raise InputError(field, "the audio stream contains NaN or infinite samples")
    return Waveform(samples, reader.skipped_packet_count)


def _get_peak(samples: Array) -> float:
    return float(np.nan_to_num(max(samples.max(initial=0), -samples.min(initial=0)), nan=np.inf))


class _AudioStreamReader:
    """Each method decodes the stream again, so that multichannel audio is never held in memory."""

    def __init__(self, tracks: list[Track], field: str, limits: Limits) -> None:
        self.skipped_packet_count = 0  # in the most recent pass
        self._tracks, self._field, self._limits = tracks, field, limits
        self._reserved_seconds = 0.0

    def reserve_seconds(self, seconds: float) -> None:
        """Reserve memory for at least `seconds` of audio."""
        if seconds > self._reserved_seconds:
            self._reserved_seconds = seconds + _RESERVATION_MARGIN_SECONDS
            reserve_memory("audio", int(self._reserved_seconds * _BYTES_PER_SECOND))

    def has_outliers(self) -> bool:
        blocks = map(_convert_to_array, self._decode_frames())
        return any(_get_peak(block) > MAX_MAGNITUDE for block in blocks)

    def estimate_full_scale(self) -> float:
        return estimate_full_scale(map(_convert_to_array, self._decode_frames()))

    def read_mono(self, full_scale: float | None = None) -> Array:
        """Return the mean of the active channels, so that silent ones do not lower the level.

        With `full_scale`, the samples are first scaled by it and their outliers are replaced.
        """
        # One growing buffer, because the allocator would keep the memory of many small blocks.
        buffer, channel_energy = bytearray(), np.zeros(_MAX_CHANNELS)
        for block in self._read_blocks(full_scale):
            buffer += np.einsum("tc->t", block).tobytes()
            channel_energy[: block.shape[1]] += np.einsum("tc,tc->c", block, block)
        downmix, max_energy = np.frombuffer(buffer, np.float32), channel_energy.max()
        if np.einsum("t,t", downmix, downmix) < _MIN_DOWNMIX_ENERGY * max_energy:
            # The channels have opposite polarity, so only the loudest is used.
            channel = int(channel_energy.argmax())
            return np.concatenate(
                [block[:, channel % block.shape[1]] for block in self._read_blocks(full_scale)]
            )
        is_active = channel_energy > _MIN_ACTIVE_CHANNEL_ENERGY * max_energy
        downmix /= max(1, int(np.count_nonzero(is_active)))
        return downmix

    def _read_blocks(self, full_scale: float | None) -> Iterator[Array]:
        """Yield resampled blocks [samples, channels]. Concatenated files may change format."""
        seconds = 0.0
        decoded_frames = self._decode_frames()
        if full_scale is not None:
            decoded_frames = (_normalize_frame(frame, full_scale) for frame in decoded_frames)
        for _, frames in groupby(decoded_frames, _get_frame_format):
            resampler = av.AudioResampler("flt", rate=SAMPLE_RATE, frame_size=SAMPLE_RATE)
            for frame in chain(frames, [None]):
                for block in resampler.resample(frame):
                    seconds += block.samples / SAMPLE_RATE
                    # The timestamps were checked against this limit, but they may be wrong.
                    if seconds > self._limits.max_seconds + 1:
                        raise build_duration_error(self._field, self._limits)
                    self.reserve_seconds(seconds)
                    yield block.to_ndarray().reshape(block.samples, -1)

    def _decode_frames(self) -> Iterator[av.AudioFrame]:
        self.skipped_packet_count = 0
        for track in self._tracks:
            yield from self._decode_track(track)

    def _decode_track(self, track: Track) -> Iterator[av.AudioFrame]:
        with open_container(track.data, self._field, self._limits) as container:
            stream = container.streams[track.stream_index]
            assert isinstance(stream, av.AudioStream)
            for packet in chain(read_packets(container, stream), [None]):
                try:
                    frames = stream.codec_context.decode(packet)
                except av.InvalidDataError:
                    self.skipped_packet_count += 1
                else:
                    yield from frames


def _get_frame_format(frame: av.AudioFrame) -> tuple[int, str, str]:
    return frame.sample_rate, frame.layout.name, frame.format.name


def _convert_to_array(frame: av.AudioFrame) -> Array:
    """Return the frame's samples as floats [samples, channels], without resampling them."""
    if frame.format.name not in ("flt", "dbl"):
        [frame] = av.AudioResampler("flt").resample(frame)
    return frame.to_ndarray().reshape(frame.samples, -1)


def _normalize_frame(frame: av.AudioFrame, full_scale: float) -> av.AudioFrame:
    block = normalize_block(_convert_to_array(frame), full_scale)
    normalized = av.AudioFrame.from_ndarray(block.reshape(1, -1), "flt", frame.layout)
    normalized.sample_rate = frame.sample_rate
    return normalized
