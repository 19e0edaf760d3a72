"""Runs exported graphs with ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx.parser
import onnxruntime

from sigmafuse.backends.base import Backend, Graph, HybridFusionGraph
from sigmafuse.backends.onnx_session import CUDA_PROVIDER, create_session
from sigmafuse.bundle.graph_files import ONNX_FILE, read_graph_config
from sigmafuse.core.arrays import Arrays
from sigmafuse.core.cpu import get_core_count
from sigmafuse.core.devices import Device, Precision
from sigmafuse.core.errors import BackendError
from sigmafuse.core.formatting import get_first_line

# The audio encoder's spectrogram overflows in float16, and the label encoder runs too rarely.
_FLOAT16_KINDS = ("image-encoder", "text-encoder")
# The two operators need cuDNN and cuBLAS.
_PROBE_MODEL = """
<ir_version: 10, opset_import: ["": 20]>
probe (float[1, 1, 2, 2] x) => (float[1, 1, 1, 1] y) {
    convolved = Conv(x, x)
    y = MatMul(convolved, convolved)
}
"""


def is_device_supported(device: Device) -> bool:
    """Return whether the installed build of ONNX Runtime has a provider for `device`."""
    return device == "cpu" or CUDA_PROVIDER in onnxruntime.get_available_providers()


class OnnxBackend(Backend):
    name = "onnx"

    def __init__(self, device: Device) -> None:
        self.device = device
        if device == "cpu":
            self.reduced_precision = "int8"
        elif is_device_supported(device):
            _check_cuda_provider()
            self.reduced_precision = "float16"
        else:
            raise BackendError(
                "CUDA cannot be used: this ONNX Runtime is built for the CPU only. "
                "Uninstall onnxruntime, then install sigmaserve's gpu extra"
            )

    def load(self, directory: Path, precision: Precision = "float32") -> Graph:
        if precision != "float16":
            return _Session(directory, self.device, precision, get_core_count())
        if read_graph_config(directory)["kind"] not in _FLOAT16_KINDS:
            return self.load(directory)
        from sigmafuse.backends.onnx_float16 import OnnxFloat16Graph

        return OnnxFloat16Graph(directory)

    def load_fusion(self, directory: Path) -> Graph:
        cpu_graph = _Session(directory, "cpu", "float32", thread_count=1)
        if self.device == "cpu":
            return cpu_graph
        return HybridFusionGraph(cpu_graph, _Session(directory, "cuda", "float32", thread_count=1))


class _Session(Graph):
    def __init__(
        self, directory: Path, device: Device, precision: Precision, thread_count: int
    ) -> None:
        super().__init__(directory, device, precision)
        self._session = create_session(directory / ONNX_FILE, device, thread_count)
        self._output_names = [output.name for output in self._session.get_outputs()]

    @property
    def cache_key(self) -> str:
        """On the CPU, the outputs depend only on the graph, which the directory name identifies."""
        return self.directory.name if self.device == "cpu" else super().cache_key

    def __call__(self, inputs: Arrays, /) -> Arrays:
        return dict(
            zip(self._output_names, self._session.run(self._output_names, inputs), strict=True)
        )


def _check_cuda_provider() -> None:
    """Run a minimal model on the GPU, so that `--device auto` can still fall back to the CPU."""
    onnxruntime.preload_dlls()
    model = onnx.parser.parse_model(_PROBE_MODEL).SerializeToString()
    try:
        create_session(model, "cuda", 1).run(None, {"x": np.ones((1, 1, 2, 2), np.float32)})
    except BackendError:
        raise
    except Exception as error:  # ONNX Runtime's exception types share no other base class
        reason = get_first_line(error)
        raise BackendError(f"CUDA cannot be used: {reason}") from error
