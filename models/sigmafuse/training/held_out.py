"""Loads the rows of a manifest that may calibrate or test a bundle, excluding its training rows."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from sigmafuse.bundle.metadata import BundleMetadata
from sigmafuse.core.errors import InputError, ManifestError
from sigmafuse.data.contents import check_contents
from sigmafuse.data.dataset import (
    Dataset,
    find_multi_label_problems,
    infer_task,
    list_labels,
    rename_labels,
)
from sigmafuse.data.label_names import (
    check_labels,
    describe_joined_label,
    map_integer_spellings,
    normalize_labels,
)
from sigmafuse.data.manifest import Manifest, parse_manifest
from sigmafuse.data.rows import Row, RowProblem, raise_row_problems
from sigmafuse.data.splits import assign_group_ids, group_related_rows
from sigmafuse.data.used_rows import filter_recorded_rows
from sigmafuse.inference.labels import LabelSet, LabelSource
from sigmafuse.modalities.registry import MODALITIES
from sigmafuse.modalities.selection import ModalitySelector
from sigmafuse.training.options import HeldOutOptions

logger = logging.getLogger(__name__)

HeldOutSplit = Literal["calibration", "test"]


def load_held_out(
    path: Path, metadata: BundleMetadata, split: HeldOutSplit, options: HeldOutOptions
) -> Dataset:
    """Return a dataset that has only `split`, from the manifest at `path`."""
    manifest = Manifest(
        path, replace(options.manifest, labels=options.labels or options.manifest.labels)
    )
    rows, problems = parse_manifest(manifest, options.task)
    labels, task, modalities = metadata.labels, metadata.task, list(metadata.modalities)
    if metadata.label_graph:
        task, row_labels = options.task or infer_task(rows), list_labels(rows)
        spellings = set(map_integer_spellings(row_labels, row_labels).values())
        labels = sorted(normalize_labels(options.labels) or spellings)
        if not problems:
            check_labels(labels, options.manifest)
    elif options.task not in (None, task) or (
        options.labels and not manifest.label_column.is_multi_hot
    ):
        raise InputError(
            "labels, task",
            "a trained model has its own labels and task; only the built-in model accepts them",
        )
    rows = _match_model_labels(manifest, rows, set(labels), problems)
    problems += find_multi_label_problems(rows, task)
    selector = ModalitySelector(modalities, options.manifest.video_sound)
    rows = _select_modalities(rows, selector, problems)
    raise_row_problems(problems)

    group_ids = assign_group_ids(group_related_rows(rows))
    candidates = _select_unbiased_rows(path, rows, split)
    other_fingerprints = "".join(
        fingerprints for name, fingerprints in metadata.rows.items() if name != split
    )
    used_groups = {
        group_ids[row.location] for row in filter_recorded_rows(rows, other_fingerprints)
    }
    unused_rows = [row for row in candidates if group_ids[row.location] not in used_groups]
    other_use = "calibrated" if split == "test" else "tested"
    reason = f"the model was trained or {other_use} on them, or on rows of their group"
    if not unused_rows:
        raise ManifestError(f"none of the rows of {path} can be {split} rows: {reason}")
    if used_count := len(candidates) - len(unused_rows):
        logger.info("Excluding %s rows: %s", f"{used_count:,}", reason)
    logger.info("Using %s %s rows", f"{len(unused_rows):,}", split)
    return Dataset(task, labels, modalities, {split: unused_rows}, group_ids)


def resolve_label_set(dataset: Dataset, metadata: BundleMetadata, source: LabelSource) -> LabelSet:
    return source.resolve(dataset.labels if metadata.label_graph else None, dataset.task)


def _match_model_labels(
    manifest: Manifest, rows: Sequence[Row], model_labels: set[str], problems: list[RowProblem]
) -> list[Row]:
    """Return `rows` with the model's spelling of each label, and report the unknown labels."""
    if manifest.label_column.are_indices_labels(model_labels):
        class_names = manifest.label_column.class_names.items()
        rows = rename_labels(rows, {name: index for index, name in class_names})
    unknown_labels = set(list_labels(rows)) - model_labels
    rows = rename_labels(rows, map_integer_spellings(unknown_labels, model_labels))
    for row in rows:
        if label := next((label for label in row.labels if label not in model_labels), None):
            message = describe_joined_label(label, model_labels)
            problems.append(
                (row.location, f"label: {message or f'the model has no label {label!r}'}")
            )
    return rows


def _select_unbiased_rows(path: Path, rows: Sequence[Row], split: HeldOutSplit) -> list[Row]:
    """Return the rows marked `split` if there are any, else unbiased rows of no held-out split."""
    if marked_rows := [row for row in rows if row.split == split]:
        return marked_rows
    candidates = [row for row in rows if row.split not in ("calibration", "test")]
    if not candidates:
        raise ManifestError(f"every row of {path} is marked for a split other than {split}")
    reason = "labelled after `predict`, which makes them a biased sample"
    if not (unbiased_rows := [row for row in candidates if not row.is_selection_biased]):
        raise ManifestError(
            f"the rows of {path} were {reason}. Label a random sample instead, or measure the "
            "error on these rows with `sigmaserve audit`"
        )
    if biased_count := len(candidates) - len(unbiased_rows):
        logger.info("Excluding %s rows that were %s", f"{biased_count:,}", reason)
    return unbiased_rows


def _select_modalities(
    rows: Sequence[Row], selector: ModalitySelector, problems: list[RowProblem]
) -> list[Row]:
    """Return the checked rows, with only the cells for which the model has an encoder."""
    selector.select_columns([name for name in MODALITIES if any(name in row.cells for row in rows)])
    rows = [_filter_cells(row, selector.select_inputs(row.cells)) for row in rows]
    rows = check_contents(rows, selector, problems, has_audio=True)
    rows = [_filter_cells(row, selector.modalities) for row in rows]
    problems += [(row.location, selector.restriction) for row in rows if not row.cells]
    return rows


def _filter_cells(row: Row, names: Collection[str]) -> Row:
    return replace(
        row,
        cells={name: row.cells[name] for name in MODALITIES if name in names and name in row.cells},
    )
