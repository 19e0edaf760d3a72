"""Draws a grid of frames, each tinted by the values of its patches and labeled with its time."""

import math

import numpy as np
from PIL import Image, ImageDraw

from sigmafuse.core.results import TokenValues
from sigmafuse.modalities.rendering import (
    PANEL_WIDTH,
    ColorScale,
    load_font,
    resize_to_fit,
    tint_image,
)
from sigmafuse.modalities.video.decode import Clip

_MAX_COLUMNS = 4
_GAP_PIXELS = 4
_CAPTION_HEIGHT = 20


def draw_video_heatmap(clip: Clip, tokens: TokenValues, scale: ColorScale) -> Image.Image:
    values = np.reshape(tokens.values, tokens.shape)  # [frames, rows, columns]
    cell_width = PANEL_WIDTH // min(_MAX_COLUMNS, len(clip.frames))
    images = [
        tint_image(resize_to_fit(frame, cell_width - _GAP_PIXELS), grid, scale)
        for frame, grid in zip(clip.frames, values, strict=True)
    ]
    cell_height = max(image.height for image in images) + _CAPTION_HEIGHT
    row_count = math.ceil(len(images) / _MAX_COLUMNS)
    panel = Image.new("RGB", (PANEL_WIDTH, row_count * cell_height), "white")
    draw = ImageDraw.Draw(panel)
    for index, (image, time) in enumerate(zip(images, clip.times, strict=True)):
        row, column = divmod(index, _MAX_COLUMNS)
        center, top = column * cell_width + cell_width // 2, row * cell_height
        panel.paste(image, (center - image.width // 2, top))
        draw.text(
            (center, top + image.height + 1), f"{time:.2f} s", "black", load_font(13), anchor="ma"
        )
    return panel
