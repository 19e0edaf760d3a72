"""The heatmaps that `/explain` returns."""

import base64
import io

import numpy as np
import pytest
from PIL import Image

from tests.support.helpers import encode_image, fetch_result, post_form
from tests.support.media import PUPPY_PHONEMES, encode_audio, encode_video, synthesize_speech


def decode_data_uri(uri):
    prefix, payload = uri.split(",")
    assert prefix == "data:image/png;base64"
    return Image.open(io.BytesIO(base64.b64decode(payload)))


def fetch_heatmap(client, modality, content):
    explanation = fetch_result(client, "/explain", include='["heatmaps"]', **{modality: content})
    return decode_data_uri(explanation["heatmaps"][modality])


def measure_redness(image, box):
    """Return the mean red level minus the mean blue level inside `box`."""
    red, _, blue = np.asarray(image.crop(box), float).mean((0, 1))
    return red - blue


def test_explanation_is_prediction_plus_heatmap_per_modality(trained_server, circle):
    explanation = fetch_result(trained_server, "/explain", image=circle, text="a round disc")
    heatmaps = explanation.pop("heatmaps")
    attribution_heatmaps = explanation.pop("attribution_heatmaps")
    assert list(explanation.pop("attributions")) == list(attribution_heatmaps) == list(heatmaps)
    assert list(explanation.pop("contributions")) == ["circle"]
    assert explanation == fetch_result(trained_server, image=circle, text="a round disc")
    assert list(heatmaps) == ["image", "text"]

    png_response = post_form(
        trained_server, "/explain", circle, {"Accept": "image/png"}, text="a round disc"
    )
    assert png_response.headers["content-type"] == "image/png"
    widths = [
        decode_data_uri(uri).width for uri in (*heatmaps.values(), *attribution_heatmaps.values())
    ]
    assert Image.open(io.BytesIO(png_response.content)).width == sum(widths)


@pytest.mark.parametrize("accept", ["*/*", "application/json, image/png;q=0.5", "image/png;q=0"])
def test_response_is_json_unless_png_is_preferred(trained_server, accept):
    assert "heatmaps" in fetch_result(
        trained_server, "/explain", headers={"Accept": accept}, text="a wedge"
    )


def test_masked_image_half_is_red_and_intact_half_is_blue(builtin_server, temple):
    image = Image.open(io.BytesIO(temple)).crop((0, 100, 327, 427))
    image.paste("gray", (0, 0, 327, 163))
    heatmap = fetch_heatmap(builtin_server, "image", encode_image(image))
    assert measure_redness(heatmap, (50, 70, 480, 250)) > 30
    assert measure_redness(heatmap, (50, 340, 480, 520)) < -30


def test_noisy_audio_half_is_red(builtin_server):
    samples, rate = synthesize_speech(PUPPY_PHONEMES)
    noisy_samples = samples + np.random.default_rng(0).normal(0, 3 * samples.std(), len(samples))
    audio = encode_audio(np.concatenate([samples, noisy_samples]) / 3, rate)
    heatmap = fetch_heatmap(builtin_server, "audio", audio)
    assert measure_redness(heatmap, (20, 50, 260, 230)) < 0
    assert measure_redness(heatmap, (280, 50, 520, 230)) > 0


def test_masked_video_frame_is_red(builtin_server, temple):
    frame = np.asarray(Image.open(io.BytesIO(temple)).crop((0, 100, 320, 420)))
    video = encode_video([frame, np.full_like(frame, 128)])
    heatmap = fetch_heatmap(builtin_server, "video", video)
    intact_redness, masked_redness = (
        measure_redness(heatmap, (left, 50, left + 240, 280)) for left in (20, 280)
    )
    assert masked_redness > max(intact_redness + 30, 0)


def test_heatmap_applies_exif_rotation(trained_server):
    exif = Image.Exif()
    exif[0x0112] = 6
    upright = Image.new("RGB", (100, 300), "white")
    upright.paste("navy", (0, 0, 50, 100))
    rotated = encode_image(upright.rotate(90, expand=True), exif=exif.tobytes())
    assert fetch_result(trained_server, "/explain", image=rotated) == fetch_result(
        trained_server, "/explain", image=encode_image(upright)
    )


def test_masked_words_have_highest_sigma(builtin_server):
    text = "leather hiking ___ waterproof ___"
    sigma = fetch_result(builtin_server, text=text)["token_sigma"]["text"]
    highest_spans = [sigma["spans"][index] for index in np.argsort(sigma["values"])[-2:]]
    assert [text[start:end] for start, end in highest_spans] == ["___", "___"]


@pytest.mark.parametrize(
    "text", ["<b>&amp;</b>\n\n😀 東京 שלום", "x" * 5000, "word " * 2000, "a\x00b"]
)
def test_text_heatmap_size_is_bounded(trained_server, text):
    assert fetch_heatmap(trained_server, "text", text).height < 2000


@pytest.mark.parametrize("size", [(1, 1), (9000, 3), (3, 9000)])
def test_image_heatmap_size_is_bounded(trained_server, size):
    image = encode_image(Image.new("RGB", size, "green"))
    assert max(fetch_heatmap(trained_server, "image", image).size) < 700
