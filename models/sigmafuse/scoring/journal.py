"""Writes an output file that appears only when complete, with checkpoints for resuming a run."""

import logging
import os
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from sigmafuse.core.errors import SigmafuseError
from sigmafuse.core.storage import copy_permissions, write_atomically
from sigmafuse.data.scored import Queue

logger = logging.getLogger(__name__)

_CHECKPOINT_INTERVAL_SECONDS = 1.0


class Progress(BaseModel):
    """The content of `progress.json`. Its field names are stored."""

    job: str  # a digest of everything that determines the output
    size: int = 0  # the bytes that this checkpoint covers; a killed run may have written more
    queues: Counter[Queue] = Counter()  # the number of rows in each queue
    first_error: str | None = None


class Journal:
    def __init__(self, file: BinaryIO, progress: Progress, progress_path: Path) -> None:
        self.progress = progress
        self._file = file
        self._progress_path = progress_path
        self._last_checkpoint_time = time.monotonic()

    def append_line(self, line: bytes, queue: Queue) -> None:
        self._file.write(line)
        self.progress.queues[queue] += 1
        if time.monotonic() - self._last_checkpoint_time > _CHECKPOINT_INTERVAL_SECONDS:
            self.save_checkpoint()

    def save_checkpoint(self) -> None:
        """Sync the lines to disk before writing the progress that counts them."""
        self._file.flush()
        os.fsync(self._file.fileno())
        self.progress.size = self._file.tell()
        with write_atomically(self._progress_path) as temporary_path:
            temporary_path.write_text(self.progress.model_dump_json(), "utf-8")
        self._last_checkpoint_time = time.monotonic()


@contextmanager
def open_journal(output_path: Path, job_digest: str, header: bytes) -> Iterator[Journal]:
    """Yield a journal, whose lines replace `output_path` if the block raises no exception.

    The journal resumes from the checkpoint of an interrupted run with the same `job_digest`.
    """
    directory = output_path.with_name(f"{output_path.name}.partial")
    directory.mkdir(0o700, parents=True, exist_ok=True)
    lines_path, progress_path = directory / "lines", directory / "progress.json"
    try:
        lock = FileLock(directory / "lock", timeout=0).acquire()
    except Timeout:
        raise SigmafuseError(
            f"another run is writing {output_path}; wait for it, or pass a different --out"
        ) from None
    with lock:
        with lines_path.open("ab") as file:
            progress = _load_progress(progress_path, job_digest, file.tell())
            file.seek(file.truncate(progress.size))
            if not progress.size:
                file.write(header)
            journal = Journal(file, progress, progress_path)
            try:
                yield journal
            except BaseException:
                logger.info(
                    "The run stopped. Repeat the command to resume from the checkpoint in %s",
                    directory,
                )
                raise
            journal.save_checkpoint()
        copy_permissions(output_path, lines_path)
        lines_path.replace(output_path)
        shutil.rmtree(directory, ignore_errors=True)


def _load_progress(progress_path: Path, job_digest: str, file_size: int) -> Progress:
    """Return the checkpoint if it is valid for this job. Otherwise, delete it and start anew."""
    with suppress(FileNotFoundError, ValidationError):
        checkpoint = Progress.model_validate_json(progress_path.read_bytes())
        if checkpoint.job == job_digest and checkpoint.size <= file_size:
            row_count = checkpoint.queues.total()
            logger.info("Resuming after the %s rows of an interrupted run", f"{row_count:,}")
            return checkpoint
        logger.info("Restarting, because the interrupted run had another table, model or options")
    progress_path.unlink(missing_ok=True)
    return Progress(job=job_digest)
