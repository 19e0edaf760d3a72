"""The column names of a scored table, and the rule that distinguishes it from a user's table."""

import re
from collections.abc import Collection, Iterable, Mapping
from enum import StrEnum

PREDICTED_LABEL = "predicted_label"
NEEDS_REVIEW = "needs_review"
QUEUE = "queue"
MODEL_VERSION = "model_version"
LABEL_FROM = "label_from"
LABEL_FROM_INPUT = "input"  # the value of `label_from` if the row had its label before scoring
UNPARSED_CELLS = "unparsed_cells"  # the part of a malformed row that belongs to no column

_MARKER_COLUMNS = (PREDICTED_LABEL, NEEDS_REVIEW, QUEUE)
DETECTION_COLUMNS = (*_MARKER_COLUMNS, MODEL_VERSION)  # all that this module's functions read

_MODEL_VERSION_PATTERN = re.compile(r".*@[0-9a-f]{8}", re.DOTALL)


class Queue(StrEnum):
    """The action that a row needs. In alphabetical order, `skip` follows those that need work."""

    AUDIT = "audit"
    ERROR = "error"
    REVIEW = "review"
    SKIP = "skip"


def is_scored(keys: Collection[str], rows: Iterable[Mapping[str, object]]) -> bool:
    """Return whether `predict` wrote the table, which a reviewer may since have edited.

    The column `keys` alone do not suffice, because a user's table may have a `queue` too.
    """
    if sum(marker in keys for marker in _MARKER_COLUMNS) < 2:
        return False
    has_prediction_queue = PREDICTED_LABEL in keys and QUEUE in keys
    return any(
        has_model_version(cells) or (has_prediction_queue and cells.get(QUEUE) in list(Queue))
        for cells in rows
    )


def has_model_version(cells: Mapping[str, object]) -> bool:
    return bool(_MODEL_VERSION_PATTERN.fullmatch(str(cells.get(MODEL_VERSION))))


def is_scored_row(cells: Mapping[str, object]) -> bool:
    """Return false for a row that was pasted into a scored table from another table."""
    return any(cells.get(marker) not in (None, "") for marker in _MARKER_COLUMNS)
