"""Escapes CSV cells with a leading apostrophe, so that a spreadsheet keeps them as text."""

import re

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r]")
# A number that a spreadsheet saves unchanged: at most 11 digits and 9 decimals, unpadded.
_PLAIN_NUMBER = re.compile(
    r"(?!-0$|-?0\.0000)-?(?=(?:\.?\d){1,11}$)(0|[1-9][0-9]*)(\.[0-9]{0,8}[1-9])?"
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
# Text that a spreadsheet may convert to a number, a date or a boolean: 007, 1E5, 3/4, Mar 5, true.
_CONVERTIBLE = re.compile(
    rf"(?=.*\d)(?:[\d\s.,:/%$€£¥()+\-et]|[ap]m|{_MONTH})++|true|false", re.IGNORECASE
)
# These letters occur inside a number or a time, as in 1E5 or 5 PM, but never start one.
_NON_NUMERIC_PREFIX = re.compile(r"\s*(?:e|t(?!rue)|[ap]m)", re.IGNORECASE)


def escape_cell(cell: str, prevent_conversion: bool) -> str:
    """Escape a formula and, if `prevent_conversion` is true, text that resembles another type."""
    if cell.startswith("'"):
        return f"'{cell}" if _is_escapable(cell.lstrip("'")) else cell
    may_convert = prevent_conversion and not _NON_NUMERIC_PREFIX.match(cell)
    return f"'{cell}" if (may_convert or _FORMULA.match(cell)) and _is_escapable(cell) else cell


def unescape_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _is_escapable(cell.lstrip("'")) else cell


def _is_escapable(content: str) -> bool:
    """Return whether an apostrophe before `content` is an escape.

    This set must never shrink, because stored tables have escapes, such as in 'E42, that
    `escape_cell` does not write.
    """
    if _PLAIN_NUMBER.fullmatch(content):
        return False
    return bool(_FORMULA.match(content) or _CONVERTIBLE.fullmatch(content.strip()))
