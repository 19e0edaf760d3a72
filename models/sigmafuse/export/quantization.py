"""Derives an int8 graph for ONNX Runtime on the CPU from an encoder's float32 graph.

It needs no calibration data. Each token has its own scale, so no output depends on the batch.
"""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass
from onnxscript.optimizer import optimize
from scipy.linalg import hadamard

from sigmafuse.bundle.graph_files import ONNX_FILE
from sigmafuse.core.arrays import Array
from sigmafuse.core.storage import compute_digest, write_atomically

logger = logging.getLogger(__name__)

_QUANTIZATION_VERSION = "1"  # increment this when the derived graph changes
_BLOCK_SIZE = 64
_INT8_MAX = 127
_ZERO_POINT = np.uint8(128)
_CONTRIB_DOMAIN = "com.microsoft"
_MAX_FLOAT32_EMBEDDING_ELEMENTS = 10**6


def quantize_encoder(source: Path) -> Path:
    """Return the int8 graph directory beside the graph directory `source`, creating it once."""
    kind = source.name.rpartition("-")[0]
    key = compute_digest(_QUANTIZATION_VERSION, source.name)
    directory = source.with_name(f"{kind}-quantised-{key}")  # bundles store this spelling
    if not directory.exists():
        logger.info("Quantizing the %s graph (needed once)", kind)
        model = ir.load(source / ONNX_FILE)
        _quantize_model(model)
        with write_atomically(directory) as temporary_directory:
            temporary_directory.mkdir()
            ir.save(model, temporary_directory / ONNX_FILE, external_data=f"{ONNX_FILE}.data")
    return directory


def _quantize_model(model: ir.Model) -> None:
    optimize(model)  # folds the transposes of the weights
    model.opset_imports[_CONTRIB_DOMAIN] = 1
    rewriter = _GraphRewriter(model.graph)
    for node in list(model.graph):
        if node.op_type == "MatMul":
            rewriter.quantize_matmul(node)
        elif node.op_type == "Gather":
            rewriter.convert_embedding_table(node)
    model.graph.sort()
    RemoveUnusedNodesPass()(model)


def quantize_weights(weights: Array) -> tuple[Array, Array]:
    """Quantize `weights` [inputs, outputs]. Return the int8 weights and the scales [outputs].

    A CPU without VNNI adds the products of two adjacent inputs in 16 bits, and saturates.
    7-bit weights avoid that. So does bounding each pair's sum, at nearly twice the resolution.
    """
    pairs = weights.reshape(-1, 2, weights.shape[1])
    max_magnitudes = np.maximum(np.abs(pairs.sum(1)), np.abs(pairs).max(1)).max(0)
    scales = np.maximum(max_magnitudes, 1e-20) / _INT8_MAX
    return np.round(weights / scales).astype(np.int8), scales.astype(np.float32)


class _GraphRewriter:
    def __init__(self, graph: ir.Graph) -> None:
        self._graph = graph
        self._quantized_inputs: dict[ir.Value, tuple[ir.Value, ir.Value]] = {}
        # A transformer has outlier channels that would use up the int8 range. A Hadamard rotation
        # of both the inputs and the weights spreads each outlier over a block of channels.
        signs = np.random.default_rng(0).choice([-1, 1], (_BLOCK_SIZE, 1))
        self._rotation = (signs * hadamard(_BLOCK_SIZE) / _BLOCK_SIZE**0.5).astype(np.float32)

    def quantize_matmul(self, node: ir.Node) -> None:
        inputs, weights = node.inputs[0], _get_constant_matrix(node.inputs[1])
        if inputs is None or weights is None or len(weights) % _BLOCK_SIZE:
            return
        if inputs not in self._quantized_inputs:  # queries, keys and values share an input
            self._quantized_inputs[inputs] = self._quantize_activations(inputs, len(weights))
        quantized, token_scales = self._quantized_inputs[inputs]
        rotated = self._rotation.T @ weights.reshape(-1, _BLOCK_SIZE, weights.shape[1])
        quantized_weights, scales = quantize_weights(rotated.reshape(weights.shape))
        operands = (quantized, quantized_weights, np.float32(1), scales, _ZERO_POINT)
        product = self._add_node("MatMulIntegerToFloat", *operands, domain=_CONTRIB_DOMAIN)
        node.outputs[0].replace_all_uses_with(self._add_node("Mul", product, token_scales))

    def convert_embedding_table(self, node: ir.Node) -> None:
        """Store a large embedding table in float16. It is most of a text encoder's size."""
        table = _get_constant_matrix(node.inputs[0])
        if table is not None and table.size > _MAX_FLOAT32_EMBEDDING_ELEMENTS:
            rows = self._add_node("Gather", table.astype(np.float16), node.inputs[1])
            node.outputs[0].replace_all_uses_with(
                self._add_node("Cast", rows, to=ir.DataType.FLOAT)
            )

    def _quantize_activations(self, inputs: ir.Value, width: int) -> tuple[ir.Value, ir.Value]:
        """Add nodes that rotate and quantize `inputs`. Return the result and its token scales."""
        add_node = self._add_node
        blocks = add_node("Reshape", inputs, np.array([-1, _BLOCK_SIZE]))
        rotated_blocks = add_node("MatMul", blocks, self._rotation)
        rotated = add_node("Reshape", rotated_blocks, np.array([-1, width]))
        last_axis = np.array([-1])
        maximum, minimum = (
            add_node(op_type, rotated, last_axis, keepdims=0)
            for op_type in ("ReduceMax", "ReduceMin")
        )
        max_magnitudes = add_node("Max", maximum, add_node("Neg", minimum), np.float32(1e-20))
        scales = add_node("Div", max_magnitudes, np.float32(_INT8_MAX))
        zero_points = add_node("Expand", _ZERO_POINT, add_node("Shape", scales))
        quantized = add_node("QuantizeLinear", rotated, scales, zero_points, axis=0)
        shape = add_node("Concat", add_node("Shape", inputs, end=-1), last_axis, axis=0)
        return add_node("Reshape", quantized, shape), add_node("Reshape", scales, shape)

    def _add_node(
        self, op_type: str, *operands: Any, domain: str = "", **attributes: Any
    ) -> ir.Value:
        inputs = [
            operand if isinstance(operand, ir.Value) else self._add_constant(operand)
            for operand in operands
        ]
        node = ir.node(op_type, inputs, attributes, domain=domain)
        self._graph.append(node)
        return node.outputs[0]

    def _add_constant(self, array: Array) -> ir.Value:
        name = f"int8_{len(self._graph.initializers)}"
        value = ir.val(name, const_value=ir.tensor(np.asarray(array), name=name))
        self._graph.register_initializer(value)
        return value


def _get_constant_matrix(value: ir.Value | None) -> Array | None:
    """Return the array of `value`, or `None` unless it is a two-dimensional constant."""
    if value is None or value.const_value is None or len(value.const_value.shape) != 2:
        return None
    return value.const_value.numpy()
