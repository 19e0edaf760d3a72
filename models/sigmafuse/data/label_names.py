"""Normalizes label names, and rejects a set in which one label has several spellings."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from decimal import Decimal

from sigmafuse.core.errors import ManifestError
from sigmafuse.data.options import ManifestOptions

logger = logging.getLogger(__name__)

LABEL_SEPARATOR = "|"

_MAX_LISTED_LABELS = 30
_MAX_LISTED_CHARACTERS = 80  # of each label
_FLOAT = re.compile(r"-?(?:0|[1-9][0-9]{0,17})(?:\.[0-9]{1,20})?(?:[eE][+-][0-9]{2})?")
_LIST_SEPARATORS = ",;\uff0c\uff1b\u3001"
_AMBIGUOUS_SEPARATORS = "#/+& "  # these also occur in names, such as "dress shirt"


def normalize_labels(labels: Iterable[str]) -> tuple[str, ...]:
    """Return the distinct non-empty `labels`, in Unicode NFC and with normalized whitespace.

    A combining accent or a non-breaking space would otherwise make two labels of one.
    """
    composed = (unicodedata.normalize("NFC", label) for label in labels)
    normalized = (" ".join(re.sub("[\u200b\ufeff]", "", label).split()) for label in composed)
    return tuple(dict.fromkeys(filter(None, normalized)))


def normalize_integer(text: str) -> str:
    """Return "1" for "1.0", which pandas writes if an integer column has missing values."""
    if _FLOAT.fullmatch(text) and (number := Decimal(text)) == int(number):
        return str(int(number))
    return text


def map_integer_spellings(labels: Iterable[str], known_labels: Iterable[str]) -> dict[str, str]:
    """Map each of `labels` to the shortest of `known_labels` that is the same integer, if any."""
    spellings: dict[str, str] = {}
    for label in sorted(known_labels, key=lambda label: (len(label), label)):
        spellings.setdefault(normalize_integer(label), label)
    return {label: spellings.get(normalize_integer(label), label) for label in labels}


def check_labels(labels: Sequence[str], options: ManifestOptions) -> None:
    if not labels:
        raise ManifestError("no row has a label; a model needs two or more labels")
    if len(labels) < 2:
        raise ManifestError(f"every row has the label {labels[0]!r}; a model needs two or more")
    if not options.label_separator:
        _check_separators(labels)
    if len(labels) > (limit := options.limits.max_labels):
        raise ManifestError(f"there are {len(labels):,} distinct labels; the limit is {limit:,}")
    first_spellings: dict[str, str] = {}
    for label in labels:
        if (first_spelling := first_spellings.setdefault(_fold_label(label), label)) != label:
            is_case = first_spelling.casefold() == label.casefold()
            difference = "case" if is_case else "case, punctuation or character width"
            raise ManifestError(
                f"the labels {first_spelling!r} and {label!r} differ only in {difference}; "
                "use one spelling, or give them clearly different names"
            )


def describe_joined_label(
    label: str, known_labels: Collection[str], separators: str = _LIST_SEPARATORS
) -> str:
    """Return a message if `label` is several `known_labels` joined by a separator, or else ""."""
    for separator in separators:
        parts = _split_label(label, separator)
        if len(parts) > 1 and all(part in known_labels for part in parts):
            return _describe_separator(label, separator)
    return ""


def format_label_counts(counts: Mapping[str, int]) -> str:
    """List the most frequent labels with their counts, and summarize the others."""
    ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    entries = [
        f"{label[:_MAX_LISTED_CHARACTERS]!r} ({count:,})"
        for label, count in ranked[:_MAX_LISTED_LABELS]
    ]
    if unlisted := ranked[_MAX_LISTED_LABELS:]:
        entries.append(f"and {len(unlisted):,} more with at most {unlisted[0][1]:,} rows each")
    return ", ".join(entries)


def _check_separators(labels: Sequence[str]) -> None:
    """Raise if a label is certainly a list, and log a warning if it may be one."""
    known_labels = set(labels)
    for label in labels:
        if message := describe_joined_label(label, known_labels):
            raise ManifestError(message)
    messages = [
        describe_joined_label(label, known_labels, _AMBIGUOUS_SEPARATORS) for label in labels
    ]
    for separator in _LIST_SEPARATORS:
        parts_by_label = {label: _split_label(label, separator) for label in labels}
        part_counts = Counter(part for parts in parts_by_label.values() for part in parts)
        messages += [
            _describe_separator(label, separator)
            for label, parts in parts_by_label.items()
            if len(parts) > 1 and any(part_counts[part] > 1 for part in parts)
        ]
    if message := next(filter(None, messages), ""):
        logger.warning("%s", message)


def _split_label(label: str, separator: str) -> tuple[str, ...]:
    return normalize_labels(label.split(separator)) if separator in label else (label,)


def _describe_separator(label: str, separator: str) -> str:
    return (
        f"the label {label!r} appears to be several labels joined by {separator!r}; pass "
        f"--label-separator {separator!r} to split it, or --label-separator {LABEL_SEPARATOR!r} "
        "to keep it as one label"
    )


def _fold_label(label: str) -> str:
    """Return a key that is equal for spellings of one label, but not for C and C++, or 1 and -1."""
    folded = unicodedata.normalize("NFKC", label).casefold()
    key = "".join(character for character in folded if unicodedata.category(character) != "Cf")
    key = re.sub("[\u2010-\u2015]", "-", re.sub('[\u2018\u2019\u201c\u201d"]', "'", key))
    key = re.sub("^'(.+)'$", r"\1", key).rstrip(" .,;:!\u3001\u3002")
    key = re.sub(r"(?<=[^\W\d_])[-_ ]+(?=[^\W\d_])", " ", key)
    return key if any(map(str.isalnum, key)) else label.casefold()
