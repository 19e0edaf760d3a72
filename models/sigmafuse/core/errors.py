"""Errors that a user can act on. Each message names the cause and, if there is one, the fix."""

from sigmafuse.core.formatting import get_first_line

TRACEBACK_VARIABLE = "SIGMASERVE_TRACEBACK"


class SigmafuseError(Exception):
    """The base class of every expected error. Any other exception is a bug."""


class InputError(SigmafuseError):
    """One field of a request or a manifest row cannot be used."""

    def __init__(self, field: str, cause: str) -> None:
        super().__init__(field, cause)
        self.field = field
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.field}: {self.cause}"


class TooLargeError(InputError):
    """A field exceeds a size limit."""


class ManifestError(SigmafuseError):
    """A manifest cannot be read, or its rows are invalid or too few."""


class BundleError(SigmafuseError):
    """A bundle cannot be read or written, or fails validation."""


class EncoderError(SigmafuseError):
    """A pretrained encoder cannot be downloaded, or has an unsupported architecture."""


class BackendError(SigmafuseError):
    """The requested back end or device is unavailable on this host."""


class NotFiniteError(SigmafuseError):
    """A model's output contains a NaN or an infinity."""


def describe_error(error: Exception) -> str:
    """Return a message for the user. An unexpected error gets one line, without a traceback."""
    if isinstance(error, SigmafuseError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    summary = f"{type(error).__name__}: {get_first_line(error)}"
    return f"unexpected {summary}; set {TRACEBACK_VARIABLE}=1 to see the traceback"
