"""Parses a table's records into rows of labels and modalities."""

import logging
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path

from sigmafuse.core.errors import InputError, ManifestError
from sigmafuse.core.results import Task
from sigmafuse.data import scored
from sigmafuse.data.cells import extract_texts
from sigmafuse.data.column_hints import describe_unused_media_columns
from sigmafuse.data.label_column import LabelColumn
from sigmafuse.data.label_names import normalize_integer
from sigmafuse.data.media_cells import parse_media_cell
from sigmafuse.data.options import ManifestOptions
from sigmafuse.data.readers.base import Record, to_column_key
from sigmafuse.data.rows import (
    SPLITS,
    Cell,
    Row,
    RowLocation,
    RowProblem,
    normalize_split,
    raise_row_problems,
)
from sigmafuse.data.spool import Spool
from sigmafuse.data.table import read_table
from sigmafuse.modalities.registry import MODALITIES

logger = logging.getLogger(__name__)

_ROLES = ("label", *MODALITIES, "group", "split")


class Manifest:
    """A table whose columns have been assigned to roles. The label column is optional."""

    def __init__(self, path: Path, options: ManifestOptions) -> None:
        self.path = path
        self.base_directory = path if path.is_dir() else path.parent  # of the relative paths
        self._limits = options.limits
        candidate_keys = _resolve_role_keys(options.columns)
        [self.label_key] = candidate_keys["label"]
        input_keys = [key for name in MODALITIES for key in candidate_keys.get(name, [])]
        self.table = read_table(path, self.label_key, input_keys, options)
        self.label_column = LabelColumn(self.table, self.label_key, options)
        # A column that an option names must exist, except for the label column.
        self.keys_by_role = {
            role: keys
            for role, keys in candidate_keys.items()
            if keys[0] in self.table.column_names or (options.columns.get(role) and role != "label")
        }
        self.modalities = [name for name in MODALITIES if name in self.keys_by_role]
        file_modalities = (name for name in self.modalities if MODALITIES[name].is_file)
        self.file_keys = [key for name in file_modalities for key in self.keys_by_role[name]]
        for role, keys in self.keys_by_role.items():
            self.require_columns(role, keys)

    def require_samples(self) -> None:
        """Require an input column and a row, and warn about content that is not read."""
        if not self.table.row_count:
            raise ManifestError(f"{self.path} has no rows")
        hints = describe_unused_media_columns(self.table, self.keys_by_role)
        if not self.modalities:
            advice = "; ".join(hints) or "name yours with an option such as --text-column"
            raise ManifestError(
                f"{self.path} needs at least one of the columns {', '.join(MODALITIES)}; "
                f"{self._describe_columns()}; {advice}"
            )
        for message in [*self.table.warnings, *hints]:
            logger.warning("in %s, %s", self.path, message)

    def require_columns(self, role: str, keys: Iterable[str]) -> None:
        for key in keys:
            if key not in self.table.column_names:
                raise ManifestError(
                    f"{self.path} has no column `{key}`; {self._describe_columns()}. "
                    f"See --{role}-column"
                    + (", or --labels for one 0/1 column per label" if role == "label" else "")
                )
            if key in self.table.repeated_keys:
                raise ManifestError(f"{self.path} has the column `{key}` more than once")

    def read_records(self) -> Iterator[Record]:
        """Stream the records with the cells that this class parses. Others may be omitted."""
        keys = set(chain(self.label_column.keys, *self.keys_by_role.values()))
        if self.table.is_scored:
            keys |= {*scored.DETECTION_COLUMNS, scored.LABEL_FROM}
        return self.table.read_records(keys)

    def parse_labels(self, record: Record) -> tuple[str, ...] | None:
        """Return None if `record` is unlabeled, and an empty tuple if no label applies to it."""
        # `predict` copies an empty list that is a placeholder, so only the text "[]" is a review.
        if record.cells.get(self.label_key) == [] and self.is_selection_biased(record):
            return None
        return self.label_column.parse_labels(record)

    def is_selection_biased(self, record: Record) -> bool:
        """Return whether a prediction may have determined that `record` has a label."""
        if not (self.table.is_scored and scored.is_scored_row(record.cells)):
            return False
        return record.cells.get(scored.LABEL_FROM) != scored.LABEL_FROM_INPUT or self._is_filtered

    def parse_unlabeled_row(self, record: Record) -> Row:
        location = RowLocation(self.path, record.number)
        return Row(location, (), self._parse_inputs(record), "", "", limits=self._limits)

    def parse_labeled_row(self, record: Record, task: Task | None) -> Row | None:
        """Return None for an unlabeled row, if the table may have those.

        Otherwise, a missing label is an error, unless `task` is multi-label.
        """
        is_selection_biased = self.is_selection_biased(record)
        labels = self.parse_labels(record)
        is_optional = is_selection_biased or self.label_column.allows_unlabeled_rows
        if labels is None and is_optional:
            return None
        inputs = self._parse_inputs(record)
        if labels is None and task != "multi-label":
            marker = "".join(extract_texts("label", [record.cells.get(self.label_key)], True))
            cause = f"{marker!r} is a missing value" if marker else "the cell is empty"
            raise InputError("label", f"{cause}; if no label applies, pass --task multi-label")
        split_text = self._join_cells(record, "split")
        if not (split := normalize_split(split_text)) and split_text:
            raise InputError("split", f"{split_text!r} is not one of {', '.join(SPLITS)}")
        text_with_nulls = self._join_cells(record, "text", keep_nulls=True)
        return Row(
            RowLocation(self.path, record.number),
            labels or (),
            {
                name: self._spool.append_file(cell) if isinstance(cell, bytes) else cell
                for name, cell in inputs.items()
            },
            normalize_integer(unicodedata.normalize("NFKC", self._join_cells(record, "group"))),
            "" if is_selection_biased and split == "calibration" else split,
            limits=self._limits,
            is_selection_biased=is_selection_biased,
            text_with_nulls="" if text_with_nulls == inputs.get("text") else text_with_nulls,
        )

    def _parse_inputs(self, record: Record) -> dict[str, Cell]:
        """Return the path, the bytes or the text of each modality that `record` has."""
        if record.parse_error:
            raise InputError("cells", record.parse_error)
        inputs = {
            name: cell for name in self.modalities if (cell := self._parse_input(record, name))
        }
        if not inputs:
            raise InputError(
                ", ".join(self.modalities),
                "every input cell is empty or a missing value, so the row has no modality",
            )
        return inputs

    def _parse_input(self, record: Record, modality: str) -> Cell | None:
        if not MODALITIES[modality].is_file:
            return self._join_cells(record, modality)
        value = record.cells.get(self.keys_by_role[modality][0])
        return parse_media_cell(modality, value, self.base_directory)

    def _join_cells(self, record: Record, role: str, keep_nulls: bool = False) -> str:
        values = map(record.cells.get, self.keys_by_role.get(role, []))
        return "\n".join(extract_texts(role, values, keep_nulls))

    @cached_property
    def _spool(self) -> Spool:
        return Spool()

    @cached_property
    def _is_filtered(self) -> bool:
        """Whether none of the rows that had a label before scoring is in the `skip` queue.

        The table was then probably filtered by queue, which biases those rows too.
        """
        records = self.table.read_records({scored.QUEUE, scored.LABEL_FROM, self.label_key})
        return not any(
            record.cells.get(scored.QUEUE) == scored.Queue.SKIP
            and record.cells.get(scored.LABEL_FROM) == scored.LABEL_FROM_INPUT
            and record.cells.get(self.label_key) not in (None, "")
            for record in records
        )

    def _describe_columns(self) -> str:
        keys = filter(None, map(to_column_key, self.table.column_names.values()))
        return f"its columns are {', '.join(keys) or 'none'}"


