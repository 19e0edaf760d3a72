"""Splits lines into cells, and detects TSV files in which a quote is an ordinary character."""

import csv
from collections.abc import Iterable, Iterator
from itertools import islice

from sigmafuse.data.readers.header import Header
from sigmafuse.data.readers.text_source import TextSource

_MAX_CELL_CHARACTERS = 2**30  # `Limits` bounds the length of a text, with a clearer message


def parse_rows(
    lines: Iterable[str], delimiter: str, strict: bool, has_quoting: bool = True
) -> Iterator[list[str]]:
    reader = csv.reader(
        lines,
        delimiter=delimiter,
        skipinitialspace=True,
        strict=strict,
        quoting=csv.QUOTE_MINIMAL if has_quoting else csv.QUOTE_NONE,
    )
    while True:
        # The limit is process-wide, so the host application's value is restored after each row.
        previous_limit = csv.field_size_limit(_MAX_CELL_CHARACTERS)
        try:
            cells = next(reader, None)
        finally:
            csv.field_size_limit(previous_limit)
        if cells is None:
            return
        yield cells


def detect_tsv_quoting(source: TextSource, header: Header) -> bool:
    """Return false if CSV quoting rules would reject the file, or merge its rows or cells.

    A cell that only a quoting writer produces, with a doubled quote or with a line break inside
    one row, outweighs merged rows.
    """
    tab_count, has_merged_cells = len(header.names) - 1, False
    row_lines: list[str] = []

    def record_lines(lines: Iterable[str]) -> Iterator[str]:
        for line in lines:
            row_lines.append(line)
            yield line

    with source.open_text() as file:
        try:
            for cells in parse_rows(record_lines(file), header.delimiter, strict=True):
                counts = [line.count("\t") for line in row_lines if line.strip()]
                if len(counts) > 1:
                    if 2 * counts.count(tab_count) <= len(counts) or not tab_count:
                        return True
                    has_merged_cells = True
                elif counts == [tab_count] and len(cells) <= tab_count:
                    has_merged_cells = True
                elif '""' in row_lines[0] and any(
                    _quote_cell(cell) in row_lines[0] for cell in cells if '"' in cell
                ):
                    return True
                row_lines.clear()
        except csv.Error:
            # A line without a tab continues a quoted cell, so the quoting error is a real one.
            file.seek(0)
            lines = filter(str.strip, islice(file, header.row_number, None))
            return bool(tab_count) and any("\t" not in line for line in lines)
    return not has_merged_cells


def _quote_cell(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'
