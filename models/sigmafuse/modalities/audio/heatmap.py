"""Draws a grayscale spectrogram, tinted along the time axis by the value of each token."""

import numpy as np
from PIL import Image, ImageDraw

from sigmafuse.core.arrays import Array
from sigmafuse.core.audio import SAMPLE_RATE, SAMPLES_PER_TOKEN
from sigmafuse.core.results import TokenValues
from sigmafuse.modalities.audio.decode import Waveform
from sigmafuse.modalities.rendering import PANEL_WIDTH, ColorScale, load_font, tint_image

_FFT_SIZE = 512
_SPECTROGRAM_HEIGHT = 200
_AXIS_HEIGHT = 18
_DYNAMIC_RANGE_DECIBELS = 70
_MIN_FREQUENCY_HERTZ = 60


def draw_audio_heatmap(waveform: Waveform, tokens: TokenValues, scale: ColorScale) -> Image.Image:
    values, token_seconds = np.array(tokens.values), SAMPLES_PER_TOKEN / SAMPLE_RATE
    # The last token may extend past the end of the waveform.
    extent = (0, 0, min(len(values), waveform.seconds / token_seconds), 1)
    column_values = Image.fromarray(values.astype(np.float32)[None]).resize(
        (PANEL_WIDTH, 1), Image.Resampling.BOX, extent
    )
    panel = Image.new("RGB", (PANEL_WIDTH, _SPECTROGRAM_HEIGHT + _AXIS_HEIGHT), "white")
    panel.paste(tint_image(_draw_spectrogram(waveform.samples), np.asarray(column_values), scale))
    draw = ImageDraw.Draw(panel)
    for fraction, anchor in ((0, "la"), (0.5, "ma"), (1, "ra")):
        caption = f"{fraction * waveform.seconds:.2f} s"
        position = (fraction * PANEL_WIDTH, _SPECTROGRAM_HEIGHT + 2)
        draw.text(position, caption, "black", load_font(13), anchor=anchor)
    return panel


def _draw_spectrogram(samples: Array) -> Image.Image:
    """Compute one FFT for each pixel column, so that the cost is independent of the duration."""
    centers = np.linspace(0, len(samples) - 1, PANEL_WIDTH).astype(int)
    indices = (centers[:, None] + np.arange(_FFT_SIZE) - _FFT_SIZE // 2).clip(0, len(samples) - 1)
    decibels = 20 * np.log10(np.abs(np.fft.rfft(samples[indices] * np.hanning(_FFT_SIZE))) + 1e-6)
    frequencies = np.geomspace(SAMPLE_RATE / 2, _MIN_FREQUENCY_HERTZ, _SPECTROGRAM_HEIGHT)
    bins = (frequencies * _FFT_SIZE / SAMPLE_RATE).round().astype(int)
    attenuation = (max(decibels.max(), -20) - decibels[:, bins].T) / _DYNAMIC_RANGE_DECIBELS
    return Image.fromarray((255 * attenuation.clip(0, 1)).astype(np.uint8))
