"""The cache directory, content hashes and atomic writes."""

import hashlib
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path

from sigmafuse.core.errors import SigmafuseError

_TEMPORARY_PREFIX = ".sigmaserve-draft-"
_STALE_AGE_SECONDS = 3600  # an older temporary path was left by a process that was killed


def get_cache_directory() -> Path:
    return Path(os.environ.get("SIGMASERVE_CACHE_DIR") or user_cache_path("sigmaserve"))


def compute_digest(*parts: str | bytes | Path) -> str:
    """Return a hash of `parts` as 32 hex digits. For a path, the file's content is hashed."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, Path):
            with part.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        else:
            digest.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return digest.hexdigest()[:32]


def check_writable(directory: Path) -> None:
    """Raise `SigmafuseError` unless `directory` can be written. Call this before slow work."""
    existing_path = next(filter(Path.exists, (directory, *directory.absolute().parents)))
    if not (existing_path.is_dir() and os.access(existing_path, os.W_OK)):
        raise SigmafuseError(
            f"cannot write {directory}: {existing_path} is not a writable directory"
        )


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and rename it to `target` on success.

    A file that replaces another is private while it is written, and keeps the old permissions.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    _remove_stale_temporary_paths(target.parent)
    temporary_path = target.with_name(f"{_TEMPORARY_PREFIX}{uuid.uuid4().hex}{target.suffix}")
    try:
        if target.is_file():
            temporary_path.touch(0o600)
        yield temporary_path
        # Directories are content-addressed, so one that another process wrote first is identical.
        if not target.is_dir():
            for path in [temporary_path, *temporary_path.rglob("*")]:
                if path.is_file():
                    with path.open("r+b") as file:
                        os.fsync(file.fileno())
            copy_permissions(target, temporary_path)
            temporary_path.replace(target)
    finally:
        _remove_path(temporary_path)


def copy_permissions(source: Path, target: Path) -> None:
    """Give `target` the mode of `source`, if that exists, and its group and owner if permitted."""
    if not source.is_file():
        return
    status = source.stat()
    with suppress(PermissionError):
        shutil.chown(target, group=status.st_gid)
        shutil.chown(target, user=status.st_uid)
    shutil.copymode(source, target)


def _remove_stale_temporary_paths(directory: Path) -> None:
    for path in directory.glob(f"{_TEMPORARY_PREFIX}*"):
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > _STALE_AGE_SECONDS:
                _remove_path(path)


def _remove_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
