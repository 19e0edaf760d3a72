"""Converts the cell of an image, audio or video column to a path or to the file's bytes."""

import base64
import json
import os
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote

from sigmafuse.core.errors import InputError
from sigmafuse.data.cells import extract_texts

_URL = re.compile(r"\s*(?:[a-z][a-z0-9+.-]+://|data:\w+/)", re.IGNORECASE)
_FILE_URL = re.compile(r"file://(?:localhost)?(?=/)", re.IGNORECASE)
_SERIALIZED_FILE = re.compile(r"""\{["'](?:bytes|path)["']:""")


def parse_media_cell(modality: str, value: object, base_directory: Path) -> Path | bytes | None:
    """Return None for a missing value.

    Hugging Face stores a file as an object with `bytes` and `path`. In a scored table, that object
    is JSON, with the bytes in base64.
    """
    if isinstance(value, Path):
        return base_directory / value
    try:
        if isinstance(value, str) and _SERIALIZED_FILE.match(value):
            value = json.loads(value)
        if isinstance(value, Mapping) and "array" not in value and value.keys() & {"bytes", "path"}:
            if isinstance(content := value.get("bytes"), str):
                content = base64.b64decode(content, altchars=b"-_", validate=True)
            value = content or value.get("path")
    except (ValueError, RecursionError) as error:
        raise InputError(
            modality, "the embedded file is truncated, or is not JSON with `bytes` in base64"
        ) from error
    if isinstance(value, bytes):
        return value or None
    if not (text := "".join(extract_texts(modality, [value]))):
        return None
    if match := _FILE_URL.match(text):
        text = unquote(text[match.end() :])
    elif is_url(text):
        raise InputError(
            modality, f"{text[:200]}: URLs are not fetched; download the file, and give its path"
        )
    return _match_unicode_form(base_directory / text.replace("\\", "/"))


def rebase_media_cell(value: object, prefix: str) -> object:
    """Prepend `prefix` to a relative path, and return any other value unchanged."""
    if isinstance(value, Mapping) and value.get("path") and not value.get("bytes"):
        return {**value, "path": rebase_media_cell(value["path"], prefix)}
    if isinstance(value, Path):
        return (prefix / value).as_posix()
    if prefix == "." or isinstance(value, bytes | list | Mapping):
        return value
    text = "".join(extract_texts("path", [value]))
    if not text or is_url(text) or _SERIALIZED_FILE.match(text):
        return value
    return Path(prefix, text.replace("\\", "/")).as_posix()


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


def _match_unicode_form(path: Path) -> Path:
    """Return `path` with each name in the form that exists, as macOS decomposes accents (NFD)."""
    if str(path).isascii() or os.path.lexists(path):
        return path
    matched_path = Path()
    for name in path.parts:
        forms = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
        if not (existing := [form for form in forms if os.path.lexists(matched_path / form)]):
            return path
        matched_path /= existing[0]
    return matched_path
