"""The types that every reader returns, and the helpers that readers share."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol


class Record(NamedTuple):
    number: int  # the 1-based row number, as a spreadsheet shows it
    cells: Mapping[str, object]  # by column key
    parse_error: str = ""  # empty unless the row is malformed
    unparsed_cells: str = ""  # the part of a malformed row that belongs to no column


class RecordReader(Protocol):
    def __call__(self, keys: Collection[str] | None = None) -> Iterator[Record]:
        """Stream the rows that are not blank, from the start of the file.

        If `keys` is not None, a columnar format skips the cells of all other columns.
        """


@dataclass(frozen=True)
class Table:
    """A table's columns and size. Its records stay on disk until `read_records` streams them."""

    column_names: Mapping[str, str]  # as written in the file, by column key
    repeated_keys: Collection[str]  # the keys that several columns' names map to
    row_count: int
    has_malformed_rows: bool
    read_records: RecordReader
    is_scored: bool = False  # whether `predict` wrote the table
    # The name of each class index, by the key of a Hugging Face ClassLabel column.
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    allows_unlabeled_rows: bool = False  # whether training omits them, instead of failing
    warnings: Sequence[str] = ()  # about content that the reader omits or may misinterpret


def to_column_key(name: str) -> str:
    """Normalize the case and whitespace of a column's name."""
    return "_".join(name.split()).lower()


def assign_column_keys(names: Iterable[str]) -> dict[str, str]:
    """Return `names` by unique key. A repeated key gets a suffix that no name can produce."""
    names_by_key, key_counts = {}, Counter[str]()
    for name in names:
        key_counts[key := to_column_key(name)] += 1
        names_by_key[key if key_counts[key] == 1 else f"{key}\n{key_counts[key]}"] = name
    return names_by_key


def find_repeated_keys(names: Sequence[str]) -> list[str]:
    return [key for key, count in Counter(map(to_column_key, names)).items() if count > 1]


def scan_records(records: Iterable[Record]) -> tuple[int, bool]:
    """Consume `records`, and return their count and whether any of them is malformed."""
    counts = Counter(bool(record.parse_error) for record in records)
    return counts.total(), counts[True] > 0
