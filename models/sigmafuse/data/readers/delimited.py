"""Reads text files whose cells are delimited by commas, semicolons or tabs."""

import csv
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

from sigmafuse.core.errors import ManifestError
from sigmafuse.data.readers.base import (
    Record,
    Table,
    assign_column_keys,
    find_repeated_keys,
    scan_records,
    to_column_key,
)
from sigmafuse.data.readers.header import (
    MAX_HEADER_SEARCH_ROWS,
    Header,
    describe_missing_header,
    find_header_candidates,
)
from sigmafuse.data.readers.quoting import detect_tsv_quoting, parse_rows
from sigmafuse.data.readers.text_source import TextSource
from sigmafuse.data.scored import is_scored
from sigmafuse.data.spreadsheet import unescape_cell

_DELIMITERS = ",;\t"
_NO_DELIMITER = "\x1f"  # for a table with one column, in which commas are part of the text


def read_delimited(source: TextSource, label_key: str, input_keys: Collection[str]) -> Table:
    """Scan the whole file. The header is the row with `label_key` or one of `input_keys`."""
    header = _detect_header(source, label_key, input_keys)
    is_tsv = header.delimiter == "\t" or (
        header.delimiter == _NO_DELIMITER and ".tsv" in source.path.suffixes
    )
    has_quoting = not is_tsv or detect_tsv_quoting(source, header)
    table = build_delimited_table(source, header, has_quoting)
    message = "the quotes do not follow CSV rules, so they are read as text, and each line is a row"
    return table if has_quoting else replace(table, warnings=[message])


def build_delimited_table(source: TextSource, header: Header, has_quoting: bool = True) -> Table:
    read_rows = partial(_read_rows, source, header.delimiter, has_quoting)
    header_keys, column_count = list(map(to_column_key, header.names)), len(header.names)
    raw_rows = (dict(zip(header_keys, cells, strict=False)) for _, cells in read_rows())
    # Only `predict` escapes cells. In any other table, a leading apostrophe is content.
    decode_cell = unescape_cell if is_scored(header_keys, raw_rows) else str
    names = list(map(decode_cell, header.names))
    column_names = assign_column_keys(names)

    def read_records(keys: Collection[str] | None = None) -> Iterator[Record]:
        for number, cells in read_rows():
            is_header = column_count > 1 and list(map(to_column_key, cells)) == header_keys
            if number <= header.row_number or is_header or not any(map(str.strip, cells)):
                continue
            # A spreadsheet may omit empty cells at the end of a row, or append some.
            cells_by_key = dict(zip(column_names, map(decode_cell, cells), strict=False))
            if any(map(str.strip, extra_cells := cells[column_count:])):
                parse_error = (
                    f"the row has {len(cells)} cells, but the header has {column_count}; "
                    f"put quotes around any text that contains {header.delimiter!r}"
                )
                yield Record(number, cells_by_key, parse_error, header.delimiter.join(extra_cells))
            else:
                yield Record(number, cells_by_key)

    row_count, has_malformed_rows = scan_records(read_records())
    repeated_keys = find_repeated_keys(names)
    return Table(column_names, repeated_keys, row_count, has_malformed_rows, read_records)


def _detect_header(source: TextSource, label_key: str, input_keys: Collection[str]) -> Header:
    with source.open_text() as file:
        lines = list(islice(file, MAX_HEADER_SEARCH_ROWS))
    candidates = [
        header if len(header.names) > 1 else header._replace(delimiter=_NO_DELIMITER)
        for delimiter in _DELIMITERS
        for header in find_header_candidates(
            parse_rows(lines, delimiter, strict=False), delimiter, label_key, input_keys
        )
    ]
    if not candidates:
        first_line = "".join(lines).lstrip().partition("\n")[0]
        raise ManifestError(f"{source.path} {describe_missing_header(input_keys, first_line)}")
    return min(candidates)


def _read_rows(
    source: TextSource, delimiter: str, has_quoting: bool
) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and the cells of every row, including blank rows and the header."""
    number = 0
    try:
        with source.open_text() as file:
            # Without `strict`, an unclosed quote would merge all later rows into one cell.
            rows = parse_rows(file, delimiter, strict=True, has_quoting=has_quoting)
            for number, cells in enumerate(rows, start=1):
                yield number, cells
    except csv.Error as error:
        raise ManifestError(
            f"{source.path}, row {number + 1}: a cell that starts with a quote must end with one, "
            f"and quotes inside it must be doubled ({error})"
        ) from error
