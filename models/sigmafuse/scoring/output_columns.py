"""Decides the names of a scored table's columns, without losing any column of the input."""

from collections.abc import Iterable, Mapping
from itertools import chain, count

from sigmafuse.data.manifest import Manifest
from sigmafuse.data.readers.base import Table, to_column_key
from sigmafuse.data.scored import (
    LABEL_FROM,
    MODEL_VERSION,
    NEEDS_REVIEW,
    PREDICTED_LABEL,
    QUEUE,
    UNPARSED_CELLS,
    has_model_version,
)
from sigmafuse.modalities.registry import MODALITIES

ROW_NUMBER = "row"
SUBSETS = "subsets"  # only in JSON Lines
# For each modality, the columns of its single-modality labels and of its sigma.
MODALITY_COLUMNS = {name: (f"predicted_from_{name}", f"{name}_sigma") for name in MODALITIES}

_LEADING_COLUMNS = (
    PREDICTED_LABEL,
    "probability",
    QUEUE,
    NEEDS_REVIEW,
    "review_reasons",
    "prediction_set",
)
_TRAILING_COLUMNS = ("sigma", "disagreement", "warnings", "error", LABEL_FROM, MODEL_VERSION)
_REQUIRED_COLUMNS = {ROW_NUMBER, *_LEADING_COLUMNS, *_TRAILING_COLUMNS}
_RESERVED_COLUMNS = {
    *_REQUIRED_COLUMNS,
    SUBSETS,
    UNPARSED_CELLS,
    *chain(*MODALITY_COLUMNS.values()),
}


def list_result_columns(modalities: Iterable[str], has_malformed_rows: bool) -> list[str]:
    """Return the names of the columns that follow the input's columns."""
    modality_columns = [column for name in modalities for column in MODALITY_COLUMNS[name]]
    columns = [*_LEADING_COLUMNS, *modality_columns, *_TRAILING_COLUMNS]
    return [UNPARSED_CELLS, *columns] if has_malformed_rows else columns


def name_input_columns(manifest: Manifest) -> dict[str, str]:
    """Return the output name of each input column, by key. A label column is added if missing.

    The result columns of an earlier `predict` are omitted. Any other column with a reserved name
    gets the prefix `input_`.
    """
    input_names = manifest.table.column_names
    previous_result_keys = _find_previous_result_keys(manifest.table)
    output_names: dict[str, str] = {}
    for key, name in input_names.items():
        if key not in previous_result_keys:
            is_reserved = to_column_key(name) in _RESERVED_COLUMNS
            output_keys = map(to_column_key, output_names.values())
            used_keys = {*_RESERVED_COLUMNS, *input_names, *output_keys}
            while is_reserved and to_column_key(name) in used_keys:
                name = f"input_{name}"
            output_names[key] = name
    output_names.setdefault(manifest.label_key, manifest.label_key)
    return output_names


def deduplicate_names(names: Mapping[str, str]) -> dict[str, str]:
    """Rename a second `note` to `note_2`, because the keys of a JSON object must be unique."""
    unique_names, used_keys = {}, set[str]()
    for key, name in names.items():
        candidates = chain([name], (f"{name}_{number}" for number in count(2)))
        unique_names[key] = next(
            candidate for candidate in candidates if to_column_key(candidate) not in used_keys
        )
        used_keys.add(to_column_key(unique_names[key]))
    return unique_names


def _find_previous_result_keys(table: Table) -> set[str]:
    """Return the keys of the columns that an earlier `predict` certainly wrote.

    If any is missing or repeated, a column of that name may be the user's, so all are kept.
    """
    keys = table.column_names.keys()
    is_intact = table.is_scored and keys - table.repeated_keys >= _REQUIRED_COLUMNS
    rows = (record.cells for record in table.read_records({MODEL_VERSION, SUBSETS}))
    if not (is_intact and (cells := next(filter(has_model_version, rows), None))):
        return {UNPARSED_CELLS} if table.is_scored else set()
    complete_pairs = (pair for pair in MODALITY_COLUMNS.values() if keys >= set(pair))
    result_keys = {*_REQUIRED_COLUMNS, UNPARSED_CELLS, *chain(*complete_pairs)}
    if SUBSETS in cells and not isinstance(cells[SUBSETS], str):
        result_keys.add(SUBSETS)
    return result_keys - set(table.repeated_keys)
