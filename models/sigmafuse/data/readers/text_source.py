"""Opens a table's file as text, decompressing gzip and resolving the encoding."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO, TextIO, cast

from sigmafuse.core.errors import ManifestError

_GZIP_SIGNATURE = b"\x1f\x8b"
_CHUNK_SIZE = 2**20
_MAX_EXPANSION_RATIO = 100
_MIN_EXPANSION_LIMIT = 64 * 2**20
# The byte-order mark of UTF-32 LE starts with that of UTF-16 LE, so it is tested first.
_ENCODINGS_BY_BOM = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


@dataclass(frozen=True)
class TextSource:
    path: Path
    encoding: str = "utf-8"
    content: bytes | None = None  # if not None, this is read instead of the file at `path`

    @contextmanager
    def open_bytes(self) -> Iterator[BinaryIO]:
        """Yield the decompressed bytes, and convert read errors to `ManifestError`."""
        try:
            with self.path.open("rb") if self.content is None else io.BytesIO(self.content) as file:
                is_gzip = file.read(len(_GZIP_SIGNATURE)) == _GZIP_SIGNATURE
                file.seek(0)
                yield cast(BinaryIO, gzip.GzipFile(fileobj=file)) if is_gzip else file
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ManifestError(
                f"{self.path} is a gzip file that is corrupt or truncated"
            ) from error
        except OSError as error:
            raise ManifestError(f"cannot read {self.path}: {error.strerror or error}") from error

    @contextmanager
    def open_text(self) -> Iterator[TextIO]:
        """Yield the text with unpaired surrogates intact. Raise `ManifestError` if undecodable."""
        try:
            with self._decode("surrogatepass") as file:
                yield file
        except UnicodeError as error:
            name = self.encoding.removesuffix("-sig").upper()
            raise ManifestError(
                f"{self.path} is not {name} (line {self._find_undecodable_line()}); save it as "
                "UTF-8, or pass its encoding, such as --encoding cp1252 for a Western European "
                "Excel file"
            ) from error

    @contextmanager
    def _decode(self, errors: str) -> Iterator[TextIO]:
        with self.open_bytes() as file, io.TextIOWrapper(file, self.encoding, errors) as text:
            yield text

    def _find_undecodable_line(self) -> int:
        with self._decode("backslashreplace") as escaped, self._decode("replace") as replaced:
            pairs = enumerate(zip(escaped, replaced, strict=False), start=1)
            return next((number for number, (left, right) in pairs if left != right), 1)


def open_text_source(path: Path, encoding: str | None) -> TextSource:
    """Check the decompressed size of `path`, and return it with its encoding.

    A byte-order mark or non-ASCII text that is valid UTF-8 overrides `encoding`, because one
    option applies to all tables of a command, including those that `predict` wrote.
    """
    source = TextSource(path)
    with source.open_bytes() as file:
        prefix = file.read(4)
        if isinstance(file, gzip.GzipFile):
            compressed_size = path.stat().st_size
            while file.read(_CHUNK_SIZE):
                check_expanded_size(path, compressed_size, file.tell())
    for byte_order_mark, marked_encoding in _ENCODINGS_BY_BOM.items():
        if prefix.startswith(byte_order_mark):
            return TextSource(path, marked_encoding)
    if not encoding or _is_non_ascii_utf8(source):
        return source
    name = codecs.lookup(encoding).name
    # These two codecs require a byte-order mark, and Windows writes little-endian text.
    return TextSource(path, f"{name}-le" if re.fullmatch("utf-(16|32)", name) else encoding)


def check_expanded_size(path: Path, compressed_size: int, expanded_size: int) -> None:
    limit = max(_MIN_EXPANSION_LIMIT, _MAX_EXPANSION_RATIO * compressed_size)
    if expanded_size > limit:
        raise ManifestError(
            f"{path} expands to more than {limit:,} bytes, which is the limit for a compressed "
            f"file of {compressed_size:,} bytes; pass the table as an uncompressed text file"
        )


def _is_non_ascii_utf8(source: TextSource) -> bool:
    with source.open_bytes() as file:
        chunks = codecs.iterdecode(iter(partial(file.read, _CHUNK_SIZE), b""), "utf-8")
        try:
            return sum(not chunk.isascii() for chunk in chunks) > 0
        except UnicodeDecodeError:
            return False
