"""Draws wrapped text, with the value of each word piece as its background color."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from sigmafuse.core.arrays import Array
from sigmafuse.core.results import TokenValues
from sigmafuse.modalities.rendering import (
    PANEL_WIDTH,
    ColorScale,
    choose_text_color,
    load_font,
    map_to_colors,
)
from sigmafuse.modalities.text.markup import VisibleText

_FONT_SIZE = 18
_LINE_HEIGHT = 30
_MAX_TOKEN_CHARACTERS = 24  # one unknown token can span any number of characters


@dataclass(frozen=True)
class _TokenBox:
    text: str
    width: float
    color: tuple[int, ...]


def draw_text_heatmap(text: str, tokens: TokenValues, scale: ColorScale) -> Image.Image:
    spans = [(int(start), int(end)) for start, end in tokens.spans or []]
    if isinstance(text, VisibleText):
        spans = [text.convert_from_source_span(*span) for span in spans]
    colors = map_to_colors(np.array(tokens.values), scale)
    font = load_font(_FONT_SIZE)
    positioned_boxes = []
    left, line_index = 0.0, 0
    for word in _group_into_words(text, spans, colors):
        # Wrap before a word that does not fit, and inside it only if it is wider than the panel.
        required_width = sum(box.width for box in word)
        for box in word:
            if left > 0 and left + max(required_width, box.width) > PANEL_WIDTH:
                left, line_index = 0.0, line_index + 1
            positioned_boxes.append((left, line_index * _LINE_HEIGHT, box))
            left, required_width = left + box.width, 0.0
        left += font.getlength(" ")

    panel = Image.new("RGB", (PANEL_WIDTH, (line_index + 1) * _LINE_HEIGHT), "white")
    draw = ImageDraw.Draw(panel)
    for left, top, box in positioned_boxes:
        draw.rectangle((left, top, left + box.width, top + _LINE_HEIGHT - 4), box.color)
        draw.text((left + 1, top + 2), box.text, choose_text_color(box.color), font)
    return panel


def _group_into_words(
    text: str, spans: Sequence[tuple[int, int]], colors: Array
) -> list[list[_TokenBox]]:
    """Group adjacent tokens into words. A character in several spans is drawn only once."""
    words: list[list[_TokenBox]] = []
    previous_end = 0
    for (start, end), color in zip(spans, colors.tolist(), strict=True):
        token_text = re.sub(r"\s", "", text[max(start, previous_end) : end])
        if not token_text:
            continue
        if len(token_text) > _MAX_TOKEN_CHARACTERS:
            token_text = token_text[:_MAX_TOKEN_CHARACTERS] + "…"
        if not words or start > previous_end or text[start].isspace():
            words.append([])
        width = load_font(_FONT_SIZE).getlength(token_text) + 2
        words[-1].append(_TokenBox(token_text, width, tuple(color)))
        previous_end = end
    return words
