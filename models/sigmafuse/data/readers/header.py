"""Finds the header among the first rows of a delimited file or a worksheet."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from sigmafuse.data.readers.base import to_column_key

MAX_HEADER_SEARCH_ROWS = 100


class Header(NamedTuple):
    """A candidate header row. The fields are ordered so that the best candidate sorts first."""

    lacks_label: bool
    row_number: int
    delimiter: str
    names: list[str]


def find_header_candidates(
    rows: Iterable[list[str]], delimiter: str, label_key: str, input_keys: Collection[str]
) -> Iterator[Header]:
    """Yield the `rows` that have `label_key` or one of `input_keys`."""
    max_key_count = 0
    for number, names in enumerate(rows, start=1):
        keys = [key for name in names if (key := to_column_key(name))]
        has_label = label_key in keys and len(keys) > 1
        # A title has fewer cells than the header below it. After a row with as many cells,
        # a value such as "text" is data and not a column name.
        if has_label or (len(keys) > max_key_count and any(key in input_keys for key in keys)):
            yield Header(not has_label, number, delimiter, names)
        max_key_count = max(max_key_count, len(keys))


def describe_missing_header(input_keys: Collection[str], first_line: str) -> str:
    return (
        f"has no header with any of the columns {', '.join(input_keys)}; its first line is "
        f"{first_line[:200]!r}. Remove any title above the header, or name your columns with "
        "options such as --text-column and --image-column"
    )
