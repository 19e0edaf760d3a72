"""Formats a scored table's lines: each input row's cells, followed by its prediction or error."""

import csv
import io
import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from pydantic_core import to_json

from sigmafuse.core.errors import InputError, SigmafuseError
from sigmafuse.data.cells import format_scalar, is_null
from sigmafuse.data.manifest import Manifest
from sigmafuse.data.media_cells import rebase_media_cell
from sigmafuse.data.readers.base import Record
from sigmafuse.data.readers.detection import JSON_LINES_SUFFIXES
from sigmafuse.data.scored import (
    LABEL_FROM,
    LABEL_FROM_INPUT,
    MODEL_VERSION,
    NEEDS_REVIEW,
    PREDICTED_LABEL,
    QUEUE,
    UNPARSED_CELLS,
    Queue,
)
from sigmafuse.data.spreadsheet import escape_cell
from sigmafuse.inference.labels import LabelSet
from sigmafuse.modalities.text.decode import replace_surrogates
from sigmafuse.scoring.output_columns import (
    MODALITY_COLUMNS,
    ROW_NUMBER,
    SUBSETS,
    deduplicate_names,
    list_result_columns,
    name_input_columns,
)
from sigmafuse.scoring.row_scorer import Outcome

# The result columns that hold a user's text, which a spreadsheet must not convert to a number.
_VERBATIM_COLUMNS = {
    UNPARSED_CELLS,
    PREDICTED_LABEL,
    "prediction_set",
    *(label_column for label_column, _ in MODALITY_COLUMNS.values()),
}
_CSV_DECIMAL_PLACES = 4


def check_output_suffix(output_path: Path) -> None:
    if output_path.suffix.lower() not in (".csv", *JSON_LINES_SUFFIXES):
        raise SigmafuseError(
            f"{output_path} must end in .csv, for a spreadsheet, or .jsonl, for a program"
        )


class OutputFormatter:
    """Formats lines as CSV or JSON Lines, according to the suffix of `output_path`."""

    def __init__(
        self,
        manifest: Manifest,
        output_path: Path,
        modalities: Iterable[str],
        label_set: LabelSet,
        model_version: str,
    ) -> None:
        self._manifest = manifest
        self._model_version = model_version
        self._is_multi_label = label_set.task == "multi-label"
        self._keeps_class_indices = manifest.label_column.are_indices_labels(label_set.labels)
        self._is_csv = output_path.suffix.lower() not in JSON_LINES_SUFFIXES
        input_names = name_input_columns(manifest)
        self._input_names = input_names if self._is_csv else deduplicate_names(input_names)
        self._result_columns = list_result_columns(modalities, manifest.table.has_malformed_rows)
        # A path in a cell is relative to its table, and the output may be in another directory.
        self._path_prefix = os.path.relpath(
            manifest.base_directory.resolve(), output_path.parent.resolve()
        )

    def format_header(self) -> bytes:
        if not self._is_csv:
            return b""
        names = [ROW_NUMBER, *self._input_names.values(), *self._result_columns]
        cells = (escape_cell(name, prevent_conversion=True) for name in names)
        # Without the byte-order mark, Excel does not decode the file as UTF-8.
        return "\ufeff".encode() + _encode_csv_line(cells)

    def format_line(self, record: Record, outcome: Outcome, queue: Queue) -> bytes:
        inputs = {key: record.cells.get(key) for key in self._input_names}
        for key, value in inputs.items():
            if key in self._manifest.file_keys or isinstance(value, Path):
                # Base64 text alone would be read back as a path.
                cell = {"bytes": value} if isinstance(value, bytes) else value
                inputs[key] = rebase_media_cell(cell, self._path_prefix)
        inputs[self._manifest.label_key] = self._convert_label_cell(record)
        values = _build_outcome_cells(outcome) | {
            QUEUE: queue,
            LABEL_FROM: self._get_label_source(record),
            MODEL_VERSION: self._model_version,
            UNPARSED_CELLS: record.unparsed_cells or None,
        }
        results = {column: values.get(column) for column in self._result_columns}
        if self._is_csv:
            input_cells = [self._format_input_cell(key, value) for key, value in inputs.items()]
            result_cells = [_format_result_cell(name, value) for name, value in results.items()]
            return _encode_csv_line([str(record.number), *input_cells, *result_cells])
        subsets = None if isinstance(outcome, str) else outcome.subsets
        inputs_by_name = {self._input_names[key]: value for key, value in inputs.items()}
        members = {ROW_NUMBER: record.number, **inputs_by_name, **results, SUBSETS: subsets}
        return _encode_json(members) + b"\n"

    def _format_input_cell(self, key: str, value: object) -> str:
        # A list gets the separator with which `Manifest` joins or splits that column.
        separator = "\n" if key in self._manifest.keys_by_role.get("text", ()) else "|"
        return escape_cell(_format_value(value, separator), prevent_conversion=True)

    def _convert_label_cell(self, record: Record) -> object:
        """Return a value that has the same labels in the output as it has in the input."""
        column, value = self._manifest.label_column, record.cells.get(self._manifest.label_key)
        with suppress(InputError):
            if column.class_names:  # the output has no metadata that names the indices
                if (labels := column.parse_labels(record)) is None:
                    return None
                if not self._keeps_class_indices:
                    value = list(labels) if isinstance(value, list) else "|".join(labels)
            # Joining would turn [] and ["nan"] into missing values.
            is_list_in_csv = self._is_csv and isinstance(value, list)
            if is_list_in_csv and is_null(_format_value(value)) and self._has_label(record):
                return _encode_json(value).decode()
        return value

    def _has_label(self, record: Record) -> bool:
        """An empty list is a label only for a multi-label model, and otherwise a placeholder."""
        value = record.cells.get(self._manifest.label_key)
        if value == [] and self._manifest.is_selection_biased(record):
            return False
        with suppress(InputError):
            items = self._manifest.label_column.split_cell(value)
            return bool(items) or (items is not None and self._is_multi_label)
        return False

    def _get_label_source(self, record: Record) -> str | None:
        is_input = self._has_label(record) and not self._manifest.is_selection_biased(record)
        return LABEL_FROM_INPUT if is_input else None


