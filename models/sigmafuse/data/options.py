"""Options for reading a manifest. This module imports no model library."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sigmafuse.core.limits import Limits


@dataclass(frozen=True)
class ManifestOptions:
    # Column names by role, such as "label" or "image", where they differ from the role's name.
    # Several text columns are joined.
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    video_sound: bool = True
    limits: Limits = field(default_factory=Limits)
    labels: Sequence[str] = ()  # the label of each position of a multi-hot vector
    label_separator: str | None = None  # separates the labels in a cell, in addition to "|"
    encoding: str | None = None  # of text files that are not UTF-8 and have no byte-order mark
