"""Parses the text that programs write for a list of labels, such as `['a', 'b']` or `{a,b}`."""

import ast
import json
import re
import warnings
from contextlib import suppress

from sigmafuse.core.errors import InputError

_STRING = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
_QUOTED_ITEM = re.compile(rf"(?:np\.str_\(|u)?({_STRING})\)?")
_QUOTED_ITEMS = re.compile(rf"(?:[\s,]*+(?:{_QUOTED_ITEM.pattern}|None|null|nan))*+[\s,]*+")
_MIXED_ITEM = re.compile(rf"\s*+({_STRING}(?=\s*+(?:,|$))|[^,]*+)")
_NUMPY_SCALAR = re.compile(r"np\.(?:u?int|float)\d+\(([^()]*+)\)")
_NUMBER = re.compile(r"-?\d++\.?\d*+(?:e[+-]\d++)?|true|false", re.IGNORECASE)
# The forms of NumPy, PyTorch, Python, JSON, PostgreSQL and R.
_LIST = re.compile(
    r"(?:array|tensor)\(\[(.*)\](?:,[^\[\]]*)?\)|\[(.*)\]|\{(.*)\}|c?\((.*)\)|set\(()\)", re.DOTALL
)


def is_number(text: str) -> bool:
    """Return whether `text` is a number or a Boolean."""
    return bool(_NUMBER.fullmatch(text))


def parse_label_list(text: str) -> object:
    """Return the list or JSON object that `text` spells, or else `text`.

    One unquoted word in brackets, such as `[deleted]`, may be a label, so it is returned as text.
    """
    if not (match := _LIST.fullmatch(text)):
        if re.match(r"""\[\s*["']""", text):
            raise InputError("label", f"the list {text[:80]!r} has no closing bracket")
        return text
    if re.match(rf"\{{\s*{_STRING}\s*:", text):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
        return _evaluate_literal(text)
    body = _NUMPY_SCALAR.sub(r"\1", match[match.lastindex or 0]).strip()
    if text[0] == "(" and body and not re.search("[,'\"]", body):
        return text  # a tuple has a comma, unlike (None) or (1)
    if _QUOTED_ITEMS.fullmatch(body):  # NumPy separates the items by spaces only
        return list(map(_unquote_item, _QUOTED_ITEM.findall(body)))
    words = body.replace(",", " ").split()
    if all(map(is_number, words)):
        # In parentheses, two numbers may be an interval.
        return (
            text if text[0] == "(" and len(words) == 2 and not set(words) <= {"0", "1"} else words
        )
    if text[0] == "(":
        return text
    items = [item.strip() for item in _MIXED_ITEM.findall(body) if item]
    if any(item[0] in "'\"[{" and not re.fullmatch(_STRING, item) for item in items):
        raise InputError("label", f"{text[:80]!r} is not a flat list of labels")
    return list(map(_unquote_item, items)) if len(items) > 1 else text


def _unquote_item(item: str) -> object:
    if item[0] not in "'\"":
        return item
    if "\\" not in item:
        return item[1:-1]
    with suppress(ValueError):
        return json.loads(item)
    return _evaluate_literal(item)


def _evaluate_literal(text: str) -> object:
    try:
        with warnings.catch_warnings(action="ignore"):  # for invalid escape sequences
            return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError) as error:
        raise InputError("label", f"{text[:80]!r} is not a valid list of labels") from error
