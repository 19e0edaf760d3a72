"""The interface through which a torch module is saved, loaded and exported."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, Self

from torch import Tensor, nn

from sigmafuse.bundle.graph_files import GraphConfig
from sigmafuse.bundle.tensor_names import get_stored_key

Tensors = dict[str, Tensor]


class Network(nn.Module, ABC):
    """Maps named tensors to named tensors. Its config and weights describe it completely.

    `state_dict` and `load_state_dict` use the stored keys of `bundle.tensor_names`. Called on a
    submodule, they use the attribute names instead, so only a whole network may be saved.
    """

    kind: ClassVar[str]
    # The config entries that set only the lengths of weight axes, and that `forward` never reads.
    variable_sizes: ClassVar[Sequence[str]] = ()

    def __init__(self, config: GraphConfig) -> None:
        super().__init__()
        self.config = config
        self.register_state_dict_post_hook(_rename_to_stored_keys)  # type: ignore[no-untyped-call]
        self.register_load_state_dict_pre_hook(_rename_to_attribute_paths)  # type: ignore[no-untyped-call]

    @abstractmethod
    def forward(self, inputs: Tensors) -> Tensors: ...

    @abstractmethod
    def create_example_inputs(self) -> Tensors:
        """Return inputs for tracing, in which every dynamic axis has a length of at least 2."""

    @abstractmethod
    def get_dynamic_axes(self) -> dict[str, dict[int, str]]:
        """Return, for each input, the names of the axes whose length may vary."""

    def map_stored_keys(self, prefix: str = "") -> dict[str, str]:
        """Map the attribute path of each parameter and buffer to its stored key."""
        tensors = (
            *self.named_parameters(remove_duplicate=False),
            *self.named_buffers(remove_duplicate=False),
        )
        return {prefix + path: prefix + get_stored_key(path) for path, _ in tensors}


class Encoder(Network):
    """A pretrained model. A modality's encoder outputs the fields of `Features`."""

    auxiliary_files: ClassVar[Sequence[str]] = ()  # copied from the checkpoint to the graph

    @classmethod
    @abstractmethod
    def from_pretrained(cls, directory: Path) -> Self:
        """Load a checkpoint from a `directory` in the Hugging Face layout."""


class TunableEncoder(Encoder):
    """Fine-tuning runs the frozen lower layers once, and trains the top layers on their output.

    The early tokens come from the lower layers, so a sigma head stays valid.
    """

    TOP_LAYER_COUNT = 2

    @abstractmethod
    def get_top_modules(self) -> list[nn.Module]: ...

    @abstractmethod
    def run_lower_layers(self, inputs: Tensors) -> Tensor: ...

    @abstractmethod
    def run_top_layers(self, lower_states: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return the output `states`, and the leading sections of `pooled` that depend on them."""


def _rename_to_stored_keys(network: Network, state: Tensors, prefix: str, *_: object) -> None:
    _rename_keys(state, network.map_stored_keys(prefix))


def _rename_to_attribute_paths(network: Network, state: Tensors, prefix: str, *_: object) -> None:
    _rename_keys(state, {key: path for path, key in network.map_stored_keys(prefix).items()})


def _rename_keys(state: Tensors, new_keys: dict[str, str]) -> None:
    """Rename in place, as torch's hooks require, and keep the order."""
    renamed = {new_keys.get(key, key): tensor for key, tensor in state.items()}
    state.clear()
    state.update(renamed)