def _build_outcome_cells(outcome: Outcome) -> dict[str, object]:
    if isinstance(outcome, str):
        return {"error": outcome}
    prediction = outcome.prediction
    probabilities = [prediction.probabilities[label] for label in prediction.labels]
    review_codes = [reason.code for reason in prediction.review_reasons]
    cells: dict[str, object] = {
        PREDICTED_LABEL: prediction.labels,
        "probability": min(probabilities, default=None),
        NEEDS_REVIEW: prediction.needs_review,
        "review_reasons": list(dict.fromkeys(review_codes)),
        "prediction_set": prediction.prediction_set,
        "sigma": prediction.sigma,
        "disagreement": outcome.disagreement,
        "warnings": [notice.code for notice in outcome.warnings],
    }
    for modality in outcome.modalities:
        label_column, sigma_column = MODALITY_COLUMNS[modality]
        cells[label_column] = outcome.subsets[modality].labels
        cells[sigma_column] = outcome.subsets[modality].sigma
    return cells


def _format_result_cell(column: str, value: object) -> str:
    rounded = round(value, _CSV_DECIMAL_PLACES) if isinstance(value, float) else value
    return escape_cell(_format_value(rounded), prevent_conversion=column in _VERBATIM_COLUMNS)


def _format_value(value: object, separator: str = "|") -> str:
    """Return `value` as text. A flat list is joined by `separator`, and a nested value is JSON."""
    if isinstance(value, list) and not any(isinstance(item, list | Mapping) for item in value):
        return separator.join(map(_format_value, value))
    if isinstance(value, list | Mapping | bool | bytes):
        return _encode_json(value).decode()
    return format_scalar(value)


def _encode_json(value: object) -> bytes:
    try:
        return to_json(value, bytes_mode="base64", inf_nan_mode="null", fallback=str)
    except ValueError:  # UTF-8 cannot encode an unpaired surrogate, but a JSON escape can
        return json.dumps(value, default=lambda item: json.loads(_encode_json(item))).encode()


def _encode_csv_line(cells: Iterable[str]) -> bytes:
    line = io.StringIO()
    # Every cell is quoted, because a spreadsheet that also splits at semicolons would otherwise
    # evaluate a formula that follows a semicolon inside a cell.
    csv.writer(line, quoting=csv.QUOTE_ALL).writerow(cells)
    return replace_surrogates(line.getvalue()).encode()
