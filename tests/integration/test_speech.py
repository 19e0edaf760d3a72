"""How the built-in model transcribes and classifies audio, with and without speech."""

import re

import numpy as np
import pytest

from tests.support.helpers import fetch_result
from tests.support.media import (
    FLOWERS_PHONEMES,
    PUPPY_PHONEMES,
    PUPPY_WORDS,
    create_chirp,
    create_sliding_square,
    encode_audio,
    encode_video,
    synthesize_speech,
)

LABELS = ["dog", "flower", "temple", "car"]
NOISE = np.random.default_rng(0).normal(size=48_000)


def get_transcript_words(response):
    return " ".join(re.findall(r"\w+", response["transcript"]["text"].lower()))


def test_speech_is_transcribed_and_classified(builtin_server, speech):
    response = fetch_result(builtin_server, audio=speech, labels=LABELS)
    assert get_transcript_words(response) == PUPPY_WORDS
    assert response["transcript"]["language"] == "en"
    assert response["prediction"]["probabilities"]["dog"] > 0.7
    assert response["warnings"] == []
    assert "transcript" not in fetch_result(builtin_server, text="a puppy")


def test_speech_in_video_is_classified(builtin_server):
    video = encode_video(
        create_sliding_square(1),
        "webm",
        "libvpx",
        audio=(synthesize_speech(FLOWERS_PHONEMES)[0], 24_000),
    )
    response = fetch_result(builtin_server, video=video, labels=LABELS)
    assert response["subsets"]["audio"]["labels"] == ["flower"]


def test_speech_across_window_boundary_is_fully_transcribed(builtin_server):
    samples, rate = synthesize_speech(PUPPY_PHONEMES)
    delayed_samples = np.concatenate([np.zeros(int(28.5 * rate)), samples])
    response = fetch_result(builtin_server, audio=encode_audio(delayed_samples, rate))
    assert get_transcript_words(response) == PUPPY_WORDS


@pytest.mark.parametrize(
    "samples",
    [
        np.zeros(16_000),
        create_chirp(16_000, 0.05),
        create_chirp(16_000, 3),
        0.1 * NOISE,
        0.002 * NOISE.cumsum(),
    ],
    ids=["silence", "50 ms", "tone", "white noise", "brown noise"],
)
def test_audio_without_speech_has_empty_transcript_and_no_effect(builtin_server, samples):
    response = fetch_result(
        builtin_server, audio=encode_audio(samples, 16_000), text="a puppy", labels=LABELS
    )
    subsets = response["subsets"]
    assert response["transcript"] == {"text": "", "language": None}
    assert [warning["code"] for warning in response["warnings"]] == ["no_speech"]
    assert list(subsets["audio"]["probabilities"].values()) == pytest.approx([0.25] * 4)
    assert min(subsets["audio"]["sigma"], *response["token_sigma"]["audio"]["values"]) > 1
    assert subsets["text+audio"]["probabilities"] == pytest.approx(
        subsets["text"]["probabilities"], abs=1e-4
    )
