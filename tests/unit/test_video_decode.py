"""A video decodes to the frames that a player displays, whatever its container and codec."""

import contextlib
import socket

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from sigmafuse.core.errors import InputError, TooLargeError
from sigmafuse.core.limits import Limits
from sigmafuse.modalities.decoding import decode_input
from sigmafuse.modalities.video.sound_track import decode_sound_track
from tests.support.helpers import encode_image
from tests.support.media import (
    create_chirp,
    create_sliding_square,
    encode_audio,
    encode_video,
    overwrite_bytes,
)

FRAMES = create_sliding_square(24)
SAMPLED_FRAMES = FRAMES[1::3]
ENCODINGS = {
    "MP4 with its index at the end": {},
    "fragmented MP4": {
        "muxer_options": {"movflags": "frag_keyframe+empty_moov"},
        "unseekable": True,
    },
    "MOV": {"container_format": "mov", "codec": "libx265"},
    "MKV": {"container_format": "matroska"},
    "WebM": {"container_format": "webm", "codec": "libvpx-vp9"},
    "WebM with no duration": {"container_format": "webm", "codec": "libvpx", "unseekable": True},
    "AV1": {"codec": "libsvtav1"},
    "AVI": {"container_format": "avi", "codec": "mpeg4"},
}
ENCODING_VARIANTS = {
    "transport stream": {"container_format": "mpegts"},
    "many keyframes": {"gop_size": 4},
    "open GOP": {"options": {"x264-params": "open-gop=1:keyint=5:scenecut=0:b-adapt=0"}},
    "10 bits": {"pix_fmt": "yuv420p10le"},
    "BT.709": {"colorspace": 1},
    "nonzero start time": {"container_format": "matroska", "times": np.arange(24) / 10 + 500},
    "with sound": {"audio": (create_chirp(48_000, 5), 48_000)},
}


def decode_media(data, name="video", **limits):
    return decode_input(name, data, Limits(**limits))


def assert_sampled_frames(data, expected, tolerance=1.5):
    clip = decode_media(data)
    actual = np.stack([clip.frames[index] for index in clip.frame_indices]).astype(float)
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).mean((1, 2, 3)).max() < tolerance
    return clip


@pytest.mark.parametrize("encoding", ENCODINGS | ENCODING_VARIANTS)
def test_format_is_decoded(encoding):
    clip = assert_sampled_frames(
        encode_video(FRAMES, **(ENCODINGS | ENCODING_VARIANTS)[encoding]), SAMPLED_FRAMES
    )
    assert clip.times == pytest.approx(np.arange(1, 24, 3) / 10, abs=0.002)


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_display_rotation_is_applied(quarter_turns):
    assert_sampled_frames(
        encode_video(np.rot90(FRAMES, -quarter_turns, (1, 2)), "mov", rotation=90 * quarter_turns),
        SAMPLED_FRAMES,
    )


def test_display_flip_is_applied():
    assert_sampled_frames(encode_video(FRAMES[:, :, ::-1], mirrored=True), SAMPLED_FRAMES)


@pytest.mark.parametrize(
    ("transfer_function", "gray_level", "white_level"), [(18, 112, 192), (16, 107, 148)]
)
def test_hdr_is_converted_to_sdr(transfer_function, gray_level, white_level):
    # The signal levels of 18% gray under a gamma of 2.4, and of reference white (BT.2408).
    frames = np.full((1, 64, 96, 3), white_level, np.uint8)
    frames[:, :32] = gray_level
    [frame] = decode_media(
        encode_video(frames, pix_fmt="yuv420p10le", color_trc=transfer_function)
    ).frames
    assert frame.getpixel((9, 60)) == pytest.approx([255] * 3, abs=6)
    assert frame.getpixel((9, 9)) == pytest.approx([125] * 3, abs=8)


@pytest.mark.parametrize("container_format", ["mp4", "matroska"])
def test_variable_frame_rate_is_sampled_by_time(container_format):
    frame_indices = [0, *range(12, 24)]  # the first frame stays for half of the clip
    clip = assert_sampled_frames(
        encode_video(
            FRAMES[frame_indices],
            container_format,
            times=np.array(frame_indices) / 10,
            max_b_frames=0,
        ),
        FRAMES[[0, 0, 0, 0, 13, 16, 19, 22]],
    )
    assert clip.times == [0, 1.3, 1.6, 1.9, 2.2]


def test_trimmed_clip_skips_hidden_frames():
    hidden_frames = np.zeros_like(FRAMES[:5])
    data = encode_video(np.concatenate([hidden_frames, FRAMES]), times=np.arange(-5, 24) / 10)
    assert_sampled_frames(data, SAMPLED_FRAMES)


