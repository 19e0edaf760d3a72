"""Generates audio, video and speech for the tests."""

import io
import json
from fractions import Fraction
from functools import cache
from pathlib import Path

import av
import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

from sigmafuse.export.pretrained import limit_hub_timeouts

_VOICE_FILE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
# The speech synthesizer takes IPA phonemes.
PUPPY_PHONEMES = "ðə pˈʌpi wʌz bˈɑːɹkɪŋ æt ðə pˈoʊstmən ˈɔːl mˈɔːɹnɪŋ."  # noqa: RUF001
PUPPY_WORDS = "the puppy was barking at the postman all morning"
FLOWERS_PHONEMES = "ʃiː plˈæntᵻd ɹˈoʊzᵻz ænd tˈuːlɪps ɪn hɜː ɡˈɑːɹdən."  # noqa: RUF001


class _UnseekableBuffer(io.BytesIO):
    """A muxer cannot seek in this to fill in sizes, as when a browser records."""

    def seekable(self):
        return False


def create_chirp(rate, seconds=1.0, start_hertz=300, end_hertz=1500):
    """Return a linear frequency sweep, which is the same signal at any sample `rate`."""
    time = np.arange(round(rate * seconds)) / rate
    phase = 2 * np.pi * (start_hertz * time + (end_hertz - start_hertz) * time**2 / (2 * seconds))
    return (0.4 * np.sin(phase) * np.sin(np.pi * time / seconds)).astype(np.float32)


@cache
def synthesize_speech(phonemes):
    """Return samples and their rate. The Piper voice was trained on the public-domain LJ Speech."""
    limit_hub_timeouts()
    model_path, config_path = (
        hf_hub_download("rhasspy/piper-voices", _VOICE_FILE + suffix) for suffix in ("", ".json")
    )
    config = json.loads(Path(config_path).read_bytes())
    ids = [config["phoneme_id_map"][symbol][0] for symbol in "_".join(f"^{phonemes}$")]
    inputs = {
        "input": np.array([ids]),
        "input_lengths": np.array([len(ids)]),
        "scales": np.array([0, 1.1, 0], np.float32),  # zero noise makes the output deterministic
    }
    [samples] = onnxruntime.InferenceSession(model_path).run(None, inputs)
    return samples.ravel(), config["audio"]["sample_rate"]


def encode_audio(
    samples, rate, container_format="wav", codec="pcm_s16le", *, cover=None, unseekable=False
):
    """Return the bytes of an audio file. `samples` has the shape [time] or [time, channels]."""
    buffer = _UnseekableBuffer() if unseekable else io.BytesIO()
    with av.open(buffer, "w", container_format) as container:
        encode_audio_packets = _add_audio_stream(container, samples, rate, codec)
        if cover:
            cover_stream = container.add_stream("mjpeg", width=64, height=64, pix_fmt="yuvj420p")
            cover_stream.disposition = av.stream.Disposition.attached_pic
            container.mux(
                cover_stream.encode(av.VideoFrame.from_image(cover)) + cover_stream.encode()
            )
        container.mux(encode_audio_packets())
    return buffer.getvalue()


def encode_video(
    frames,
    container_format="mp4",
    codec="libx264",
    *,
    times=None,
    audio=None,
    rotation=0,
    mirrored=False,
    unseekable=False,
    muxer_options=None,
    **codec_attributes,
):
    """Return the bytes of a video file.

    `frames` are RGB arrays, at 10 per second unless `times` gives their timestamps. The audio track
    is a pair of samples and their rate.
    """
    buffer = _UnseekableBuffer() if unseekable else io.BytesIO()
    times = np.arange(len(frames)) / 10 if times is None else times
    height, width = frames[0].shape[:2]
    with av.open(buffer, "w", container_format, container_options=muxer_options) as container:
        stream = container.add_stream(codec, 10, width=width, height=height, bit_rate=10**6)
        stream.codec_context.time_base = time_base = Fraction(
            1, 10 if container_format == "avi" else 1000
        )
        log_options = {"x265-params": "log-level=none"} if codec == "libx265" else {}
        stream.codec_context.options = log_options | codec_attributes.pop("options", {})
        for name, value in ({"pix_fmt": "yuv420p"} | codec_attributes).items():
            setattr(stream.codec_context, name, value)
        if rotation or mirrored:
            stream.set_display_rotation(rotation, hflip=mirrored)
        encode_audio_packets = audio and _add_audio_stream(
            container, *audio, "libopus" if container_format == "webm" else "aac"
        )
        for pixels, time in zip(frames, times, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame = frame.reformat(
                format=stream.codec_context.pix_fmt,
                dst_colorspace="ITU709" if "colorspace" in codec_attributes else None,
            )
            frame.pts, frame.time_base = round(time / time_base), time_base
            container.mux(_set_frame_durations(stream.encode(frame)))
        container.mux(_set_frame_durations(stream.encode()))
        if encode_audio_packets:
            container.mux(encode_audio_packets())
    return buffer.getvalue()


def create_sliding_square(frame_count=16, size=(96, 64), top=8, color=(200, 40, 90)):
    """Return the frames of a square that moves from left to right on a white background."""
    width, height = size
    frames = np.full((frame_count, height, width, 3), 255, np.uint8)
    for frame, left in zip(
        frames, np.linspace(0, width - 24, frame_count).astype(int), strict=True
    ):
        frame[top : top + 24, left : left + 24] = color
    return frames


def overwrite_bytes(data, offset, replacement):
    return data[:offset] + replacement + data[offset + len(replacement) :]


def _set_frame_durations(packets):
    """Give each packet a duration of 0.1 seconds."""
    for packet in packets:
        packet.duration = round(Fraction(1, 10) / packet.time_base)
    return packets


def _add_audio_stream(container, samples, rate, codec):
    """Return a function that encodes `samples`, since all streams must precede the first packet."""
    samples = np.asarray(samples, np.float32)
    samples = samples[:, None] if samples.ndim == 1 else samples
    layout = {1: "mono", 2: "stereo", 6: "5.1", 8: "7.1"}[samples.shape[1]]
    stream = container.add_stream(codec, rate, {"strict": "experimental"}, layout=layout)
    if not len(samples):
        return list
    frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), "flt", layout)
    frame.sample_rate, frame.pts = rate, 0
    return lambda: stream.encode(frame) + stream.encode()
