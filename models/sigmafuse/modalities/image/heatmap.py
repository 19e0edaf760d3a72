"""Draws an image tinted by the values of its patches."""

import numpy as np
from PIL import Image

from sigmafuse.core.results import TokenValues
from sigmafuse.modalities.rendering import PANEL_WIDTH, ColorScale, resize_to_fit, tint_image


def draw_image_heatmap(image: Image.Image, tokens: TokenValues, scale: ColorScale) -> Image.Image:
    grid = np.reshape(tokens.values, tokens.shape)
    return tint_image(resize_to_fit(image, PANEL_WIDTH), grid, scale)
