"""Runs the end of the last layer on the first token alone, since the classifier reads no other.

For any f that treats each token by itself, f(x)[:, :1] = f(x[:, :1]). So starting from the node
that picks the first token, every such operator joins a region if nothing outside reads its result,
and whatever enters the region is cut to one token. Attention ends the region.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from shortlist.inputs.frame import Array

Probe = Callable[[Sequence[str]], dict[str, Array]]
"""Gives these values of the graph, for `PAIRS` pairs of `TOKENS` tokens."""
PAIRS, TOKENS = 3, 7

_ELEMENTWISE = {
    *("Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Erf", "Tanh", "Sigmoid", "Relu", "Gelu"),
    *("Neg", "Reciprocal", "Cast", "Identity", "Dropout"),
}
_TAIL = 80
"""How many nodes at the graph's end are looked at. A layer's second half has about 30."""


def keep_first_token(graph: onnx.GraphProto, probe: Probe) -> bool:
    """Rewrite the graph in place, and say whether there was anything to save."""
    nodes = [node for node in graph.node if node.op_type != "Constant"][-_TAIL:]
    weights = {tensor.name: tensor.dims for tensor in graph.initializer}
    names = {name for node in nodes for name in (*node.input, *node.output) if name}
    values = probe(sorted(name for name in names if len(weights.get(name, ())) < 2))
    shapes = {**weights, **{name: value.shape for name, value in values.items()}}
    per_token = {
        name for name, s in shapes.items() if len(s) == 3 and tuple(s[:2]) == (PAIRS, TOKENS)
    }

    readers: dict[str, set[str]] = defaultdict(set)
    for node in graph.node:
        for name in node.input:
            readers[name].add(node.output[0])
    readers.update({output.name: {""} for output in graph.output})

    def treats_tokens_apart(node: onnx.NodeProto) -> bool:
        if node.output[0] not in per_token or any(node.output[1:]) or node.domain:
            return False
        others = [len(shapes[name]) for name in node.input if name and name not in per_token]
        if node.op_type == "MatMul":
            return node.input[0] in per_token and others == [2]
        if node.op_type in ("LayerNormalization", "ReduceMean"):
            axes = _attribute(node, "axis", _attribute(node, "axes", [-1]))
            axes = (
                values[node.input[1]] if node.op_type == "ReduceMean" and node.input[1:] else axes
            )
            return np.ravel(axes).tolist() in ([-1], [2])
        return node.op_type in _ELEMENTWISE and max(others, default=0) <= 1

    inside = {node.output[0] for node in nodes if _picks_first(node, per_token, values)}
    region = []
    for node in reversed(nodes):
        if readers[node.output[0]] <= inside and treats_tokens_apart(node):
            inside.add(node.output[0])
            region.append(node)
    if any(node.op_type == "MatMul" for node in region):
        _cut_inputs(graph, {node.output[0] for node in region}, per_token)
        return True
    return False


def _picks_first(node: onnx.NodeProto, per_token: set[str], values: dict[str, Array]) -> bool:
    if not node.input or node.input[0] not in per_token:
        return False
    operands = [values[name].ravel().tolist() for name in node.input[1:] if name in values]
    if node.op_type == "Gather":
        return _attribute(node, "axis", 0) == 1 and operands == [[0]]
    return node.op_type == "Slice" and operands in ([[0], [1], [1]], [[0], [1], [1], [1]])


def _cut_inputs(graph: onnx.GraphProto, region: set[str], per_token: set[str]) -> None:
    graph.initializer.append(numpy_helper.from_array(np.zeros(1, np.int64), "first_token"))
    nodes, cut = [], set()
    for node in graph.node:
        for place, name in enumerate(node.input if node.output[0] in region else ()):
            if name in per_token and name not in region:
                node.input[place] = f"{name}/first_token"
                if name not in cut:
                    cut.add(name)
                    pick = [name, "first_token"], [node.input[place]]
                    nodes.append(helper.make_node("Gather", *pick, axis=1))
        nodes.append(node)
    graph.CopyFrom(
        helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
    )


def _attribute(node: onnx.NodeProto, name: str, default: Any) -> Any:
    found = (helper.get_attribute_value(a) for a in node.attribute if a.name == name)
    return next(found, default)
