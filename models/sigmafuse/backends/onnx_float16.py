"""Runs an encoder's ONNX graph in float16 on CUDA, with its tensors bound on the device.

torch owns the device memory and the stream, so that both back ends share `CapturedGraph`.
"""

import logging
from pathlib import Path

import onnx_ir as ir
import onnxruntime
import torch
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxscript.rewriter.ort_fusions._core import fuse_xformers
from torch import Tensor

from sigmafuse.backends.cuda_graphs import CapturedGraph, Shapes, get_shapes
from sigmafuse.backends.onnx_session import create_session
from sigmafuse.bundle.graph_files import ONNX_FILE

_ELEMENT_TYPES = {
    torch.uint8: ir.DataType.UINT8,
    torch.int64: ir.DataType.INT64,
    torch.float32: ir.DataType.FLOAT,
}


def convert_to_float16(directory: Path) -> bytes:
    """Return the graph with fused attention kernels. Its inputs and outputs keep their types."""
    model = ir.load(directory / ONNX_FILE)
    ir.external_data.load_to_model(model)
    logging.getLogger("onnxscript").setLevel(logging.ERROR)
    # `optimize_for_ort` would also fuse transposes into matrix products, some of them wrongly.
    fuse_xformers(model)
    converted = convert_float_to_float16(
        ir.to_proto(model), keep_io_types=True, disable_shape_infer=True
    )
    return bytes(converted.SerializeToString())


class OnnxFloat16Graph(CapturedGraph):
    def __init__(self, directory: Path) -> None:
        # A capture would also record ONNX Runtime's copies from host memory, which it reuses.
        super().__init__(directory, "float16", self._run_session, can_capture=False)
        self._session = create_session(
            convert_to_float16(directory), "cuda", 1, self.stream.cuda_stream
        )
        self._output_names = [output.name for output in self._session.get_outputs()]
        self._output_shapes: dict[Shapes, list[list[int]]] = {}
        self._run_options = onnxruntime.RunOptions()
        # `CapturedGraph` waits for the stream itself, after it has queued the copy to the host.
        self._run_options.add_run_config_entry("disable_synchronize_execution_providers", "1")

    def _run_session(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        binding = self._session.io_binding()
        for name, tensor in inputs.items():
            binding.bind_input(name, *_describe_tensor(tensor))
        if (input_shapes := get_shapes(inputs)) not in self._output_shapes:
            for name in self._output_names:  # a first run reveals the shapes of the outputs
                binding.bind_output(name, "cuda")
            self._session.run_with_iobinding(binding)
            self._output_shapes[input_shapes] = [value.shape() for value in binding.get_outputs()]
            binding.clear_binding_outputs()
        shapes = zip(self._output_names, self._output_shapes[input_shapes], strict=True)
        outputs = {name: torch.empty(shape, device="cuda") for name, shape in shapes}
        for name, tensor in outputs.items():
            binding.bind_output(name, *_describe_tensor(tensor))
        self._session.run_with_iobinding(binding, self._run_options)
        return outputs


def _describe_tensor(tensor: Tensor) -> tuple[str, int, int, list[int], int]:
    element_type = int(_ELEMENT_TYPES[tensor.dtype])
    return "cuda", tensor.device.index, element_type, list(tensor.shape), tensor.data_ptr()
