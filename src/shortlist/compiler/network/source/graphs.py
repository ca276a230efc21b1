"""Small questions about an ONNX graph, and edits of it, that several passes need."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

OLDEST_OPSET = 13
"""The passes read and write operators as this opset and later ones define them."""


def opset(model: ir.Model) -> int:
    return model.opset_imports.get("", OLDEST_OPSET)


def reads(node: ir.Node) -> Iterator[ir.Value]:
    """Its inputs, and the values of the graph around it that its subgraphs use."""
    yield from (value for value in node.inputs if value is not None)
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH:
            inner = attribute.as_graph()
            used = [value for part in inner for value in reads(part)]
            yield from (value for value in (*used, *inner.outputs) if value.graph is not inner)


def upstream(
    model: ir.Model, values: Iterable[ir.Value], given: Callable[[ir.Value], bool]
) -> tuple[list[ir.Node], list[ir.Value]]:
    """The nodes that compute these values, in order, and the given values that they start from."""
    nodes: set[ir.Node] = set()
    edge: dict[ir.Value, None] = {}
    stack = list(values)
    while stack:
        value = stack.pop()
        if given(value):
            edge[value] = None
        elif (node := value.producer()) is not None and node not in nodes:
            nodes.add(node)
            stack += reads(node)
    return [node for node in model.graph if node in nodes], list(edge)


def free_names(graph: ir.Graph, names: Collection[str]) -> None:
    """Rename the values that have these names, so that new inputs or outputs can take them."""
    for value in ir.convenience.create_value_mapping(graph).values():
        if value.name in names:
            value.name = f"shortlist:renamed:{value.name}"


class NodeAdder:
    """Appends nodes to a graph, with names under a prefix. Sort the graph afterwards."""

    def __init__(self, graph: ir.Graph, prefix: str) -> None:
        self._graph, self._prefix, self._count = graph, prefix, 0

    def __call__(self, op: str, *inputs: ir.Value | Any, **attributes: Any) -> ir.Value:
        """An input that is not a value of the graph becomes a constant."""
        values: Sequence[ir.Value] = [
            value if isinstance(value, ir.Value) else self._constant(value) for value in inputs
        ]
        self._graph.append(node := ir.node(op, values, attributes))
        node.outputs[0].name = self._name()
        return node.outputs[0]

    def _constant(self, values: Any) -> ir.Value:
        tensor = ir.tensor(np.asarray(values), name=self._name())
        self._graph.register_initializer(value := ir.val(tensor.name, const_value=tensor))
        return value

    def _name(self) -> str:
        self._count += 1
        return f"shortlist:{self._prefix}:{self._count}"