def read_manifest(path: Path, options: ManifestOptions | None = None) -> list[Row]:
    rows, problems = parse_manifest(Manifest(path, options or ManifestOptions()))
    raise_row_problems(problems)
    return rows


def parse_manifest(
    manifest: Manifest, task: Task | None = None
) -> tuple[list[Row], list[RowProblem]]:
    """Return a row or a problem for each record, except for those that are marked as unlabeled."""
    path, is_scored = manifest.path, manifest.table.is_scored
    if manifest.table.row_count:
        manifest.require_columns("label", manifest.label_column.keys)
    manifest.require_samples()
    rows, problems = [], []
    for record in manifest.read_records():
        try:
            if row := manifest.parse_labeled_row(record, task):
                rows.append(row)
        except InputError as error:
            problems.append((RowLocation(path, record.number), str(error)))
    if not rows and not problems:
        advice = f"fill in `{manifest.label_key}`"
        if is_scored:
            advice += (
                " for the rows that you have checked. Predictions never become labels automatically"
            )
        elif path.is_dir():
            advice = "put its files in one subdirectory for each label"
        raise ManifestError(f"no row of {path} has a label; {advice}")
    if unlabeled_count := manifest.table.row_count - len(rows) - len(problems):
        logger.info(
            "Leaving out %s rows of %s that have %s",
            f"{unlabeled_count:,}",
            path,
            "a prediction but no label" if is_scored else "no label",
        )
    return rows, problems


def _resolve_role_keys(names_by_role: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """Return each role's column keys: those of `names_by_role`, or else the role's name."""
    explicit_keys = {
        role: list(map(to_column_key, names)) for role, names in names_by_role.items() if names
    }
    # A column that an option assigns to another role loses the role that its name implies.
    assigned_keys = set(chain.from_iterable(explicit_keys.values()))
    default_keys = {role: [role] for role in _ROLES if role not in assigned_keys or role == "label"}
    return default_keys | explicit_keys
