"""Encodes the fingerprints by which a bundle records the rows of each split that it used."""

import re
from collections.abc import Iterable

from sigmafuse.data.rows import Row

_PREFIX_LENGTH = 12  # the number of hexadecimal digits that are stored of each fingerprint


def encode_fingerprints(rows: Iterable[Row]) -> str:
    return "".join(sorted({row.fingerprint[:_PREFIX_LENGTH] for row in rows}))


def filter_recorded_rows(rows: Iterable[Row], encoded_fingerprints: str) -> list[Row]:
    """Return the `rows` that occur in `encoded_fingerprints`, from `encode_fingerprints`."""
    prefixes = set(re.findall("." * _PREFIX_LENGTH, encoded_fingerprints))
    return [
        row
        for row in rows
        if row.fingerprint[:_PREFIX_LENGTH] in prefixes
        or row.fingerprint_with_nulls[:_PREFIX_LENGTH] in prefixes
    ]
