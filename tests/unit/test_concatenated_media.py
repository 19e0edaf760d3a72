"""Streamed and concatenated files decode to all of their content."""

import numpy as np
import pytest

from sigmafuse.core.audio import SAMPLE_RATE
from sigmafuse.core.errors import InputError, TooLargeError
from sigmafuse.modalities.container.parts import split_parts
from tests.support.media import create_chirp, encode_audio, encode_video, overwrite_bytes
from tests.unit.test_audio_decode import ENCODINGS, decode_audio
from tests.unit.test_video_decode import FRAMES, SAMPLED_FRAMES, assert_sampled_frames, decode_media

CHIRP = create_chirp(SAMPLE_RATE)
WAV_FILE = encode_audio(CHIRP, SAMPLE_RATE)
WAV_SIZE_OFFSET = WAV_FILE.index(b"data") + 4


def encode_chirp(container_format, codec, seconds=0.5, rate=48_000, **options):
    samples = create_chirp(rate, seconds)[:, None].repeat(2, 1)
    return encode_audio(samples, rate, container_format, codec, **options)


def assert_decodes_to_parts(parts):
    expected = np.concatenate([decode_audio(part).samples for part in parts])
    actual = decode_audio(b"".join(parts)).samples
    assert abs(len(actual) - len(expected)) <= len(parts)
    length = min(len(actual), len(expected))
    assert np.std(actual[:length] - expected[:length]) < 0.25 * expected.std()


@pytest.mark.parametrize(
    "encoding", [*ENCODINGS, ("caf", "pcm_s16le"), ("w64", "pcm_s16le")], ids=str
)
def test_concatenated_audio_files_are_decoded(encoding):
    assert_decodes_to_parts([encode_chirp(*encoding, seconds) for seconds in (0.5, 0.8, 0.3)])


@pytest.mark.parametrize(
    "encoding", [("wav", "pcm_s16le"), ("mp3", "libmp3lame"), ("webm", "libopus")], ids=str
)
@pytest.mark.parametrize("is_unseekable", [(True, True), (False, True), (True, False)], ids=str)
def test_streamed_files_with_different_rates_are_decoded(encoding, is_unseekable):
    assert_decodes_to_parts(
        [
            encode_chirp(*encoding, rate=rate, unseekable=unseekable)
            for rate, unseekable in zip((48_000, 24_000), is_unseekable, strict=True)
        ]
    )


def test_mp3_with_appended_frames_is_not_truncated():
    appended = encode_chirp("mp3", "libmp3lame", 2, unseekable=True)
    data = encode_chirp("mp3", "libmp3lame") + appended[appended.index(b"\xff\xfb") :]
    assert decode_audio(data).seconds == pytest.approx(2.5, abs=0.1)


@pytest.mark.parametrize("declared_size", [None, 0, 2**32 - 1])
def test_wav_with_header_on_each_chunk_is_decoded(declared_size):
    parts = [encode_audio(chunk, SAMPLE_RATE) for chunk in np.split(CHIRP, 50)]
    if declared_size is not None:
        size_field = declared_size.to_bytes(4, "little")
        parts = [overwrite_bytes(part, WAV_SIZE_OFFSET, size_field) for part in parts]
    np.testing.assert_allclose(decode_audio(b"".join(parts)).samples, CHIRP, atol=1e-4)


def test_wav_with_stale_size_is_decoded():
    data = overwrite_bytes(WAV_FILE, WAV_SIZE_OFFSET, (4096).to_bytes(4, "little"))
    np.testing.assert_allclose(decode_audio(data).samples, CHIRP, atol=1e-4)


@pytest.mark.parametrize(
    "trailer",
    [b"id3 \0\x10\0\0" + b"x" * 4096, b"ID3\4\0\0\0\0\x20\0" + b"x" * 4096, bytes(4096), b"\r\n"],
    ids=["chunk", "tag", "padding", "newline"],
)
def test_wav_trailer_is_not_decoded_as_samples(trailer):
    assert len(decode_audio(WAV_FILE + trailer).samples) == len(CHIRP)


