"""Writes a network as a graph directory: its config, its weights and an ONNX graph.

The ONNX graph has no copy of the weights. It refers to their offsets in the safetensors file.
"""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir
from safetensors import SafetensorError
from safetensors.torch import save, save_file

from sigmafuse.bundle.graph_files import CONFIG_FILE, ONNX_FILE, WEIGHTS_FILE
from sigmafuse.core.storage import compute_digest, write_atomically
from sigmafuse.export.template import compute_architecture_key, load_template
from sigmafuse.nn.base import Network, Tensors

_HEADER_LENGTH_BYTES = 8  # a safetensors file starts with the length of its JSON header


def export_graph(network: Network, directory: Path, extra_files: Sequence[Path] = ()) -> None:
    model = load_template(network)
    with write_atomically(directory) as temporary_directory:
        temporary_directory.mkdir()
        config = json.dumps({**network.config, "kind": network.kind}, indent=2)
        (temporary_directory / CONFIG_FILE).write_text(config, "utf-8")
        try:
            save_file(_get_weights(network), temporary_directory / WEIGHTS_FILE)
        except SafetensorError as error:  # safetensors reports a full disk this way
            raise OSError(f"cannot write {directory}: {error}") from error
        # safetensors creates its file with mode 0600, which a server of another user cannot read.
        shutil.copymode(temporary_directory / CONFIG_FILE, temporary_directory / WEIGHTS_FILE)
        for file in extra_files:
            shutil.copyfile(file, temporary_directory / file.name)
        _link_weights(model.graph, temporary_directory / WEIGHTS_FILE)
        ir.save(model, temporary_directory / ONNX_FILE)


def export_content_addressed(
    network: Network, parent: Path, extra_files: Sequence[Path] = ()
) -> Path:
    """Export `network` to a subdirectory of `parent` that is named by a hash, unless it exists."""
    architecture_key = compute_architecture_key(network, network.config)
    key = compute_digest(architecture_key, save(_get_weights(network)), *extra_files)
    directory = parent / f"{network.kind}-{key}"
    if not directory.exists():
        export_graph(network, directory, extra_files)
    return directory


def _get_weights(network: Network) -> Tensors:
    return {name: weight.contiguous() for name, weight in network.state_dict().items()}


def _link_weights(graph: ir.Graph, path: Path) -> None:
    """Convert the template's weight inputs to initializers whose data is in the file `path`."""
    with path.open("rb") as file:
        entries = json.loads(file.read(int.from_bytes(file.read(_HEADER_LENGTH_BYTES), "little")))
        data_offset = file.tell()
    for value in [value for value in graph.inputs if value.name in entries]:
        graph.inputs.remove(value)
        if value.uses() and value.name and value.dtype:
            start, end = entries[value.name]["data_offsets"]
            value.shape = shape = ir.Shape(entries[value.name]["shape"])
            value.const_value = ir.ExternalTensor(
                path.name,
                data_offset + start,
                end - start,
                value.dtype,
                shape=shape,
                name=value.name,
            )
            graph.register_initializer(value)
