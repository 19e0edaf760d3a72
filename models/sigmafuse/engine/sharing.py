"""Lets the models of one process share the graphs and tokenizers that are identical."""

import filecmp
from collections.abc import Callable, Hashable
from pathlib import Path
from threading import Lock
from typing import NamedTuple, cast
from weakref import WeakKeyDictionary

_FileSignatures = dict[str, tuple[int, int, int]]  # by file name: inode, size and change time


class _Origin(NamedTuple):
    key: Hashable
    directory: Path
    signatures: _FileSignatures


class ResourcePool:
    """Holds weak references, so a resource is freed with the last model that uses it."""

    def __init__(self) -> None:
        self._origins: WeakKeyDictionary[object, _Origin] = WeakKeyDictionary()
        self._lock = Lock()

    def get_or_load[Resource](
        self, key: Hashable, directory: Path, load: Callable[[], Resource]
    ) -> Resource:
        """Return a resource with `key` that came from the same files as `directory` has.

        A graph directory is named by its sources, but its files may have been damaged since, so
        their contents are compared too.
        """
        with self._lock:
            for resource, origin in list(self._origins.items()):
                if origin.key == key and _has_same_files(origin, directory):
                    return cast(Resource, resource)
            origin = _Origin(key, directory, _read_signatures(directory))
            self._origins[loaded := load()] = origin
            return loaded


def _has_same_files(origin: _Origin, directory: Path) -> bool:
    if origin.directory.name != directory.name:
        return False
    if _read_signatures(origin.directory) != origin.signatures:  # no longer what was loaded
        return False
    if origin.directory.samefile(directory):
        return True
    names = origin.signatures.keys() | _read_signatures(directory).keys()
    _, different, unreadable = filecmp.cmpfiles(origin.directory, directory, names, shallow=False)
    return not (different or unreadable)


def _read_signatures(directory: Path) -> _FileSignatures:
    statuses = {path.name: path.stat() for path in directory.glob("*")}
    return {
        name: (status.st_ino, status.st_size, status.st_ctime_ns)
        for name, status in statuses.items()
    }