def test_single_frame_and_gif_are_decoded():
    assert assert_sampled_frames(encode_video(FRAMES[:1]), FRAMES[[0] * 8]).times == [0]
    first_frame, *other_frames = map(Image.fromarray, FRAMES)
    assert_sampled_frames(
        encode_image(first_frame, "GIF", save_all=True, append_images=other_frames, duration=100),
        SAMPLED_FRAMES,
    )


def test_sound_track_is_decoded_unless_missing_or_silent():
    waveform = decode_sound_track(
        encode_video(FRAMES, audio=(create_chirp(48_000), 48_000)), Limits()
    )
    expected = create_chirp(16_000)
    assert np.std(waveform.samples[:16_000] - expected) < 0.2 * expected.std()
    for data in (
        encode_video(FRAMES),
        encode_video(FRAMES, "matroska", audio=([], 48_000)),
        encode_video(FRAMES, audio=(np.zeros(48_000), 48_000)),
    ):
        assert decode_sound_track(data, Limits()) is None


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("kept_fraction", [0.02, 0.6, 0.9])
def test_truncated_file_is_rejected(encoding, kept_fraction):
    noise = np.random.default_rng(0).integers(40, size=FRAMES.shape, dtype=np.uint8)
    data = encode_video(FRAMES - noise, **ENCODINGS[encoding])
    with pytest.raises(InputError, match=r"^video: .*truncated"):
        decode_media(data[: int(kept_fraction * len(data))])


def test_file_without_video_is_rejected():
    fragmented_mp4 = encode_video(FRAMES, **ENCODINGS["fragmented MP4"])
    image = Image.new("RGB", (64, 64))
    for data, cause in [
        (fragmented_mp4[: fragmented_mp4.index(b"moof") - 4], "stream is empty"),
        (
            encode_audio(create_chirp(48_000), 48_000, "mp4", "aac", cover=image),
            "no video stream",
        ),
        (encode_image(image, "HEIF"), "still image"),
        (encode_image(image), "not a readable"),
    ]:
        with pytest.raises(InputError, match=rf"^video: .*{cause}"):
            decode_media(data)


@pytest.mark.parametrize("name", ["audio", "video"])
def test_playlists_are_never_followed(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clip = tmp_path / "clip.ts"
    clip.write_bytes(encode_video(FRAMES, "mpegts", audio=(create_chirp(48_000), 48_000)))
    concat_playlist = "ffconcat version 1.0\nfile clip.ts\n"
    (tmp_path / "list").write_text(concat_playlist)
    with av.open("list") as unrestricted_container:
        assert next(unrestricted_container.decode(video=0))
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        url = f"http://127.0.0.1:{server.getsockname()[1]}/clip.ts"
        hls_template = "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\n{}\n#EXT-X-ENDLIST\n"
        for playlist in (concat_playlist, hls_template.format(clip), hls_template.format(url)):
            with pytest.raises(InputError, match=rf"^{name}: .*never followed"):
                decode_media(playlist.encode(), name)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_external_media_reference_is_rejected():
    movie = encode_video(FRAMES, "mov")
    self_reference = b"url \0\0\0\1"
    assert self_reference in movie
    with pytest.raises(InputError, match=r"^video: .*references to other"):
        decode_media(movie.replace(self_reference, b"url \0\0\0\0"))


def test_limits_are_enforced():
    data = encode_video(FRAMES, **ENCODINGS["WebM with no duration"], gop_size=100)
    assert decode_media(
        data, max_seconds=3, max_image_pixels=128 * 64, max_video_pixels=23 * 96 * 64
    )
    for limit, cause in [
        ({"max_seconds": 2}, "limit of 2 seconds"),
        ({"max_image_pixels": 6000}, "limit of 6,000 pixels"),
        ({"max_video_pixels": 100_000}, "141,312 pixels would have to be decoded"),
        ({"max_file_bytes": 100}, "limit is 100"),
    ]:
        with pytest.raises(TooLargeError, match=rf"^video: .*{cause}"):
            decode_media(data, **limit)


@pytest.fixture(scope="module")
def encoded_files():
    return [encode_video(FRAMES[:6], **options) for options in ENCODINGS.values()]


@given(
    index=st.integers(0, len(ENCODINGS) - 1),
    position=st.floats(0, 1),
    replacement=st.binary(max_size=4),
)
def test_corrupted_file_is_decoded_or_raises_input_error(
    encoded_files, index, position, replacement
):
    offset = int(position * len(encoded_files[index]))
    with contextlib.suppress(InputError):
        clip = decode_media(overwrite_bytes(encoded_files[index], offset, replacement))
        assert len(clip.frame_indices) == 8
        assert clip.times == sorted(clip.times)
