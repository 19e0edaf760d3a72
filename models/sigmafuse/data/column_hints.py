"""Finds columns that hold media files but have no role, which the user probably meant to use."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import islice

from sigmafuse.core.errors import ManifestError
from sigmafuse.data.cells import is_null
from sigmafuse.data.file_types import infer_modality
from sigmafuse.data.media_cells import is_url
from sigmafuse.data.readers.base import Table

_INSPECTED_ROW_COUNT = 200
_COLUMN_NAME_PATTERNS = {
    "image": "image|img|photo|picture|thumbnail",
    "audio": "audio|sound|speech",
    "video": "video|clip",
}


def describe_unused_media_columns(table: Table, keys_by_role: Mapping[str, list[str]]) -> list[str]:
    """Return a message for each such column, if its modality has no other column."""
    used_keys = {key for keys in keys_by_role.values() for key in keys}
    if not (unused_keys := [key for key in table.column_names if key not in used_keys]):
        return []
    return [
        f"the column `{table.column_names[key]}` is ignored, but it appears to hold {modality} "
        f"files; to use them, pass --{modality}-column {table.column_names[key]!r}"
        for key, modality in _infer_column_modalities(table, unused_keys).items()
        if modality in _COLUMN_NAME_PATTERNS and modality not in keys_by_role
    ]


def _infer_column_modalities(table: Table, keys: Collection[str]) -> dict[str, str | None]:
    """Return the most frequent modality among each column's first values."""
    counts: defaultdict[str, Counter[str | None]] = defaultdict(Counter)
    key_set = set(keys)
    with suppress(ManifestError):  # a corrupt Parquet column matters only if it has a role
        for record in islice(table.read_records(keys), _INSPECTED_ROW_COUNT):
            for key, value in record.cells.items():
                if key in key_set and not is_null(value):
                    counts[key][_infer_cell_modality(key, value)] += 1
    return {key: modality_counts.most_common(1)[0][0] for key, modality_counts in counts.items()}


def _infer_cell_modality(key: str, value: object) -> str | None:
    if isinstance(value, list) and value:
        value = value[0]
    is_embedded = isinstance(value, bytes) or (isinstance(value, Mapping) and "bytes" in value)
    path = value.get("path") if isinstance(value, Mapping) else value
    text = path.strip() if isinstance(path, str) else ""
    if modality := infer_modality(text.partition("?")[0]):
        return modality
    if is_embedded or is_url(text):
        patterns = _COLUMN_NAME_PATTERNS.items()
        return next((name for name, pattern in patterns if re.search(pattern, key)), None)
    return None
