"""Converts the values of a table's cells to text."""

from collections.abc import Iterable

from sigmafuse.core.errors import InputError
from sigmafuse.modalities.registry import MODALITIES
from sigmafuse.modalities.text.decode import replace_surrogates

# What databases, pandas and spreadsheets write for a missing value. NA, N/A and None are absent,
# because they are common labels.
_NULL_MARKERS = frozenset(
    {"", "NULL", "null", "(null)", "[NULL]", "\\N", "nan", "NaN", "NAN", "<NA>", "NaT"}
    | {"#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"}
)


def is_null(value: object) -> bool:
    if isinstance(value, str):
        return value.strip() in _NULL_MARKERS
    return value is None or value != value


def format_scalar(value: object) -> str:
    """Return `value` as text, with None and NaN empty and 2.0 as "2".

    A Parquet file often stores an integer column that has missing values as floats with NaN.
    """
    if value is None or value != value:
        return ""
    return str(int(value) if type(value) is float and value.is_integer() else value)


def extract_texts(role: str, values: Iterable[object], keep_nulls: bool = False) -> list[str]:
    """Return the non-empty texts in `values`. A label or text cell may hold a list of them.

    A value that is a null marker is dropped unless `keep_nulls` is true. A list's items are kept.
    """
    values = [value for value in values if keep_nulls or not is_null(value)]
    if role in ("label", "text"):
        values = [
            item for value in values for item in (value if isinstance(value, list) else [value])
        ]
    return [text for value in values if (text := _parse_text(role, value).strip())]


def _parse_text(role: str, value: object) -> str:
    if isinstance(value, bytes | list | dict):
        if role in MODALITIES and MODALITIES[role].is_file:
            raise InputError(role, "expected a path or a file's bytes, not a list or an object")
        raise InputError(role, "expected text, not bytes, a list or an object")
    return replace_surrogates(format_scalar(value))
