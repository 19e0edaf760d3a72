"""Writes log lines on a thread, so that a reader that stops cannot block the server."""

import logging
import time
from collections import deque
from contextlib import suppress
from select import PIPE_BUF
from threading import Event, Thread

_MAX_QUEUED_LINES = 50_000
_WRITE_INTERVAL_SECONDS = 0.02  # under load, one write then carries many lines
_FLUSH_TIMEOUT_SECONDS = 2


class BackgroundHandler(logging.Handler):
    """Drops new lines while its queue is full, and logs their number when it has room again.

    `logging.handlers.QueueListener` cannot stop while its stream is blocked.
    """

    def __init__(self, file_descriptor: int) -> None:
        super().__init__()
        self._file_descriptor = file_descriptor
        self._lines = deque[str]()  # each one stays here until it has been written
        self._dropped_count = 0
        self._has_lines = Event()
        Thread(target=self._write_lines, name="log writer", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        if len(self._lines) >= _MAX_QUEUED_LINES:
            self._dropped_count += 1
            return
        if self._dropped_count:
            fields = {"levelname": "WARNING", "msg": "lines dropped", "count": self._dropped_count}
            self._lines.append(self.format(logging.makeLogRecord(fields)))
            self._dropped_count = 0
        self._lines.append(self.format(record))
        self._has_lines.set()

    def flush(self) -> None:
        """Wait until the queued lines are written, or until the timeout."""
        deadline = time.monotonic() + _FLUSH_TIMEOUT_SECONDS
        while self._lines and time.monotonic() < deadline:
            time.sleep(_WRITE_INTERVAL_SECONDS)

    def _write_lines(self) -> None:
        while self._has_lines.wait():
            self._has_lines.clear()
            lines = self._lines.copy()
            # A private file object, because a blocked write would hold the lock of `sys.stdout`.
            # It flushes complete lines, in writes that a pipe does not interleave with others.
            with (
                suppress(OSError),
                open(self._file_descriptor, "wb", PIPE_BUF, closefd=False) as stream,
            ):
                stream.writelines(f"{line}\n".encode() for line in lines)
            for _ in lines:
                self._lines.popleft()
            time.sleep(_WRITE_INTERVAL_SECONDS)
