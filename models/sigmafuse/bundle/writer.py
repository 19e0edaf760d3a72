"""Writes a bundle directory under a lock, so that concurrent commands cannot corrupt it."""

import json
import logging
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from sigmafuse.bundle.calibration import DEFAULT_ERROR_RATE
from sigmafuse.bundle.graph_files import GRAPHS_DIRECTORY
from sigmafuse.bundle.metadata import (
    BUNDLE_FORMAT,
    GRAPH_NAME_PATTERN,
    METADATA_FILE,
    BundleMetadata,
)
from sigmafuse.core.errors import BundleError
from sigmafuse.core.storage import check_writable, copy_permissions, write_atomically

logger = logging.getLogger(__name__)

_LOCK_FILE = ".sigmaserve.lock"


class BundleWriter:
    """The only writer of one bundle directory. `open_bundle_writer` creates it."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._metadata_path = directory / METADATA_FILE
        self._replaced_bytes = self._read_metadata_bytes()
        self._replaced_metadata = _parse_replaced_metadata(directory, self._replaced_bytes)

    def resolve_error_rate(
        self, requested: float | None, default: float = DEFAULT_ERROR_RATE
    ) -> float:
        """Return `requested`, else the error rate of the replaced bundle, else `default`."""
        if requested is not None:
            return requested
        inherited: float | None = self._replaced_metadata.get("calibration", {}).get("error_rate")
        if inherited is None:
            return default
        logger.info(
            "Keeping the error rate %g of the bundle in %s. Pass --error-rate to change it.",
            inherited,
            self._directory,
        )
        return inherited

    def check_replaces(self, metadata: BundleMetadata) -> None:
        """Raise `BundleError` unless the directory holds `metadata`, which was read earlier."""
        if BundleMetadata.model_validate_json(self._replaced_bytes or b"") != metadata:
            raise self._build_conflict_error()

    def write(self, metadata: BundleMetadata, graphs: Iterable[Path] = ()) -> None:
        """Copy the directories `graphs`, then write `metadata`, then delete unused graphs."""
        self._check_unchanged()
        graphs_directory = self._directory / GRAPHS_DIRECTORY
        for graph in dict.fromkeys(graphs):
            # A graph that is already present is copied again, which repairs a corrupted copy.
            for file in graph.iterdir():
                with write_atomically(graphs_directory / graph.name / file.name) as temporary_path:
                    temporary_path.touch()
                    copy_permissions(self._metadata_path, temporary_path)
                    shutil.copyfile(file, temporary_path)
        self._check_unchanged()
        write_metadata(metadata, self._metadata_path)
        for graph in graphs_directory.iterdir():
            if re.match(GRAPH_NAME_PATTERN, graph.name) and graph.name not in metadata.graph_names:
                shutil.rmtree(graph)

    def _check_unchanged(self) -> None:
        """Detect writers that take no lock, such as `cp` or `rsync`."""
        if self._read_metadata_bytes() != self._replaced_bytes:
            raise self._build_conflict_error()

    def _read_metadata_bytes(self) -> bytes | None:
        return self._metadata_path.read_bytes() if self._metadata_path.exists() else None

    def _build_conflict_error(self) -> BundleError:
        return BundleError(
            f"the bundle in {self._directory} changed after this command read it, so it was not "
            "overwritten; run the command again"
        )


@contextmanager
def open_bundle_writer(directory: Path) -> Iterator[BundleWriter]:
    """Lock `directory` for the block, or raise `BundleError` if it must not be written."""
    check_writable(directory)
    BundleWriter(directory)  # refuses an unrelated directory before a lock file is created in it
    is_new = not directory.exists()
    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / _LOCK_FILE, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise BundleError(
            f"another `train` or `calibrate` is writing {directory}; wait until it has finished, "
            "or choose another directory"
        ) from None
    try:
        yield BundleWriter(directory)
    finally:
        # Deleting before the release is safe: FileLock rejects a lock on a deleted file.
        (directory / _LOCK_FILE).unlink(missing_ok=True)
        if is_new:
            with suppress(OSError):  # it succeeds only if nothing was written
                directory.rmdir()
        lock.release()


def write_metadata(metadata: BundleMetadata, path: Path) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(metadata.model_dump_json(indent=1), "utf-8")


def _parse_replaced_metadata(directory: Path, content: bytes | None) -> dict[str, Any]:
    """Return the metadata of a bundle of any known format, or `{}` if there is none yet."""
    remedy = "choose a new directory or an existing bundle"
    if content is None:
        # An interrupted first write leaves graphs without metadata.
        names = {entry.name for entry in directory.glob("[!.]*")} - {GRAPHS_DIRECTORY}
        graph_names = (entry.name for entry in directory.glob(f"{GRAPHS_DIRECTORY}/[!.]*"))
        if names or not all(re.match(GRAPH_NAME_PATTERN, name) for name in graph_names):
            raise BundleError(f"{directory} holds other files; {remedy}")
        return {}
    with suppress(ValueError, KeyError, TypeError):
        metadata: dict[str, Any] = json.loads(content)
        if (
            re.match(GRAPH_NAME_PATTERN, metadata["fusion_graph"])
            and metadata["format"] <= BUNDLE_FORMAT
        ):
            return metadata
    raise BundleError(
        f"{directory / METADATA_FILE} is not the metadata of a bundle that this release reads, "
        f"so it is not replaced; {remedy}"
    )
