"""Validates a text input, and reduces an HTML document to its visible text."""

import re
import unicodedata

from sigmafuse.core.errors import InputError
from sigmafuse.core.limits import Limits
from sigmafuse.modalities.text.markup import extract_visible_text

_SURROGATE_PATTERN = re.compile(r"[\ud800-\udfff]")


def decode_text(text: str, limits: Limits) -> str:
    """Return a `VisibleText` for an HTML document that displays text, and otherwise a `str`."""
    text = replace_surrogates(text)
    if (visible_text := extract_visible_text(text)) and _has_visible_character(visible_text):
        return visible_text
    if not _has_visible_character(text):
        raise InputError("text", "holds only invisible or control characters")
    return text


def replace_surrogates(text: str) -> str:
    """Replace each surrogate with U+FFFD, which keeps the offsets of all characters."""
    return text if text.isascii() else _SURROGATE_PATTERN.sub("\ufffd", text)


def _has_visible_character(text: str) -> bool:
    # Tokenizers drop control characters, spaces, lone accents and the replacement character.
    return any(unicodedata.category(character)[0] in "LNPS" for character in set(text) - {"\ufffd"})
