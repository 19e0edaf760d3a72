"""Traces a network to an ONNX template without weights, once for each architecture.

Tracing takes far longer than writing weights, so the template is cached. Each floating-point
weight is one of its inputs, named by the weight's stored key.
"""

import json
import logging
import warnings
from pathlib import Path

import onnx_ir as ir
import torch
from onnxscript.rewriter.pattern import RewriteRule

from sigmafuse import nn
from sigmafuse.bundle.graph_files import GraphConfig
from sigmafuse.core.storage import compute_digest, get_cache_directory, write_atomically
from sigmafuse.nn.base import Network, Tensors

logger = logging.getLogger(__name__)

# While tracing, a variable size has one of these values. They are prime, so no other axis has one.
_PLACEHOLDER_SIZES = (1009, 1013, 1019)
# The exporter guards attention against rows with every key masked. No encoder has such rows, and
# the guard costs more than the softmax itself.
_REMOVE_NAN_GUARD_RULE = RewriteRule(
    lambda op, weights, zero: op.Where(op.IsNaN(weights), zero, weights),
    lambda op, weights, zero: op.Identity(weights),
)


class _FunctionalNetwork(torch.nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensors, weights: Tensors) -> Tensors:
        outputs: Tensors = torch.func.functional_call(self.network, weights, (inputs,))
        return outputs


def load_template(network: Network) -> ir.Model:
    """Networks whose configs differ only in their `variable_sizes` share one template."""
    placeholders = dict(zip(network.variable_sizes, _PLACEHOLDER_SIZES, strict=False))
    config = network.config | placeholders
    path = get_cache_directory() / "templates" / f"{compute_architecture_key(network, config)}.onnx"
    if not path.exists():
        logger.info("Tracing the %s graph (needed once)", network.kind)
        model = _trace_network(type(network)(config) if placeholders else network)
        with write_atomically(path) as temporary_path:
            ir.save(model, temporary_path, format="protobuf")
    return ir.load(path)


def compute_architecture_key(network: Network, config: GraphConfig) -> str:
    """The source code of the networks determines a graph too, so it is part of the hash."""
    source_files = sorted(Path(nn.__file__).parent.rglob("*.py"))
    return compute_digest(network.kind, json.dumps(config), Path(__file__), *source_files)


def _trace_network(network: Network) -> ir.Model:
    network.eval().requires_grad_(False)
    inputs, tensors = network.create_example_inputs(), network.state_dict(keep_vars=True)
    stored_keys = {
        path: key
        for path, key in network.map_stored_keys().items()
        if key in tensors and tensors[key].is_floating_point()
    }
    weights = {path: tensors[key].detach() for path, key in stored_keys.items()}
    variable_sizes = _PLACEHOLDER_SIZES[: len(network.variable_sizes)]
    weight_axes = {
        path: {
            axis: f"size_{size}" for axis, size in enumerate(weight.shape) if size in variable_sizes
        }
        for path, weight in weights.items()
    }
    input_axes = network.get_dynamic_axes()
    for logger_name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(logger_name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _FunctionalNetwork(network).eval(),
            kwargs={"inputs": inputs, "weights": weights},
            input_names=[*inputs, *stored_keys.values()],
            output_names=list(network(inputs)),
            dynamic_shapes={
                "inputs": {name: input_axes[name] for name in inputs},
                "weights": weight_axes,
            },
            opset_version=20,
            verbose=False,
        )
    assert program is not None
    _REMOVE_NAN_GUARD_RULE.apply_to_model(program.model)
    # The exporter's stack traces would leak local paths into every bundle.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    return program.model
