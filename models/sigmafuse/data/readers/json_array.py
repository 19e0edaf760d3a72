"""Streams the objects of a JSON array, with one of them in memory at a time."""

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import TextIO

from sigmafuse.core.errors import ManifestError
from sigmafuse.data.readers.base import Record, Table
from sigmafuse.data.readers.json_lines import (
    DECODER,
    build_json_table,
    describe_json_error,
    parse_record,
)
from sigmafuse.data.readers.text_source import TextSource

_CHUNK_CHARACTERS = 2**16
_MAX_TOKEN_CHARACTERS = 16  # an error this near the buffer's end may be an incomplete token
_NON_WHITESPACE = re.compile(r"\S")


class _ArrayScanner:
    """Unlike streaming parsers, the `json` module accepts NaN and unpaired surrogates."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._buffer = ""
        self._index = 0

    def read_elements(self) -> Iterator[str]:
        """Yield the source text of each element. Raise `ValueError` for invalid JSON."""
        self._consume("[")
        if not self._consume("]"):
            yield self._read_value()
            while self._consume(","):
                yield self._read_value()
            if not self._consume("]"):
                raise json.JSONDecodeError("Expecting ',' or ']'", self._buffer, self._index)
        if self._peek():
            raise json.JSONDecodeError("Extra data after the array", self._buffer, self._index)

    def _extend_buffer(self) -> bool:
        """Double the unread text, so that a long element is parsed in linear time."""
        unread_text = self._buffer[self._index :]
        chunk = self._file.read(max(_CHUNK_CHARACTERS, len(unread_text)))
        self._buffer, self._index = unread_text + chunk, 0
        return bool(chunk)

    def _peek(self) -> str:
        """Skip whitespace, and return the next character, or "" at the end of the file."""
        while not (match := _NON_WHITESPACE.search(self._buffer, self._index)):
            self._index = len(self._buffer)
            if not self._extend_buffer():
                return ""
        self._index = match.start()
        return match[0]

    def _consume(self, character: str) -> bool:
        is_next = self._peek() == character
        self._index += is_next
        return is_next

    def _read_value(self) -> str:
        self._peek()
        while True:
            try:
                _, end = DECODER.raw_decode(self._buffer, self._index)
            except json.JSONDecodeError as error:
                is_near_end = error.pos + _MAX_TOKEN_CHARACTERS > len(self._buffer)
                is_incomplete = is_near_end or error.msg.startswith("Unterminated string")
                if not (is_incomplete and self._extend_buffer()):
                    raise
            else:
                start, self._index = self._index, end
                return self._buffer[start:end]


def read_json_array(source: TextSource) -> Table:
    return build_json_table(partial(_read_records, source))


def _read_records(source: TextSource, column_names: dict[str, str]) -> Iterator[Record]:
    number = 0
    try:
        with source.open_text() as file:
            for number, element in enumerate(_ArrayScanner(file).read_elements(), start=1):
                yield parse_record(number, element, "element", column_names)
    except (ValueError, RecursionError) as error:
        raise ManifestError(
            f"{source.path}, element {number + 1}: the array is not valid JSON "
            f"({describe_json_error(error)})"
        ) from error
