"""The interface of a back end."""

from abc import ABC, abstractmethod
from pathlib import Path

from sigmafuse.core.arrays import Arrays
from sigmafuse.core.devices import Device, Precision

_MIN_CUDA_FUSION_BYTES = 2**20  # less than the features of one image


class Graph(ABC):
    """A loaded network. It may be called from several threads at once."""

    # If true, inputs must be padded to a small set of shapes, each of which is warmed up at start.
    requires_fixed_shapes = False

    def __init__(self, directory: Path, device: Device, precision: Precision) -> None:
        self.directory = directory
        self.device = device
        self.precision = precision

    @property
    def cache_key(self) -> str:
        """Graphs with equal keys compute equal outputs."""
        return f"{self.directory.name} {type(self).__name__} {self.device} {self.precision}"

    @abstractmethod
    def __call__(self, inputs: Arrays, /) -> Arrays: ...

    def warm_up(self, inputs: Arrays) -> None:
        """Prepare for batches with the shapes of `inputs`. No other thread may run the graph."""
        self(inputs)


class HybridFusionGraph(Graph):
    """A fusion graph has many small kernels, so a GPU is faster only for many tokens."""

    def __init__(self, cpu_graph: Graph, cuda_graph: Graph) -> None:
        super().__init__(cuda_graph.directory, "cuda", "float32")
        self._cpu_graph, self._cuda_graph = cpu_graph, cuda_graph

    def __call__(self, inputs: Arrays, /) -> Arrays:
        is_large = sum(array.nbytes for array in inputs.values()) >= _MIN_CUDA_FUSION_BYTES
        return (self._cuda_graph if is_large else self._cpu_graph)(inputs)


class Backend(ABC):
    """Loads graphs on one device. The constructor raises `BackendError` if that is unusable."""

    name: str
    device: Device
    reduced_precision: Precision | None = None  # tried before float32, if the bundle supports it

    @abstractmethod
    def load(self, directory: Path, precision: Precision = "float32") -> Graph:
        """Load the graph in `directory`, which for int8 must hold the quantized graph."""

    def load_fusion(self, directory: Path) -> Graph:
        """Load a fusion graph, which is small and runs on the thread that calls it."""
        return self.load(directory)
