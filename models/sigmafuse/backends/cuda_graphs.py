"""Captures and replays CUDA graphs, because kernel launches dominate the cost of small batches."""

import logging
from collections.abc import Callable
from pathlib import Path
from threading import Lock
from typing import NamedTuple

import torch
from torch import Tensor

from sigmafuse.backends.base import Graph
from sigmafuse.core.arrays import Arrays
from sigmafuse.core.devices import Precision
from sigmafuse.core.formatting import get_first_line

logger = logging.getLogger(__name__)

_Tensors = dict[str, Tensor]
Forward = Callable[[_Tensors], _Tensors]
Shapes = frozenset[tuple[str, tuple[int, ...]]]
_WARM_UP_RUN_COUNT = 3  # before a capture, so that lazy library initialization is not captured


class _Capture(NamedTuple):
    cuda_graph: torch.cuda.CUDAGraph
    inputs: _Tensors
    outputs: _Tensors


class CapturedGraph(Graph):
    """Replays one CUDA graph for each warmed-up input shape, and runs other shapes eagerly."""

    requires_fixed_shapes = True

    def __init__(
        self, directory: Path, precision: Precision, forward: Forward, can_capture: bool = True
    ) -> None:
        super().__init__(directory, "cuda", precision)
        self._forward = forward
        self.captures: dict[Shapes, _Capture] = {}
        self._prepared_shapes: set[Shapes] = set()
        self._can_capture = can_capture
        torch.cuda.synchronize()  # the weights were copied on another stream
        self.stream = torch.cuda.Stream()  # one for each graph, so that the encoders overlap
        # The captures share a memory pool, so outputs must be copied before the next replay.
        self._memory_pool = torch.cuda.graph_pool_handle()
        self._lock = Lock()

    def __call__(self, inputs: Arrays, /) -> Arrays:
        pinned_inputs = {
            name: torch.from_numpy(array).pin_memory() for name, array in inputs.items()
        }
        with self._lock, torch.cuda.stream(self.stream):
            if capture := self.captures.get(get_shapes(inputs)):
                for name, tensor in pinned_inputs.items():
                    capture.inputs[name].copy_(tensor, non_blocking=True)
                capture.cuda_graph.replay()
                outputs = capture.outputs
            else:
                outputs = self._forward(
                    {name: tensor.cuda(non_blocking=True) for name, tensor in pinned_inputs.items()}
                )
            # A non-blocking copy to the host allocates pinned memory.
            host_outputs = {
                name: output.to("cpu", non_blocking=True) for name, output in outputs.items()
            }
            self.stream.synchronize()
        return {name: output.numpy() for name, output in host_outputs.items()}

    def warm_up(self, inputs: Arrays) -> None:
        # Modalities and models share graphs, so another thread may be running a prepared shape.
        if (shapes := get_shapes(inputs)) in self._prepared_shapes:
            return
        self._prepared_shapes.add(shapes)
        with torch.cuda.stream(self.stream):
            static_inputs = {
                name: torch.tensor(array, device="cuda") for name, array in inputs.items()
            }
            for _ in range(_WARM_UP_RUN_COUNT):
                self._forward(static_inputs)
            if not self._can_capture:
                return
            cuda_graph = torch.cuda.CUDAGraph()
            try:
                # The capture is thread-local, because during a reload others run the old model.
                with torch.cuda.graph(cuda_graph, self._memory_pool, self.stream, "thread_local"):
                    outputs = self._forward(static_inputs)
            except RuntimeError as error:  # a custom encoder may synchronize with the host
                self._can_capture = False
                reason = get_first_line(error)
                logger.warning("%s runs without CUDA graphs: %s", self.directory.name, reason)
            else:
                self.captures[shapes] = _Capture(cuda_graph, static_inputs, outputs)


def get_shapes(inputs: Arrays | _Tensors) -> Shapes:
    return frozenset((name, tuple(array.shape)) for name, array in inputs.items())
