"""Loads manifests as one validated dataset with splits, before any expensive step runs."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from sigmafuse.core.arrays import Array
from sigmafuse.core.errors import ManifestError
from sigmafuse.core.results import Task
from sigmafuse.data.contents import check_contents
from sigmafuse.data.label_names import (
    check_labels,
    format_label_counts,
    map_integer_spellings,
    normalize_labels,
)
from sigmafuse.data.manifest import Manifest, parse_manifest
from sigmafuse.data.options import ManifestOptions
from sigmafuse.data.rows import Row, RowLocation, RowProblem, raise_row_problems
from sigmafuse.data.splits import assign_group_ids, assign_splits, group_related_rows
from sigmafuse.modalities.registry import MODALITIES
from sigmafuse.modalities.selection import ModalitySelector

logger = logging.getLogger(__name__)

_MIN_RECOMMENDED_ROWS_PER_LABEL = 5
_MAX_LISTED_LEAKS = 50


@dataclass(frozen=True)
class Dataset:
    task: Task
    labels: list[str]
    modalities: list[str]
    splits: Mapping[str, list[Row]]
    group_ids: Mapping[RowLocation, int]  # equal for duplicates, and for rows of one `group`

    def build_targets(self, rows: Sequence[Row]) -> Array:
        """Return a mask [rows, labels] that is true where the row has the label."""
        label_index = {label: index for index, label in enumerate(self.labels)}
        targets = np.zeros((len(rows), len(self.labels)), bool)
        for target, row in zip(targets, rows, strict=True):
            target[[label_index[label] for label in row.labels]] = True
        return targets


def load_dataset(
    paths: Path | Sequence[Path],
    options: ManifestOptions | None = None,
    *,
    task: Task | None = None,
    seed: int = 0,
) -> Dataset:
    options = options or ManifestOptions()
    unique_paths = [paths] if isinstance(paths, Path) else dict.fromkeys(paths)
    manifests = [Manifest(path, options) for path in unique_paths]
    results = [parse_manifest(manifest, task) for manifest in manifests]
    if options.labels and not any(manifest.label_column.is_multi_hot for manifest in manifests):
        raise ManifestError(
            "--labels names the positions of multi-hot vectors, but no manifest has any; omit it"
        )
    rows = [row for manifest_rows, _ in results for row in manifest_rows]
    problems = [problem for _, manifest_problems in results for problem in manifest_problems]
    rows = rename_labels(rows, map_integer_spellings(labels := list_labels(rows), labels))
    task, labels = task or infer_task(rows), list_labels(rows)
    problems += find_multi_label_problems(rows, task) + _find_group_conflicts(rows)
    if not problems:
        check_labels(labels, options)  # first, because decoding the files takes far longer
        _log_label_counts(rows, task)
        if unused := [name for name in normalize_labels(options.labels) if name not in labels]:
            logger.warning(
                "the model omits these labels of --labels, because no row has them: %s",
                format_label_counts(dict.fromkeys(unused, 0)),
            )
    rows = check_contents(rows, ModalitySelector(list(MODALITIES), options.video_sound), problems)
    raise_row_problems(problems)

    _log_split_leaks(rows)
    groups = group_related_rows(rows)
    splits = assign_splits(groups, seed)
    if biased_count := sum(row.is_selection_biased for row in rows):
        logger.info(
            "%s rows were labeled after `predict`, so they are not used for calibration%s",
            f"{biased_count:,}",
            "" if splits["calibration"] else ". Pass the original manifest to `train` as well",
        )
    modalities = [name for name in MODALITIES if any(name in row.cells for row in rows)]
    _check_training_rows(splits["train"], labels, modalities)
    return Dataset(task, labels, modalities, splits, assign_group_ids(groups))


def infer_task(rows: Sequence[Row]) -> Task:
    return "multi-label" if any(len(row.labels) > 1 for row in rows) else "single-label"


def list_labels(rows: Sequence[Row]) -> list[str]:
    return sorted({label for row in rows for label in row.labels})


def rename_labels(rows: Sequence[Row], new_names: Mapping[str, str]) -> list[Row]:
    changes = {label: name for label, name in new_names.items() if name != label}
    return [
        replace(row, labels=tuple(dict.fromkeys(changes.get(label, label) for label in row.labels)))
        if any(label in changes for label in row.labels)
        else row
        for row in rows
    ]


def find_multi_label_problems(rows: Sequence[Row], task: Task) -> list[RowProblem]:
    several_message = f"label: several labels are present, but the task is {task}"
    none_message = f"label: no label applies, but the task is {task}; see --task"
    return [
        (row.location, several_message if row.labels else none_message)
        for row in rows
        if task == "single-label" and len(row.labels) != 1
    ]


def _log_label_counts(rows: Sequence[Row], task: Task) -> None:
    counts = Counter(label for row in rows for label in row.labels)
    logger.info(
        "Read %s rows of a %s task with %s labels: %s",
        f"{len(rows):,}",
        task,
        f"{len(counts):,}",
        format_label_counts(counts),
    )
    if negative_count := sum(not row.labels for row in rows):
        logger.info("In %s rows, no label applies", f"{negative_count:,}")


def _check_training_rows(
    rows: Sequence[Row], labels: Sequence[str], modalities: Sequence[str]
) -> None:
    """Require training rows for every label and modality, and log the labels that have few."""
    label_counts = Counter(label for row in rows for label in row.labels)
    if absent_labels := [label for label in labels if not label_counts[label]]:
        raise ManifestError(f"no training row has the label {', '.join(map(repr, absent_labels))}")
    rare_labels = {
        label: count
        for label, count in label_counts.items()
        if count < _MIN_RECOMMENDED_ROWS_PER_LABEL
    }
    if rare_labels:
        logger.warning(
            "these labels have fewer than %d training rows, and may be predicted poorly: %s",
            _MIN_RECOMMENDED_ROWS_PER_LABEL,
            format_label_counts(rare_labels),
        )
    for modality in modalities:
        if sum(modality in row.cells for row in rows) < 2:
            raise ManifestError(
                f"fewer than two training rows have {modality}; add more, or remove that column"
            )


def _find_group_conflicts(rows: Sequence[Row]) -> list[RowProblem]:
    """Return a problem for each row whose split differs from an earlier one in its `group`."""
    first_rows: dict[str, Row] = {}
    return [
        (
            row.location,
            f"group: {row.group!r} is in {row.split} here, "
            f"but in {first_row.split} in {first_row.location}",
        )
        for row in rows
        if row.group
        and row.split
        and (first_row := first_rows.setdefault(row.group, row)).split != row.split
    ]


def _log_split_leaks(rows: Sequence[Row]) -> None:
    """Log the samples that the manifest assigns to more than one split."""
    locations: defaultdict[str, dict[str, RowLocation]] = defaultdict(dict)
    for row in rows:
        if row.split:
            locations[row.fingerprint][row.split] = row.location
    if leaks := [by_split for by_split in locations.values() if len(by_split) > 1]:
        logger.warning(
            "%s samples are in more than one split, which inflates the scores:", f"{len(leaks):,}"
        )
        for leak in leaks[:_MAX_LISTED_LEAKS]:
            logger.info("  %s", ", ".join(f"{leak[split]} ({split})" for split in leak))
