"""What the source's own nodes cost in onnxruntime, per candidate, in the units of `costs.py`."""

from collections.abc import Iterable
from math import prod

import numpy as np
import onnx_ir as ir

from shortlist.compiler.network.analysis.costs import GRAPH_ELEMENT, NODE
from shortlist.compiler.network.analysis.trace import Trace
from shortlist.compiler.network.source.embedding_tables import is_weight
from shortlist.compiler.network.source.graphs import reads

_FREE = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Shape", "Size", "Dropout"}
_PASSES = {"Softmax": 3, "LayerNormalization": 3, "Gelu": 3, "Erf": 3, "Where": 4, "Transpose": 2}
"""The operators that take longer than one pass over their elements."""
SMALL_PRODUCT = 6000
"""Starting a matrix product of its own for one row."""
ROW = 300
"""Copying one row of a Gather."""
ITERATION = 500_000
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
        stacked = node.op_type != "Gemm" and trace.tensors(inputs[1])[-1].ndim > 2
        count = prod(trace.tensors(node.outputs[0])[-1].shape[:-2]) / trace.batches[-1]
        return NODE + 1.15 * products + GRAPH_ELEMENT * size + SMALL_PRODUCT * count * stacked
    if node.op_type.startswith("Gather"):
        return NODE + GRAPH_ELEMENT * size + ROW * _elements(trace, inputs[1])
    if node.op_type not in ("Slice", "Expand") and not is_weight(inputs[0]):
        size = max(size, _elements(trace, inputs[0]))
    return NODE + GRAPH_ELEMENT * size * _PASSES.get(node.op_type, 1)


def exported_multiply_adds(trace: Trace, node: ir.Node) -> int:
    """Only matrix products are counted."""
    left = node.inputs[0] if node.op_type in ("MatMul", "Gemm") else None
    if left is None:
        return 0
    inner = trace.tensors(left)[-1].shape[0 if node.attributes.get_int("transA") else -1]
    return int(_elements(trace, node.outputs[0]) * inner)


def _elements(trace: Trace, value: ir.Value) -> float:
    tensor = trace.tensors(value)[-1]
    return tensor.size / trace.batches[-1] if isinstance(tensor, np.ndarray) else 0
