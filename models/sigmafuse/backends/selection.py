"""Selects the back end and device. A back end's library is imported only if it is selected."""

import logging
from importlib.util import find_spec
from typing import get_args

from sigmafuse.backends.base import Backend
from sigmafuse.backends.driver import DriverNotInstalledError, check_cuda_driver
from sigmafuse.core.devices import BackendChoice, Device, DeviceChoice
from sigmafuse.core.errors import BackendError

logger = logging.getLogger(__name__)


def open_backend(
    backend: BackendChoice = "auto",
    device: DeviceChoice = "auto",
) -> Backend:
    """`backend="auto"` selects ONNX Runtime if its installed build supports the device."""
    if backend not in get_args(BackendChoice):
        choices = ", ".join(map(repr, get_args(BackendChoice)))
        raise BackendError(f"backend {backend!r} is not one of {choices}")
    return _open_on_best_device(backend, device)


def _open_on_best_device(backend: BackendChoice, device: DeviceChoice) -> Backend:
    """`device="cuda"` never falls back to the CPU, and `"auto"` logs why it does."""
    if device != "cpu":
        try:
            check_cuda_driver()
            return _open_on_device(backend, "cuda")
        except BackendError as error:
            if device == "cuda":
                raise
            if not isinstance(error, DriverNotInstalledError):
                logger.warning("using the CPU. %s", error)
    return _open_on_device(backend, "cpu")


def _open_on_device(backend: BackendChoice, device: Device) -> Backend:
    if backend != "torch" and find_spec("onnxruntime"):
        from sigmafuse.backends.onnx_runtime import OnnxBackend, is_device_supported

        if backend == "onnx" or is_device_supported(device):
            return OnnxBackend(device)
    elif backend == "onnx":
        raise BackendError("ONNX Runtime is missing: install sigmaserve's cpu or gpu extra")
    from sigmafuse.backends.pytorch import TorchBackend

    return TorchBackend(device)
