"""Takes large embedding tables out of a graph, so that nothing ever copies or serialises them.

Such a table becomes an input of the graph that keeps its value. onnxruntime reads an input in
place, so the table can be a memory map of the source's file, and later of the bundle's.
"""

from collections.abc import Mapping

import onnx_ir as ir

from shortlist.inputs.frame import Array
from shortlist.runtime.network.settings import array_name

LEAST_BYTES = 1 << 20
"""Smaller tables stay in the graphs."""


def lift_tables(model: ir.Model) -> None:
    graph = model.graph
    for node in list(graph):
        # PyTorch writes an Identity for a weight that equals another, as tied tables do.
        table = node.inputs[0] if node.op_type == "Identity" else None
        if table is not None and is_weight(table) and not node.outputs[0].is_graph_output():
            node.outputs[0].replace_all_uses_with(table)
            graph.remove(node, safe=True)
    for number, value in enumerate(filter(_is_table, list(graph.initializers.values()))):
        assert value.const_value is not None
        values = value.const_value.numpy().view()
        values.flags.writeable = False
        del graph.initializers[str(value.name)]
        value.type, value.shape = ir.TensorType(value.const_value.dtype), ir.Shape(values.shape)
        value.const_value = ir.Tensor(values)
        value.name = array_name(f"embeddings_{number}")
        graph.inputs.append(value)


def tables_of(model: ir.Model) -> dict[str, Array]:
    """By the name of the input, as every run of the graph must be fed them."""
    held = ((value.name, value.const_value) for value in model.graph.inputs)
    return {str(name): tensor.numpy() for name, tensor in held if tensor is not None}


def restore_tables(model: ir.Model, tables: Mapping[str, Array]) -> None:
    """Give the inputs their values again, after a round trip through protobuf."""
    for value in model.graph.inputs:
        if value.name in tables:
            value.const_value = ir.Tensor(tables[str(value.name)])


def is_weight(value: ir.Value) -> bool:
    """Whether it is an initializer or a lifted table."""
    return value.const_value is not None


def _is_table(value: ir.Value) -> bool:
    tensor = value.const_value
    if tensor is None or tensor.dtype == ir.DataType.STRING or tensor.nbytes < LEAST_BYTES:
        return False
    gathered = any(node.op_type == "Gather" and at == 0 for node, at in value.uses())
    return gathered and tensor.dtype.numpy().kind in "iuf"
