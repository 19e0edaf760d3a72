"""Draws each modality's heatmap as a panel with a title and a color legend."""

from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw

from sigmafuse.bundle.metadata import BundleMetadata
from sigmafuse.core.results import Attribution, Result
from sigmafuse.inference.preprocessing import PreprocessedSample
from sigmafuse.modalities.registry import MODALITIES
from sigmafuse.modalities.rendering import (
    PANEL_WIDTH,
    ColorScale,
    concatenate_horizontally,
    encode_png,
    load_font,
    map_to_colors,
)

_MARGIN = 12
_TITLE_HEIGHT = 28
_BAR_HEIGHT = 12
_LEGEND_HEIGHT = 40
_MAX_TITLE_LENGTH = 60
_MIN_TOTAL_ATTRIBUTION = 1.0  # in log odds, over all tokens of a modality


def draw_sigma_heatmaps(
    sample: PreprocessedSample, result: Result, metadata: BundleMetadata
) -> dict[str, Image.Image]:
    panels = {}
    for name, sigma in result.token_sigma.items():
        bounds = metadata.modalities[name].sigma_scale
        scale = ColorScale(bounds.low, bounds.high, "coolwarm")
        heatmap = MODALITIES[name].draw_heatmap(sample.contents[name], sigma, scale)
        captions = f"sigma {scale.low:.2f}: trusted", f"sigma {scale.high:.2f}: doubtful"
        panels[name] = _draw_panel(heatmap, f"{name}: mean sigma {sigma.mean:.2f}", scale, captions)
    return panels


def draw_attribution_heatmaps(
    sample: PreprocessedSample, attributions: Mapping[str, Attribution]
) -> dict[str, Image.Image]:
    """The color scale spans the largest magnitude, unless the modality has almost no effect."""
    panels = {}
    for name, attribution in attributions.items():
        limit = max(*map(abs, attribution.values), _MIN_TOTAL_ATTRIBUTION / len(attribution.values))
        scale = ColorScale(-limit, limit, "PiYG")
        heatmap = MODALITIES[name].draw_heatmap(sample.contents[name], attribution, scale)
        title = f"{name}: evidence for {' '.join(attribution.label.split())}"[:_MAX_TITLE_LENGTH]
        captions = f"{-limit:+.2g}: opposes", f"{limit:+.2g}: supports"
        panels[name] = _draw_panel(heatmap, title, scale, captions)
    return panels


def combine_heatmaps(*panel_sets: Mapping[str, Image.Image]) -> bytes:
    """Return one PNG with all panels side by side, grouped by modality."""
    panels = [panels[name] for name in panel_sets[0] for panels in panel_sets if name in panels]
    return encode_png(concatenate_horizontally(panels))


def _draw_panel(
    heatmap: Image.Image, title: str, scale: ColorScale, captions: tuple[str, str]
) -> Image.Image:
    heatmap_top = _MARGIN + _TITLE_HEIGHT
    bar_top = heatmap_top + heatmap.height + _MARGIN
    panel = Image.new("RGB", (PANEL_WIDTH + 2 * _MARGIN, bar_top + _LEGEND_HEIGHT), "white")
    panel.paste(heatmap, (_MARGIN + (PANEL_WIDTH - heatmap.width) // 2, heatmap_top))
    gradient = np.tile(np.linspace(scale.low, scale.high, PANEL_WIDTH), (_BAR_HEIGHT, 1))
    panel.paste(Image.fromarray(map_to_colors(gradient, scale)), (_MARGIN, bar_top))

    draw = ImageDraw.Draw(panel)
    draw.text((_MARGIN, _MARGIN), title, "black", load_font(16))
    caption_top = bar_top + _BAR_HEIGHT + 4
    for left, anchor, caption in zip((0, PANEL_WIDTH), ("la", "ra"), captions, strict=True):
        draw.text((_MARGIN + left, caption_top), caption, "black", load_font(13), anchor=anchor)
    return panel