@pytest.mark.parametrize(
    "encoding", [("wav", "pcm_s16le"), ("mp3", "libmp3lame"), ("au", "pcm_s16be")], ids=str
)
def test_concatenated_audio_is_checked_for_truncation_and_duration(encoding):
    data = 3 * encode_chirp(*encoding, 1)
    with pytest.raises(InputError, match="truncated"):
        decode_audio(data[: len(data) * 5 // 6])
    with pytest.raises(TooLargeError, match="limit of 2 seconds"):
        decode_audio(data, max_seconds=2)


def test_part_count_is_limited():
    with pytest.raises(TooLargeError, match="limit of 1,000 concatenated files"):
        decode_audio(1001 * encode_chirp("flac", "flac", 0.01))


def test_ogg_with_several_streams_is_one_part():
    first_page, data_page = b"OggS\0\2" + bytes(21), b"OggS\0\0" + bytes(21)
    data = 2 * first_page + data_page
    assert split_parts(2 * data, "audio") == [data, data]


@pytest.mark.parametrize(
    ("header", "speech_frame", "comfort_noise_frame"),
    [
        (b"#!AMR\n", b"\x04" + bytes(range(12)), b"\x44" + bytes(5)),
        (b"#!AMR-WB\n", b"\x04" + bytes(range(17)), b"\x4c" + bytes(5)),
    ],
    ids=["narrowband", "wideband"],
)
def test_amr_silence_frames_keep_their_duration(header, speech_frame, comfort_noise_frame):
    data = header + 10 * speech_frame + 10 * (comfort_noise_frame + 7 * b"\x7c") + 10 * speech_frame
    assert decode_audio(data).seconds == pytest.approx(2, abs=0.01)
    assert decode_audio(2 * data).seconds == pytest.approx(4, abs=0.01)


@pytest.mark.parametrize(
    ("start_times", "second_options"),
    [
        ((0, 0), {}),
        ((0, 5), {}),
        ((0, 3600), {}),
        ((3600, 0), {}),
        ((0, 0), {"max_b_frames": 0}),
        ((0, 0), {"muxer_options": {"mpegts_start_pid": "300"}}),
        ((0, 0), {"codec": "libx265"}),
    ],
    ids=str,
)
def test_concatenated_mpegts_is_sampled_continuously(start_times, second_options):
    first_times, second_times = (np.arange(12) / 10 + start for start in start_times)
    data = encode_video(FRAMES[:12], "mpegts", times=first_times)
    data += encode_video(FRAMES[12:], "mpegts", times=second_times, **second_options)
    clip = assert_sampled_frames(data, SAMPLED_FRAMES)
    assert clip.times == pytest.approx(np.arange(1, 24, 3) / 10, abs=0.002)


def test_pause_in_mpegts_is_not_a_discontinuity():
    data = encode_video(FRAMES[:4], "mpegts", times=[0, 0.1, 6, 7.9], gop_size=1)
    assert decode_media(data).times == [0.1, 6, 7.9]
    assert decode_media(encode_video(FRAMES[:3], "mpegts", times=[0, 15, 30])).times == [0, 15, 30]


@pytest.mark.parametrize(
    "encoding",
    [("mp4", "libx264"), ("matroska", "libx264"), ("avi", "mpeg4"), ("flv", "libx264")],
    ids=str,
)
def test_concatenated_video_files_are_sampled_continuously(encoding):
    data = b"".join(encode_video(frames, *encoding) for frames in np.split(FRAMES, [6, 15]))
    clip = assert_sampled_frames(data, SAMPLED_FRAMES)
    assert clip.times == pytest.approx(np.arange(1, 24, 3) / 10, abs=0.002)
    with pytest.raises(TooLargeError, match="limit of 2 seconds"):
        decode_media(data, max_seconds=2)


def test_sound_track_of_concatenated_mpegts_is_complete():
    part = encode_video(FRAMES[:10], "mpegts", audio=(create_chirp(48_000), 48_000))
    assert decode_audio(3 * part).seconds == pytest.approx(3, abs=0.15)
