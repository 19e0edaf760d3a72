"""Reads one worksheet of an .xlsx workbook, by converting it to CSV in memory."""

import csv
import gzip
import io
import re
import warnings
import zipfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import datetime, time
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from sigmafuse.core.errors import ManifestError
from sigmafuse.core.formatting import get_first_line
from sigmafuse.data.cells import format_scalar
from sigmafuse.data.readers.base import Table
from sigmafuse.data.readers.delimited import build_delimited_table
from sigmafuse.data.readers.header import (
    MAX_HEADER_SEARCH_ROWS,
    Header,
    describe_missing_header,
    find_header_candidates,
)
from sigmafuse.data.readers.text_source import TextSource, check_expanded_size

_MAX_SHEET_ROWS = 2**20  # the limit of the .xlsx format
# openpyxl leaves these escapes in place, but has already unescaped a literal `_x1080_`.
_ESCAPED_CONTROL = re.compile("_x(00[01][0-9A-Fa-f])_")


def read_workbook(path: Path, label_key: str, input_keys: Collection[str]) -> Table:
    """Read the first visible worksheet that has a header, preferring one with `label_key`."""
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            with zipfile.ZipFile(file) as archive:
                expanded_size = sum(member.file_size for member in archive.infolist())
            check_expanded_size(path, path.stat().st_size, expanded_size)
            workbook = _load_workbook(file, data_only=True)
            (sheet, header), *other_sheets = _rank_sheets(path, workbook, label_key, input_keys)
            content, column_count = _convert_to_csv(path, _read_rows(path, file, sheet))
    except ManifestError:
        raise
    except Exception as error:  # openpyxl has no common base class for its parsing errors
        raise ManifestError(
            f"{path} is a ZIP archive or a corrupt workbook ({get_first_line(error)}); "
            "extract the archive, or save the table as .xlsx or CSV UTF-8"
        ) from error
    # A worksheet has no malformed rows, so a cell beyond the header is in an unnamed column.
    names = header.names + [""] * (column_count - len(header.names))
    table = build_delimited_table(TextSource(path, content=content), header._replace(names=names))
    other_titles = ", ".join(repr(other_sheet.title) for other_sheet, _ in other_sheets)
    message = f"only the worksheet {sheet.title!r} is read; save {other_titles} separately"
    return replace(table, warnings=[message]) if other_sheets else table


def _load_workbook(file: BinaryIO, data_only: bool) -> Any:
    import openpyxl  # imported lazily, because the import is slow

    workbook = openpyxl.load_workbook(file, read_only=True, data_only=data_only, keep_links=False)
    for sheet in workbook.worksheets:
        sheet.reset_dimensions()  # a stored size may be wrong
    return workbook


def _rank_sheets(
    path: Path, workbook: Any, label_key: str, input_keys: Collection[str]
) -> list[tuple[Any, Header]]:
    candidates, first_line = [], ""
    for sheet in workbook.worksheets:
        if sheet.sheet_state == "visible":
            rows = list(map(_format_row, islice(sheet.iter_rows(), MAX_HEADER_SEARCH_ROWS)))
            first_line = first_line or ",".join(next(filter(None, rows), []))
            if headers := list(find_header_candidates(rows, ",", label_key, input_keys)):
                candidates.append((sheet, min(headers)))
    if not first_line:
        raise ManifestError(f"cannot read {path}: the file is empty")
    if not candidates:
        raise ManifestError(f"{path} {describe_missing_header(input_keys, first_line)}")
    return sorted(candidates, key=lambda candidate: candidate[1].lacks_label)


def _read_rows(path: Path, file: BinaryIO, sheet: Any) -> Iterator[Sequence[Any]]:
    """Yield the rows of `sheet`. Raise `ManifestError` for a formula that has no stored result."""
    from openpyxl.cell.read_only import EMPTY_CELL

    # openpyxl reads either results or formulas, so the formulas need a second, lazy pass.
    get_formula_rows = cache(lambda: enumerate(_load_workbook(file, False)[sheet.title].rows, 1))
    with closing(sheet.iter_rows()) as rows:
        for number, row in enumerate(rows, start=1):
            if number > _MAX_SHEET_ROWS:
                raise ManifestError(f"{path} has more than {_MAX_SHEET_ROWS:,} rows")
            if empty_indices := [
                index
                for index, cell in enumerate(row)
                if cell is not EMPTY_CELL and cell.value is None and cell.data_type == "n"
            ]:
                formulas = next(cells for other, cells in get_formula_rows() if other == number)
                for cell in map(formulas.__getitem__, empty_indices):
                    if cell.data_type == "f":
                        raise ManifestError(
                            f"{path}, cell {cell.coordinate}: the formula has no stored result; "
                            "open and save the workbook in a spreadsheet program"
                        )
            yield row


def _convert_to_csv(path: Path, rows: Iterator[Sequence[Any]]) -> tuple[bytes, int]:
    """Return `rows` as gzipped CSV, and the number of columns."""
    content, column_count, expanded_size = io.BytesIO(), 0, 0
    check_size = partial(check_expanded_size, path, path.stat().st_size)
    with gzip.open(content, "wt", compresslevel=1, encoding="utf-8", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_ALL)
        for row in rows:
            cells = _format_row(row)
            # Shared strings and omitted cells make a worksheet larger than its XML.
            check_size(expanded_size := expanded_size + 3 * len(row) + sum(map(len, cells)))
            column_count = max(column_count, len(cells))
            writer.writerow(cells)
    return content.getvalue(), column_count


def _format_row(row: Sequence[Any]) -> list[str]:
    """Return the cells as text, without the empty ones at the end."""
    cells = ["" if cell.value is None else _format_cell(cell) for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _format_cell(cell: Any) -> str:
    value = cell.value
    if isinstance(value, str):
        return _ESCAPED_CONTROL.sub(lambda match: chr(int(match[1], 16)), value)
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    text = format_scalar(value)
    # A number format of only zeros displays an ID such as 007.
    if text.isdecimal() and re.fullmatch("0{2,30}", cell.number_format):
        return text.zfill(len(cell.number_format))
    return text
