"""Detects a table's format from the first bytes of its file."""

import re
from pathlib import Path
from typing import Literal

from sigmafuse.core.errors import ManifestError
from sigmafuse.data.readers.text_source import TextSource

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")

_INSPECTED_LENGTH = 2**16
_UNSUPPORTED_FORMATS = {
    rb"\xd0\xcf\x11\xe0": "an .xls workbook or an encrypted workbook",
    rb"PK\x03\x04.{26}mimetypeapplication/vnd\.oasis": "an OpenDocument workbook",
    rb"BZh[1-9]1AY&SY": "compressed with bzip2",
    rb"\xfd7zXZ\x00": "compressed with xz",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    rb"7z\xbc\xaf\x27\x1c": "a 7z archive",
    rb".{257}ustar[\x00 ][0 ][0\x00]": "a tar archive",
    rb"\x1f\x8b": "compressed with gzip twice",
    rb"ARROW1\x00|\xff\xff\xff\xff": "an Arrow or Feather file",
    rb"SQLite format 3\x00": "an SQLite database",
}


def detect_binary_format(path: Path) -> Literal["parquet", "workbook"] | None:
    """Return None for a text file. Raise `ManifestError` for a known format that has no reader."""
    if path.exists() and not path.is_file():
        raise ManifestError(f"{path} is not a regular file or a directory")
    with TextSource(path).open_bytes() as file:
        prefix = file.read(_INSPECTED_LENGTH)
    for signature, description in _UNSUPPORTED_FORMATS.items():
        if re.match(signature, prefix, re.DOTALL):
            raise ManifestError(
                f"{path} is {description}, which is not supported; pass the table as CSV, "
                "JSON Lines, Parquet or .xlsx"
            )
    if not prefix.startswith((b"PAR1", b"PK\x03\x04")):
        return None
    with path.open("rb") as file:
        if file.read(4) != prefix[:4]:
            raise ManifestError(f"{path} is a Parquet or ZIP file inside gzip; decompress it")
    return "parquet" if prefix.startswith(b"PAR1") else "workbook"


def detect_text_format(source: TextSource) -> Literal["delimited", "json-array", "json-lines"]:
    path = source.path
    with source.open_text() as file:
        prefix = file.read(_INSPECTED_LENGTH).lstrip()
        if not prefix and not any(map(str.strip, file)):
            raise ManifestError(f"cannot read {path}: the file is empty")
    if 4 * prefix.count("\0") > len(prefix):
        raise ManifestError(
            f"{path} is a binary file, or UTF-16 without a byte-order mark; for the latter, pass "
            "--encoding utf-16-le or --encoding utf-16-be"
        )
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if re.match(r"\[\s*(\{|\]\s*$)", prefix) or (suffix == ".json" and prefix.startswith("[")):
        return "json-array"
    if re.match(r"\{ *\n", prefix):
        raise ManifestError(
            f"{path} is JSON but not JSON Lines, which has one object on each line, "
            "and not an array of objects"
        )
    return "json-lines" if prefix.startswith("{") or suffix in JSON_LINES_SUFFIXES else "delimited"
