"""Reads JSON Lines files, and converts JSON objects to records."""

import json
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial

from sigmafuse.data.readers.base import Record, Table, scan_records, to_column_key
from sigmafuse.data.readers.text_source import TextSource


class _VerbatimFloat(float):
    """A float that prints as its JSON literal, so that the label 1.10 does not become 1.1."""

    def __init__(self, literal: str) -> None:
        self._literal = literal

    def __str__(self) -> str:
        return self._literal


class _JsonObject(dict[str, object]):
    def __init__(self, members: Sequence[tuple[str, object]]) -> None:
        super().__init__(members)
        self.member_names = [name for name, _ in members]  # including repetitions


DECODER = json.JSONDecoder(object_pairs_hook=_JsonObject, parse_float=_VerbatimFloat)


def read_json_lines(source: TextSource) -> Table:
    def read_lines(column_names: dict[str, str]) -> Iterator[Record]:
        with source.open_text() as file:
            for number, line in enumerate(file, start=1):
                # Concatenated files may have a byte-order mark on any line.
                if text := line.removeprefix("\ufeff").strip():
                    yield parse_record(number, text, "line", column_names)

    return build_json_table(read_lines)


def build_json_table(read_objects: Callable[[dict[str, str]], Iterator[Record]]) -> Table:
    """Scan the whole file once, because any object may add a column."""
    column_names: dict[str, str] = {}

    def read_records(keys: Collection[str] | None = None) -> Iterator[Record]:
        return read_objects(column_names)

    row_count, has_malformed_rows = scan_records(read_records())
    return Table(column_names, (), row_count, has_malformed_rows, read_records)


def describe_json_error(error: Exception) -> str:
    return getattr(error, "msg", "a number is too long, or the nesting is too deep")


def parse_record(number: int, text: str, unit_name: str, column_names: dict[str, str]) -> Record:
    """Parse `text`, which is a line or an element, and add its members' names to `column_names`."""
    create_malformed_record = partial(Record, number, {}, unparsed_cells=text)
    try:
        value = DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        reason = describe_json_error(error)
        return create_malformed_record(f"the {unit_name} is not valid JSON ({reason})")
    if not isinstance(value, _JsonObject):
        return create_malformed_record(f"the {unit_name} is not a JSON object")
    cells = {}
    for name in value.member_names:
        if (key := to_column_key(name)) in cells:
            return create_malformed_record(f"the object has the key `{key}` more than once")
        cells[key] = value[name]
        column_names.setdefault(key, name)
    return Record(number, cells)
