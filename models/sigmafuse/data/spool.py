"""Keeps the files that a table embeds on disk, so that memory does not grow with their size."""

import os
import tempfile
import weakref
from dataclasses import dataclass

from sigmafuse.core.storage import get_cache_directory


class Spool:
    """An unnamed temporary file, which is deleted once no `SpooledFile` refers to it."""

    def __init__(self) -> None:
        # The system's temporary directory may be in memory.
        (directory := get_cache_directory()).mkdir(parents=True, exist_ok=True)
        self.file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def append_file(self, content: bytes) -> "SpooledFile":
        offset = self.file.tell()
        self.file.write(content)
        self.file.flush()
        return SpooledFile(self, offset, len(content))


@dataclass(frozen=True, slots=True)
class SpooledFile:
    spool: Spool
    offset: int
    size: int

    def read_bytes(self) -> bytes:
        return os.pread(self.spool.file.fileno(), self.size, self.offset)
