"""Probes the NVIDIA driver directly, so that a host without a GPU need not import torch."""

import ctypes
import sys
from pathlib import Path

from sigmafuse.core.errors import BackendError

_LIBRARY_NAME = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_DEVICE_FILE = Path("/dev/nvidiactl")


class DriverNotInstalledError(BackendError):
    """The host has neither the driver's library nor its device file, as is normal for a CPU."""


def check_cuda_driver() -> None:
    """Raise `BackendError` with the reason unless the driver initializes."""
    try:
        driver = ctypes.CDLL(_LIBRARY_NAME)
    except OSError as error:
        # The loader gives a full path if it found the library, and the bare name otherwise.
        is_missing = isinstance(error, FileNotFoundError) or str(error).startswith(_LIBRARY_NAME)
        if is_missing and not _DEVICE_FILE.exists():
            raise DriverNotInstalledError(
                "CUDA cannot be used: no NVIDIA driver was found"
            ) from None
        raise BackendError(
            f"CUDA cannot be used: the NVIDIA driver's library failed to load ({error})"
        ) from error
    if status := driver.cuInit(0):
        error_string = ctypes.c_char_p(b"")
        driver.cuGetErrorString(status, ctypes.byref(error_string))
        reason = (error_string.value or b"unknown error").decode()
        raise BackendError(
            f"CUDA cannot be used: the NVIDIA driver reports error {status} ({reason})"
        )
