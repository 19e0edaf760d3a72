"""Audio decodes to the same samples whatever its format, sample rate and channel layout."""

import contextlib
import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from sigmafuse.core.audio import SAMPLE_RATE
from sigmafuse.core.errors import InputError, TooLargeError
from sigmafuse.core.limits import Limits
from sigmafuse.modalities.decoding import decode_input
from tests.support.media import (
    create_chirp,
    create_sliding_square,
    encode_audio,
    encode_video,
    overwrite_bytes,
)

ENCODINGS = [
    *(("wav", f"pcm_{depth}") for depth in ("u8", "s16le", "s24le", "s32le", "f32le", "f64le")),
    ("mp3", "libmp3lame"),
    ("flac", "flac"),
    ("ogg", "vorbis"),
    ("opus", "libopus"),
    ("ipod", "aac"),
    ("ipod", "alac"),
    ("webm", "libopus"),
    ("aiff", "pcm_s16be"),
    ("au", "pcm_mulaw"),
]


def decode_audio(data, **limits):
    return decode_input("audio", data, Limits(**limits))


def create_stereo_chirp(seconds=1.0):
    return create_chirp(48_000, seconds)[:, None].repeat(2, 1)


def assert_decodes_to_chirp(data):
    samples, clean = decode_audio(data).samples, create_chirp(SAMPLE_RATE)
    assert abs(len(samples) - SAMPLE_RATE) < 0.03 * SAMPLE_RATE
    length = min(len(samples), SAMPLE_RATE)
    assert np.std(samples[:length] - clean[:length]) < 0.1 * clean.std()


@pytest.mark.parametrize(("container_format", "codec"), ENCODINGS)
def test_format_is_decoded(container_format, codec):
    assert_decodes_to_chirp(encode_audio(create_stereo_chirp(), 48_000, container_format, codec))


@pytest.mark.parametrize(("container_format", "codec"), [("wav", "pcm_s16le"), ("webm", "libopus")])
def test_file_without_declared_duration_is_decoded(container_format, codec):
    assert_decodes_to_chirp(
        encode_audio(create_stereo_chirp(), 48_000, container_format, codec, unseekable=True)
    )


@pytest.mark.parametrize("rate", [8000, 11_025, 16_000, 44_100, 192_000])
def test_sample_rate_is_converted(rate):
    assert_decodes_to_chirp(encode_audio(create_chirp(rate), rate))


@pytest.mark.parametrize(
    "gains", [[1, 1], [0, 1], [1, -1], [0, 0, 1, 0, 0, 0], [1] * 6, [1] * 8], ids=str
)
def test_downmix_preserves_waveform_and_level(gains):
    assert_decodes_to_chirp(encode_audio(create_chirp(44_100)[:, None] * gains, 44_100))


@pytest.mark.parametrize(
    ("container_format", "codec"), [("mp3", "libmp3lame"), ("flac", "flac"), ("mp4", "aac")]
)
def test_cover_art_is_ignored(container_format, codec):
    cover = Image.new("RGB", (64, 64), "red")
    assert_decodes_to_chirp(
        encode_audio(create_stereo_chirp(), 48_000, container_format, codec, cover=cover)
    )


def test_float_samples_on_integer_scale_are_normalized():
    assert_decodes_to_chirp(
        encode_audio(create_chirp(SAMPLE_RATE) * 2**15, SAMPLE_RATE, codec="pcm_f32le")
    )


def test_trailing_id3_tag_is_ignored():
    assert_decodes_to_chirp(
        encode_audio(create_stereo_chirp(), 48_000, "mp3", "libmp3lame") + b"TAG" + bytes(125)
    )


def test_concatenated_files_with_different_rates_are_decoded():
    files = [encode_audio(create_chirp(rate), rate, "adts", "aac") for rate in (22_050, 48_000)]
    assert decode_audio(b"".join(files)).seconds == pytest.approx(2, abs=0.2)


