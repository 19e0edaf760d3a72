"""Composites an image with transparency over a background on which its content is visible."""

import numpy as np
from PIL import Image

_MAX_ANALYSIS_SIDE_PIXELS = 256
_MIN_LIGHT_LEVEL = 232  # of the darkest channel
_MAX_DARK_LEVEL = 48  # of the brightest channel
# Both are required: a cutout may have a white fringe, and an outlined drawing a white fill.
_MIN_LIGHT_OUTLINE_FRACTION = 0.4
_MIN_LIGHT_AREA_FRACTION = 0.25
_MIN_TRANSPARENT_FRACTION = 0.1  # the rounded corners of a screenshot cover less
_MIN_DARK_OUTLINE_FRACTION = 0.1


def composite_over_background(colors: Image.Image, alpha: Image.Image) -> Image.Image:
    """Return a new RGB image without metadata, from the RGB or RGBA image `colors`."""
    opaque = Image.new("RGB", colors.size, _select_background(colors, alpha))
    opaque.paste(colors, mask=alpha)
    return opaque


def _select_background(colors: Image.Image, alpha: Image.Image) -> str:
    """Return white, unless the outline of the content would be invisible on it."""
    size = min(alpha.width, _MAX_ANALYSIS_SIDE_PIXELS), min(alpha.height, _MAX_ANALYSIS_SIDE_PIXELS)
    opacity = np.asarray(alpha.resize(size, Image.Resampling.NEAREST))
    is_content = opacity > opacity.max() // 2
    if is_content.all() or not is_content.any():
        return "white"
    red, green, blue = map(np.asarray, colors.resize(size, Image.Resampling.NEAREST).split()[:3])
    is_light = np.minimum(np.minimum(red, green), blue) >= _MIN_LIGHT_LEVEL
    light_area_fraction = is_light[is_content].mean()
    if light_area_fraction < _MIN_LIGHT_AREA_FRACTION:
        return "white"
    if light_area_fraction < 1 and 1 - is_content.mean() < _MIN_TRANSPARENT_FRACTION:
        return "white"
    padded = np.pad(is_content, 1, "edge")
    is_interior = padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:]
    is_outline = is_content & ~is_interior
    if is_light[is_outline].mean() < _MIN_LIGHT_OUTLINE_FRACTION:
        return "white"
    is_dark = np.maximum(np.maximum(red, green), blue) <= _MAX_DARK_LEVEL
    return "gray" if is_dark[is_outline].mean() >= _MIN_DARK_OUTLINE_FRACTION else "black"
