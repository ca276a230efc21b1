"""What the source's own nodes cost in onnxruntime, per candidate, in the units of `costs.py`."""

from collections.abc import Iterable
from math import prod

import numpy as np
import onnx_ir as ir

from shortlist.compiler.network.analysis.costs import GRAPH_ELEMENT, NODE
from shortlist.compiler.network.analysis.trace import Trace
from shortlist.compiler.network.source.embedding_tables import is_weight
from shortlist.compiler.network.source.graphs import reads
from shortlist.compiler.network.terms.lift_math import einsum_letters

_FREE = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Shape", "Size", "Dropout"}
_PASSES = {"GRU": 12, "LSTM": 16, "RNN": 4, "TopK": 40}
_PASSES |= {"Softmax": 5, "LayerNormalization": 4, "Gelu": 6, "Erf": 6, "Where": 4, "Transpose": 3}
"""The operators that take longer than one pass over their elements."""
SMALL_PRODUCT = 6000
"""Starting a matrix product of its own for one row."""
ROW = 300
"""Copying one row of a Gather."""
ITERATION = 330_000
"""One turn of a loop, which runs a subgraph."""


def exported_cost(trace: Trace, nodes: Iterable[ir.Node]) -> float:
    return sum(node_cost(trace, node) for node in nodes)


def node_cost(trace: Trace, node: ir.Node) -> float:
    inputs = list(reads(node))
    if all(map(is_weight, inputs)):
        return 0
    if node.op_type in _FREE:
        return NODE / 2
    if node.op_type in ("Loop", "Scan"):
        return ITERATION
    size = sum(_elements(trace, value) for value in node.outputs if value.name)
    if products := exported_multiply_adds(trace, node):
        passes = GRAPH_ELEMENT * size * _PASSES.get(node.op_type, 1)
        return NODE + 1.15 * products + passes + SMALL_PRODUCT * _stack(trace, node)
    if node.op_type.startswith("Gather"):
        return NODE + GRAPH_ELEMENT * size + ROW * _elements(trace, inputs[1])
    if node.op_type not in ("Slice", "Expand") and not is_weight(inputs[0]):
        size = max(size, _elements(trace, inputs[0]))
    return NODE + GRAPH_ELEMENT * size * _PASSES.get(node.op_type, 1)


def _stack(trace: Trace, node: ir.Node) -> float:
    """How many products of its own the node starts for each candidate."""
    last = list(reads(node))[-1]
    if node.op_type == "MatMul" and trace.tensors(last)[-1].ndim > 2:
        return prod(trace.tensors(node.outputs[0])[-1].shape[:-2]) / trace.batches[-1]
    return node.op_type == "Conv" or (node.op_type == "Einsum" and not is_weight(last))


def exported_multiply_adds(trace: Trace, node: ir.Node) -> int:
    """Only matrix products are counted, also those inside convolutions and recurrent layers."""
    if node.op_type not in ("MatMul", "Gemm", "Conv", "Einsum", "GRU", "LSTM", "RNN"):
        return 0
    inputs = list(reads(node))
    shapes = [trace.tensors(value)[-1].shape for value in inputs]
    if node.op_type == "Einsum":
        words, _ = einsum_letters(node, [len(shape) for shape in shapes])
        sizes = dict(sorted(zip("".join(words), sum(shapes, ()), strict=True)))
        return prod(sizes.values()) // trace.batches[-1]
    if node.op_type in ("GRU", "LSTM", "RNN"):
        steps = _elements(trace, inputs[0]) / shapes[0][-1]
        return int(steps * (prod(shapes[1]) + prod(shapes[2])))
    inner = shapes[0][0 if node.attributes.get_int("transA") else -1]
    inner = prod(shapes[1][1:]) if node.op_type == "Conv" else inner
    return int(_elements(trace, node.outputs[0]) * inner)


def _elements(trace: Trace, value: ir.Value) -> float:
    tensor = trace.tensors(value)[-1]
    return tensor.size / trace.batches[-1] if isinstance(tensor, np.ndarray) else 0
