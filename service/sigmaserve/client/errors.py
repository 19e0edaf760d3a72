"""The error that only the HTTP clients raise."""

from sigmafuse.core.errors import SigmafuseError


class ServiceError(SigmafuseError):
    """A request failed for a reason other than an invalid field.

    `status` is the HTTP status code, or `None` if no response arrived.
    """

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status
