"""Opens a table of any supported format, and recognizes one that `predict` wrote."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from sigmafuse.core.storage import compute_digest
from sigmafuse.data.options import ManifestOptions
from sigmafuse.data.readers.base import Record, Table
from sigmafuse.data.readers.delimited import read_delimited
from sigmafuse.data.readers.detection import detect_binary_format, detect_text_format
from sigmafuse.data.readers.directory import compute_directory_digest, read_directory
from sigmafuse.data.readers.json_array import read_json_array
from sigmafuse.data.readers.json_lines import read_json_lines
from sigmafuse.data.readers.parquet import read_parquet
from sigmafuse.data.readers.text_source import open_text_source
from sigmafuse.data.readers.workbook import read_workbook
from sigmafuse.data.scored import DETECTION_COLUMNS, UNPARSED_CELLS, is_scored


def read_table(
    path: Path, label_key: str, input_keys: Collection[str], options: ManifestOptions
) -> Table:
    """Open `path`. A header row is one with `label_key` or one of `input_keys`."""
    if path.is_dir():
        return read_directory(path, label_key, options)
    table = _read_file(path, label_key, input_keys, options.encoding)
    rows = (record.cells for record in table.read_records(DETECTION_COLUMNS))
    return _mark_as_scored(table) if is_scored(table.column_names, rows) else table


def compute_table_digest(path: Path) -> str:
    return compute_directory_digest(path) if path.is_dir() else compute_digest(path)


def _read_file(
    path: Path, label_key: str, input_keys: Collection[str], encoding: str | None
) -> Table:
    match detect_binary_format(path):
        case "parquet":
            return read_parquet(path)
        case "workbook":
            return read_workbook(path, label_key, input_keys)
    match detect_text_format(source := open_text_source(path, encoding)):
        case "json-array":
            return read_json_array(source)
        case "json-lines":
            return read_json_lines(source)
        case "delimited":
            return read_delimited(source, label_key, input_keys)


def _mark_as_scored(table: Table) -> Table:
    def read_records(keys: Collection[str] | None = None) -> Iterator[Record]:
        records = table.read_records(None if keys is None else {*keys, UNPARSED_CELLS})
        return map(_restore_parse_error, records)

    return replace(
        table,
        is_scored=True,
        has_malformed_rows=table.has_malformed_rows or UNPARSED_CELLS in table.column_names,
        read_records=read_records,
    )


def _restore_parse_error(record: Record) -> Record:
    """Keep a row of a scored table malformed until its `unparsed_cells` is cleared."""
    if not (unparsed_cells := record.cells.get(UNPARSED_CELLS)):
        return record
    return record._replace(
        parse_error=f"the row was malformed; correct its cells, then clear `{UNPARSED_CELLS}`",
        unparsed_cells=f"{unparsed_cells}{record.unparsed_cells}",
    )
