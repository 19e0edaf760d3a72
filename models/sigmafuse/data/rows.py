"""A manifest's parsed row, and the error that lists all rows that cannot be used."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sigmafuse.core.errors import InputError, ManifestError
from sigmafuse.core.limits import Limits
from sigmafuse.data.spool import SpooledFile
from sigmafuse.modalities.base import RawInput
from sigmafuse.modalities.decoding import check_file_size, decode_input

SPLITS = ("train", "val", "calibration", "test")
_SPLIT_SYNONYMS = {
    "training": "train",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "testing": "test",
}
_MAX_LISTED_PROBLEMS = 50  # for each manifest

Cell = Path | str | bytes | SpooledFile  # a file's path, a text, or a file that a table embeds


def normalize_split(text: str) -> str:
    """Return the name in `SPLITS` that `text` stands for, or "" if there is none."""
    split = _SPLIT_SYNONYMS.get(text.lower(), text.lower())
    return split if split in SPLITS else ""


class RowLocation(NamedTuple):
    manifest: Path
    number: int  # the 1-based row number, as a spreadsheet shows it

    def __str__(self) -> str:
        return f"row {self.number} of {self.manifest.name}"


RowProblem = tuple[RowLocation, str]  # a row's location and an error message


@dataclass(frozen=True, slots=True)
class Row:
    location: RowLocation
    labels: tuple[str, ...]
    cells: Mapping[str, Cell]  # by modality, for the modalities that the row has
    group: str
    split: str  # empty if the manifest assigns no split
    fingerprint: str = ""  # a digest of the cells' content, which `check_contents` sets
    limits: Limits = field(default_factory=Limits)
    is_selection_biased: bool = False  # whether a prediction selected the row for labeling
    # Bundles of version 0.1.0 recorded a row with null markers, such as NULL, as part of its text.
    text_with_nulls: str = ""  # empty unless a text cell is a null marker
    fingerprint_with_nulls: str = ""

    def read_raw(self, modality: str) -> RawInput:
        cell = self.cells[modality]
        if isinstance(cell, str | bytes):
            return cell
        if isinstance(cell, SpooledFile):
            return cell.read_bytes()
        try:
            check_file_size(modality, cell.stat().st_size, self.limits)
            # An empty file would count as a missing modality, and reading a pipe may block forever.
            if not (content := cell.read_bytes() if cell.is_file() else b""):
                raise InputError(modality, "the path is not a regular file, or the file is empty")
        except (OSError, ValueError) as error:
            raise InputError(modality, getattr(error, "strerror", str(error))) from error
        return content

    def create_rng(self) -> np.random.Generator:
        """Return a generator whose seed depends on the row's content, and not on its location."""
        return np.random.default_rng(int(self.fingerprint, 16))

    def decode(self, modality: str) -> Any:
        """Decode `modality` with the same code that decodes a request's input."""
        return decode_input(modality, self.read_raw(modality), self.limits)

    def describe_error(self, error: InputError) -> str:
        """Return the message of `error`, with the path of the file that it refers to."""
        cell = self.cells.get(error.field)
        return f"{error.field}: {cell}: {error.cause}" if isinstance(cell, Path) else str(error)


def raise_row_problems(problems: Sequence[RowProblem]) -> None:
    """Raise one `ManifestError` that lists `problems`, unless there are none."""
    lines = []
    for path, manifest_problems in groupby(sorted(problems), lambda problem: problem[0].manifest):
        messages = [(location.number, message) for location, message in manifest_problems]
        lines.append(f"{path} has rows that cannot be used:")
        lines += [f"  row {number}: {text}" for number, text in messages[:_MAX_LISTED_PROBLEMS]]
        if unlisted_rows := {number for number, _ in messages[_MAX_LISTED_PROBLEMS:]}:
            lines.append(f"  and {len(unlisted_rows):,} more: rows {_format_ranges(unlisted_rows)}")
    if lines:
        raise ManifestError("\n".join(lines))


def _format_ranges(numbers: set[int]) -> str:
    starts = sorted(number for number in numbers if number - 1 not in numbers)
    ends = sorted(number for number in numbers if number + 1 not in numbers)
    ranges = zip(starts, ends, strict=True)
    return ", ".join(str(start) if start == end else f"{start}-{end}" for start, end in ranges)


def select_rows(rows: Iterable[Row], modality: str, max_count: int) -> list[Row]:
    """Return a sample of the `rows` that have `modality`.

    It depends only on their content, so it is unbiased even if a manifest is sorted by label, and
    a run with another seed finds the same rows in the feature cache.
    """
    candidates = (row for row in rows if modality in row.cells)
    return sorted(candidates, key=lambda row: row.fingerprint)[:max_count]
