"""Keeps arrays on disk during training, which bounds memory use."""

from tempfile import TemporaryFile

from safetensors.numpy import load, save

from sigmafuse.core.arrays import Arrays
from sigmafuse.core.storage import get_cache_directory


class RecordFile:
    """An append-only list in a temporary file, which `close` deletes."""

    def __init__(self) -> None:
        # The system's temporary directory is avoided, because it may be backed by memory.
        self._file = TemporaryFile(dir=get_cache_directory())  # noqa: SIM115
        self._offsets = [0]

    def append(self, record: Arrays) -> int:
        """Return the index of the new record."""
        self._file.seek(self._offsets[-1])
        self._offsets.append(self._offsets[-1] + self._file.write(save(record)))
        return len(self._offsets) - 2

    def read(self, index: int) -> Arrays:
        start, end = self._offsets[index : index + 2]
        self._file.seek(start)
        return load(self._file.read(end - start))

    def close(self) -> None:
        self._file.close()
