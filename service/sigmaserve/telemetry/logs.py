"""Configures logging: messages go to standard error, and server events to standard output.

Each event is one line of JSON, and contains no content that a client sent.
"""

import logging
import sys
import traceback
from pathlib import Path

from pythonjsonlogger.json import JsonFormatter
from tqdm import tqdm

from sigmaserve.telemetry.log_writer import BackgroundHandler

_STDOUT_DESCRIPTOR = 1
event_logger = logging.getLogger("sigmaserve.events")


class _ConsoleHandler(logging.Handler):
    """Writes to standard error through tqdm, so that a message does not break a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        tqdm.write(prefix + self.format(record), file=sys.stderr)


def configure_console_logging() -> None:
    """Send the messages that are meant for people to standard error."""
    for name in ("sigmafuse", "sigmaserve"):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [_ConsoleHandler()], False
        logger.setLevel(logging.INFO)


def configure_json_logging() -> None:
    """Also send the events of the server, and uvicorn's warnings, to standard output."""
    configure_console_logging()
    handler = BackgroundHandler(_STDOUT_DESCRIPTOR)
    field_names = {"levelname": "level", "message": "event"}
    handler.setFormatter(
        JsonFormatter(["levelname", "message"], rename_fields=field_names, timestamp=True)
    )
    levels = {event_logger: logging.INFO, logging.getLogger("uvicorn"): logging.WARNING}
    for logger, level in levels.items():
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(level)
    # This library's warnings quote the bytes of a malformed form.
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)


def get_failure_fields(error: BaseException) -> dict[str, object]:
    """Return the error's type and stack. Its message is omitted, because it may quote the input."""
    frames = traceback.extract_tb(error.__traceback__)
    stack = [f"{Path(frame.filename).name}:{frame.lineno} {frame.name}" for frame in frames]
    return {"error": type(error).__name__, "stack": stack}
