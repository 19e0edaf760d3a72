"""HTTP requests to a model that was trained on image, text, audio and video together."""

import base64
from functools import partial
from itertools import product

import numpy as np
import pytest

from sigmafuse.core.subsets import enumerate_subsets
from tests.support import joint_task
from tests.support.helpers import fetch_result, parse_score_table, post_form, start_server
from tests.support.media import create_chirp, encode_audio, encode_video

MODALITY_NAMES = ["image", "text", "audio", "video"]


@pytest.fixture
def rng():
    return np.random.default_rng(99)


def get_warning_codes(response):
    return [warning["code"] for warning in response["warnings"]]


def test_only_all_four_modalities_solve_joint_task(joint_training, joint_server, rng):
    scores = parse_score_table(joint_training[1].stdout)
    assert list(scores) == list(enumerate_subsets(MODALITY_NAMES))
    assert max(scores[name] for name in MODALITY_NAMES) < 0.45
    assert scores["+".join(MODALITY_NAMES)] >= 0.8  # chance is 0.25
    assert "In 50 rows, the video's sound track is the audio" in joint_training[1].stderr
    is_correct = [
        fetch_result(joint_server, **joint_task.create_sample(bits, rng))["prediction"]["labels"]
        == [joint_task.get_label(bits)]
        for bits in product((0, 1), repeat=4)
    ]
    assert sum(is_correct) >= 11


@pytest.mark.parametrize("server", ["joint_server", "joint_torch_server", "builtin_server"])
def test_each_subset_equals_request_with_only_that_subset(request, server, rng):
    client, inputs = request.getfixturevalue(server), joint_task.create_sample([0, 1, 1, 0], rng)
    # The video has a sound track, which must not affect the subset `video`.
    inputs["video"] = encode_video(
        joint_task.create_motion(0, rng)[:2], audio=joint_task.create_tone(0, rng)
    )
    if server == "builtin_server":
        inputs["audio"] = request.getfixturevalue("speech")
    subsets = fetch_result(client, **inputs)["subsets"]
    assert list(subsets) == list(enumerate_subsets(MODALITY_NAMES))
    assert len({tuple(subset["probabilities"].values()) for subset in subsets.values()}) == 15
    for key, members in enumerate_subsets(MODALITY_NAMES).items():
        subset_result = fetch_result(
            client, **{name: inputs[name] for name in members}, video_sound=False
        )
        assert subset_result["modalities"] == list(members)
        for field in ("probabilities", "sigma"):
            assert subset_result["prediction"][field] == pytest.approx(
                subsets[key][field], abs=1e-4
            )


def test_sound_track_is_used_as_audio_unless_silent_or_disabled(joint_server, rng):
    frames, tone = joint_task.create_motion(1, rng), joint_task.create_tone(0, rng)
    # The encoding is lossless, so every file has the same frames whatever x264 decides.
    encode_clip = partial(encode_video, frames, options={"qp": "0"})
    video = encode_clip(audio=tone)
    result = fetch_result(joint_server, video=video)
    assert result["modalities"] == ["audio", "video"]
    assert get_warning_codes(result) == ["audio_from_video"]
    assert result["subsets"] == fetch_result(joint_server, video=video, audio=video)["subsets"]
    with_audio = fetch_result(joint_server, video=video, audio=encode_audio(*tone))
    assert get_warning_codes(with_audio) == ["video_sound_ignored"]
    for video_only in (
        fetch_result(joint_server, video=video, video_sound="false"),
        fetch_result(joint_server, video=encode_clip()),
        fetch_result(joint_server, video=encode_clip(audio=(np.zeros(8000), 16_000))),
    ):
        assert (video_only["modalities"], get_warning_codes(video_only)) == (["video"], [])
        assert video_only["prediction"]["sigma"] == pytest.approx(
            result["subsets"]["video"]["sigma"]
        )


def test_request_overrides_server_video_sound_setting(joint_bundle, rng):
    video = encode_video(joint_task.create_motion(1, rng), audio=joint_task.create_tone(0, rng))
    with start_server(joint_bundle, "--no-video-sound") as client:
        assert fetch_result(client, video=video)["modalities"] == ["video"]
        body = {"video": base64.b64encode(video).decode(), "video_sound": True}
        assert client.post("/predict", json=body).json()["modalities"] == ["audio", "video"]


@pytest.mark.parametrize(("seconds", "token_count"), [(0.05, 1), (0.25, 3), (95.0, 950)])
def test_audio_tokens_cover_entire_duration(joint_server, seconds, token_count):
    audio = encode_audio(create_chirp(16_000, seconds), 16_000)
    sigma = fetch_result(joint_server, audio=audio)["token_sigma"]["audio"]
    starts, ends = np.transpose(sigma["spans"])
    assert sigma["shape"] == [len(sigma["values"])] == [token_count]
    assert (starts[0], ends[-1], list(starts[1:])) == (0, seconds, list(ends[:-1]))


@pytest.mark.parametrize(("frame_count", "sampled_count"), [(1, 1), (3, 3), (8, 8), (400, 8)])
def test_video_token_count_is_bounded(joint_server, rng, frame_count, sampled_count):
    frames = joint_task.create_motion(0, rng)[np.arange(frame_count) % 8]
    sigma = fetch_result(joint_server, video=encode_video(frames))["token_sigma"]["video"]
    assert (sigma["shape"], len(sigma["values"])) == ([sampled_count, 3, 3], sampled_count * 9)
    assert len(set(sigma["times"])) == sampled_count
    assert sigma["times"][-1] >= 0.09 * (frame_count - 1)


def test_format_is_detected_from_content(joint_server, rng):
    inputs = joint_task.create_sample([0, 0, 0, 0], rng)
    files = {name: ("notes.m3u8", inputs[name], "text/plain") for name in ("audio", "video")}
    expected = fetch_result(joint_server, audio=inputs["audio"], video=inputs["video"])
    assert joint_server.post("/predict", files=files).json() == expected


def test_truncated_file_error_names_its_field(joint_server, rng):
    inputs = joint_task.create_sample([0, 0, 0, 0], rng)
    for name in ("image", "audio", "video"):
        response = post_form(
            joint_server, **inputs | {name: inputs[name][: len(inputs[name]) // 2]}
        )
        assert (response.status_code, response.json()["field"]) == (422, name)
