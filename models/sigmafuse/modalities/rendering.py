"""The color map, fonts and image operations that all heatmaps share."""

import io
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFont

from sigmafuse.core.arrays import Array

PANEL_WIDTH = 512
_TINT_OPACITY = 0.6
_MIN_SIDE_PIXELS = 14


class ColorScale(NamedTuple):
    low: float
    high: float
    colormap: str  # its name in matplotlib


def map_to_colors(values: Array, scale: ColorScale) -> Array:
    """Return 8-bit RGB on a new last axis."""
    from matplotlib import colormaps  # slow to import, and only heatmaps need it

    fraction = np.clip((values - scale.low) / (scale.high - scale.low), 0.0, 1.0)
    return np.asarray(colormaps[scale.colormap](fraction, bytes=True))[..., :3]


def tint_image(image: Image.Image, values: Array, scale: ColorScale) -> Image.Image:
    """Blend `image` with the colors of `values` [rows, columns], which is stretched over it."""
    grid = Image.fromarray(values.astype(np.float32))
    colors = map_to_colors(np.asarray(grid.resize(image.size, Image.Resampling.BILINEAR)), scale)
    # The image is converted to grayscale, so that a red object is not mistaken for a high sigma.
    return Image.blend(image.convert("L").convert("RGB"), Image.fromarray(colors), _TINT_OPACITY)


def resize_to_fit(image: Image.Image, max_side: int) -> Image.Image:
    """Resize the longer side to `max_side`, and keep the shorter side large enough to see."""
    width, height = (
        max(_MIN_SIDE_PIXELS, round(side * max_side / max(image.size))) for side in image.size
    )
    return image.resize((width, height))


def concatenate_horizontally(panels: Sequence[Image.Image]) -> Image.Image:
    size = (sum(panel.width for panel in panels), max(panel.height for panel in panels))
    combined = Image.new("RGB", size, "white")
    left = 0
    for panel in panels:
        combined.paste(panel, (left, 0))
        left += panel.width
    return combined


def encode_png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=1)  # higher levels cost more time than they save
    return buffer.getvalue()


@cache
def load_font(size: int) -> ImageFont.FreeTypeFont:
    from matplotlib import get_data_path

    return ImageFont.truetype(Path(get_data_path()) / "fonts" / "ttf" / "DejaVuSans.ttf", size)


def choose_text_color(background_color: tuple[int, ...]) -> str:
    return "black" if np.dot(background_color, (0.299, 0.587, 0.114)) > 130 else "white"
