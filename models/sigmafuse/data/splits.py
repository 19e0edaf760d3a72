"""Assigns rows to the training, validation, calibration and test splits."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from sigmafuse.core.errors import ManifestError
from sigmafuse.data.rows import SPLITS, Row, RowLocation

logger = logging.getLogger(__name__)

# For each split that the manifest lacks, the fraction of the training rows that it receives.
_HELD_OUT_FRACTIONS = {"val": 0.10, "calibration": 0.15, "test": 0.15}
_MIN_TRAINING_ROWS_PER_LABEL = 2

RowGroup = Sequence[Row]  # rows that are not independent, and so belong in the same split


def group_related_rows(rows: Sequence[Row]) -> list[list[Row]]:
    """Return the connected components of `rows`, linked by equal `group` or equal fingerprint."""
    components = DisjointSet(range(len(rows)))
    first_indices: dict[tuple[str, str], int] = {}
    for index, row in enumerate(rows):
        components.merge(index, first_indices.setdefault(("sample", row.fingerprint), index))
        if row.group:
            components.merge(index, first_indices.setdefault(("group", row.group), index))
    return [[rows[index] for index in sorted(indices)] for indices in components.subsets()]


def assign_group_ids(groups: Sequence[RowGroup]) -> dict[RowLocation, int]:
    return {row.location: group_id for group_id, group in enumerate(groups) for row in group}


def assign_splits(groups: Sequence[RowGroup], seed: int) -> dict[str, list[Row]]:
    """Keep the splits that the manifest assigns, and draw the missing ones from its training rows.

    Selection-biased rows are assigned last, so that they are never used for calibration and do
    not change the split of any other row.
    """
    splits: dict[str, list[Row]] = {split: [] for split in SPLITS}
    rng = np.random.default_rng(seed)
    unbiased_groups = [[row for row in group if not row.is_selection_biased] for group in groups]
    _assign_stratified(list(filter(None, unbiased_groups)), _HELD_OUT_FRACTIONS, splits, rng)
    split_by_location = {row.location: split for split, rows in splits.items() for row in rows}
    biased_groups, excluded_count = [], 0
    for group, unbiased_rows in zip(groups, unbiased_groups, strict=True):
        biased_rows = [row for row in group if row.is_selection_biased]
        if not unbiased_rows:
            biased_groups.append(group)
        elif {split_by_location[row.location] for row in unbiased_rows} & {"calibration", "test"}:
            excluded_count += len(biased_rows)
        else:
            splits[split_by_location[unbiased_rows[0].location]] += biased_rows
    _assign_stratified(biased_groups, {"val": _HELD_OUT_FRACTIONS["val"]}, splits, rng)
    if excluded_count:
        logger.info(
            "Leaving out %s reviewed rows that duplicate, or share a `group` with, "
            "a calibration or test row",
            f"{excluded_count:,}",
        )

    if not (splits["train"] and splits["val"]):
        row_counts = ", ".join(f"{len(rows)} {split}" for split, rows in splits.items())
        raise ManifestError(
            f"there are too few distinct rows or groups to both train and validate ({row_counts}); "
            "provide at least 10 different samples of each label"
        )
    return {split: sorted(rows, key=lambda row: row.location) for split, rows in splits.items()}


def _assign_stratified(
    groups: Sequence[RowGroup],
    held_out_fractions: Mapping[str, float],
    splits: dict[str, list[Row]],
    rng: np.random.Generator,
) -> None:
    """Append `groups` to `splits`, and fill each empty split that is in `held_out_fractions`."""
    unassigned_groups = []
    for group in groups:
        explicit_splits = [row.split for row in group if row.split]
        if set(explicit_splits) <= {"train"}:
            unassigned_groups.append(group)
        else:
            for row in group:
                splits[row.split or explicit_splits[0]].append(row)

    fractions = {name: value for name, value in held_out_fractions.items() if not splits[name]}
    fractions["train"] = 1 - sum(fractions.values())
    training_label_counts = Counter(
        label for row in splits["train"] for label in _get_stratum_labels(row)
    )
    row_counts: Counter[str] = Counter()
    for stratum in _build_strata(unassigned_groups, rng):
        for group in stratum:
            labels = [label for row in group for label in _get_stratum_labels(row)]
            total_count = row_counts.total() + len(group)
            # The group goes to the split that is furthest below its target size.
            split = max(
                fractions, key=lambda name: fractions[name] * total_count - row_counts[name]
            )
            # For a rare label, training takes priority over the held-out splits.
            if min(training_label_counts[label] for label in labels) < _MIN_TRAINING_ROWS_PER_LABEL:
                split = "train"
            if split == "train":
                training_label_counts.update(labels)
            splits[split] += group
            row_counts[split] += len(group)


def _get_stratum_labels(row: Row) -> tuple[str, ...]:
    """The rows to which no label applies form one stratum, under the empty name."""
    return row.labels or ("",)


def _build_strata(groups: Sequence[RowGroup], rng: np.random.Generator) -> list[list[RowGroup]]:
    """Shuffle `groups` and partition them by their rarest label, with the rarest stratum first."""
    label_counts = Counter(
        label for group in groups for row in group for label in _get_stratum_labels(row)
    )
    strata = defaultdict(list)
    for index in rng.permutation(len(groups)).tolist():
        group = groups[index]
        key = min(
            (label_counts[label], label) for row in group for label in _get_stratum_labels(row)
        )
        strata[key].append(group)
    return [strata[key] for key in sorted(strata)]
