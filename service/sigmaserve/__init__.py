"""The service around `sigmafuse`: HTTP, the playground, the Python client and the command line."""

from sigmafuse.core.errors import InputError, SigmafuseError, TooLargeError
from sigmafuse.core.limits import Limits
from sigmaserve.client.errors import ServiceError
from sigmaserve.client.local import LocalClient
from sigmaserve.client.remote import AsyncClient, Client

__all__ = [
    "AsyncClient",
    "Client",
    "InputError",
    "Limits",
    "LocalClient",
    "ServiceError",
    "SigmafuseError",
    "TooLargeError",
]