def test_silent_and_50_ms_files_are_decoded():
    assert decode_audio(encode_audio(np.zeros(SAMPLE_RATE), SAMPLE_RATE)).is_silent
    short_waveform = decode_audio(encode_audio(create_chirp(44_100, 0.05), 44_100))
    assert (short_waveform.seconds, short_waveform.is_silent) == (
        pytest.approx(0.05, abs=0.001),
        False,
    )


@pytest.mark.parametrize(("container_format", "codec"), ENCODINGS)
@pytest.mark.parametrize("kept_fraction", [0.01, 0.5, 0.9])
def test_truncated_file_is_rejected(container_format, codec, kept_fraction):
    data = encode_audio(create_stereo_chirp(3), 48_000, container_format, codec)
    with pytest.raises(InputError, match=r"^audio: .*truncated"):
        decode_audio(data[: int(kept_fraction * len(data))])


def test_file_without_valid_audio_is_rejected():
    wav_file = encode_audio(create_chirp(SAMPLE_RATE), SAMPLE_RATE, unseekable=True)
    for data, cause in [
        (wav_file[: wav_file.index(b"data") + 8], "audio stream is empty"),
        (encode_video(create_sliding_square()), "no audio stream"),
        (
            encode_audio(np.full(SAMPLE_RATE, np.nan), SAMPLE_RATE, codec="pcm_f32le"),
            "NaN or infinite",
        ),
        (b"hello", "not a readable"),
        (gzip.compress(wav_file), "format is gzip"),
    ]:
        with pytest.raises(InputError, match=rf"^audio: .*{cause}"):
            decode_audio(data)


@pytest.mark.parametrize(("container_format", "codec"), [("wav", "pcm_s16le"), ("webm", "libopus")])
def test_duration_limit_applies_without_declared_duration(container_format, codec):
    data = encode_audio(create_stereo_chirp(3), 48_000, container_format, codec, unseekable=True)
    assert decode_audio(data, max_seconds=3).seconds == pytest.approx(3, abs=0.03)
    with pytest.raises(TooLargeError, match="audio: longer than the limit of 2 seconds"):
        decode_audio(data, max_seconds=2)


@given(
    encoding=st.sampled_from(ENCODINGS), position=st.floats(0, 1), replacement=st.binary(max_size=4)
)
def test_corrupted_file_is_decoded_or_raises_input_error(encoding, position, replacement):
    data = encode_audio(create_stereo_chirp(0.2), 48_000, *encoding)
    offset = int(position**4 * len(data))  # mostly in the headers
    corrupted = overwrite_bytes(data, offset, replacement)
    with contextlib.suppress(InputError):
        assert np.isfinite(decode_audio(corrupted).samples).all()


@pytest.mark.parametrize("codec", ["pcm_f32le", "pcm_f64le"])
@pytest.mark.parametrize(("rate", "channel_count"), [(16_000, 1), (48_000, 2), (44_100, 8)])
@pytest.mark.parametrize(
    ("full_scale", "outlier"), [(1, 8.5), (1, -40_000), (1, 1e38), (1, np.inf), (2**15, 1e12)]
)
def test_outlier_sample_does_not_change_waveform(codec, rate, channel_count, full_scale, outlier):
    clean = create_chirp(rate)[:, None].repeat(channel_count, 1)
    corrupted = clean * full_scale
    corrupted[rate // 10, 0] = outlier
    actual, expected = (
        decode_audio(encode_audio(samples, rate, codec=codec)).samples
        for samples in (corrupted, clean)
    )
    np.testing.assert_allclose(actual, expected, atol=0.01)


def test_mostly_silent_file_on_integer_scale_is_normalized():
    samples = np.pad(create_chirp(SAMPLE_RATE, 0.1), 5 * SAMPLE_RATE)
    actual = decode_audio(encode_audio(samples * 2**15, SAMPLE_RATE, codec="pcm_f32le")).samples
    np.testing.assert_allclose(actual, samples, atol=1e-6)
