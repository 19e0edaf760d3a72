"""Runs networks in eager PyTorch, rebuilt from each graph's config and safetensors weights."""

from pathlib import Path

import torch
from torch import Tensor

from sigmafuse.backends.base import Backend, Graph, HybridFusionGraph
from sigmafuse.backends.cuda_graphs import CapturedGraph, Forward
from sigmafuse.backends.selection import open_backend
from sigmafuse.core.arrays import Arrays
from sigmafuse.core.cpu import get_core_count
from sigmafuse.core.devices import Device, Precision
from sigmafuse.core.errors import BackendError
from sigmafuse.nn.registry import load_network


class TorchBackend(Backend):
    name = "torch"

    def __init__(self, device: Device) -> None:
        self.device = device
        torch.set_num_threads(get_core_count())
        if device == "cuda":
            try:
                torch.ones(2, device="cuda").sum().item()
            except (AssertionError, RuntimeError) as error:
                raise BackendError(f"CUDA cannot be used: {error}") from error
            # TF32 would change the outputs by more than the tolerance between back ends.
            torch.backends.cudnn.allow_tf32 = False
            self.reduced_precision = "float16"

    def load(self, directory: Path, precision: Precision = "float32") -> Graph:
        forward = _load_forward(directory, self.device, precision)
        if self.device == "cuda" and precision == "float16":
            return CapturedGraph(directory, precision, forward)
        return _EagerGraph(directory, self.device, precision, forward)

    def load_fusion(self, directory: Path) -> Graph:
        if self.device == "cpu":
            return self.load(directory)
        cpu_graph = open_backend(device="cpu").load_fusion(directory)
        return HybridFusionGraph(cpu_graph, self.load(directory))


class _EagerGraph(Graph):
    def __init__(
        self, directory: Path, device: Device, precision: Precision, forward: Forward
    ) -> None:
        super().__init__(directory, device, precision)
        self._forward = forward

    def __call__(self, inputs: Arrays, /) -> Arrays:
        tensors = {name: torch.tensor(array, device=self.device) for name, array in inputs.items()}
        return {name: output.cpu().numpy() for name, output in self._forward(tensors).items()}


def _load_forward(directory: Path, device: Device, precision: Precision) -> Forward:
    network = load_network(directory).to(device)
    if precision == "float16":
        # Convert only the pretrained submodule, because the spectrogram overflows in float16.
        network.get_submodule("model").half()

    @torch.inference_mode()
    def forward(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        return dict(network(inputs))

    return forward
