"""Replaces `h[torch.arange(len(h)), last]` by a gather within each row.

Sequence models read their last real position that way. As exported it uses the rows' numbers, so
nothing after it could be cached. The exporters write it as:

1. `GatherND(h, Concat(numbers, last))`, or
2. `Gather(Flatten(h), numbers * length + last)`.
"""

import numpy as np
import onnx_ir as ir

from shortlist.compiler.network.analysis.trace import Trace
from shortlist.compiler.network.source.graphs import NodeAdder, upstream
from shortlist.compiler.network.terms.lift import Lifted
from shortlist.compiler.network.terms.lift_moves import MOVES

_LINEAR = {*MOVES, "Shape", "Cast", "Range", "Mul"}
"""With only these, what counts the rows of a small batch also counts those of a large one."""


def replace_row_positions(model: ir.Model, trace: Trace, lifted: Lifted) -> bool:
    """Whether anything changed."""
    gathers = [node for node in model.graph if node.op_type in ("Gather", "GatherND")]
    changed = [_replace(model, node, trace, lifted) for node in gathers if not trace.single]
    return any(changed)


def _replace(model: ir.Model, node: ir.Node, trace: Trace, lifted: Lifted) -> bool:
    data, index = node.inputs
    joint = None if index is None else index.producer()
    if data not in lifted.terms or joint not in lifted.reasons or node.outputs[0].is_graph_output():
        return False
    assert data is not None and index is not None and joint is not None
    parts = [value for value in joint.inputs if value is not None]
    layout, shape = trace.layout(data), trace.tensors(index)[-1].shape
    if layout is None or (layout.axis, layout.turns) != (0, 1):
        return False
    add = NodeAdder(model.graph, f"position:{node.outputs[0].name}")
    if (node.op_type, joint.op_type) == ("GatherND", "Concat"):
        by_last = joint.attributes.get_int("axis", 0) % len(shape) == len(shape) - 1
        fits = by_last and layout.shape[0] == 1 and not node.attributes.get_int("batch_dims")
        fits = fits and trace.tensors(parts[0])[-1].shape[-1] == 1 and len(parts) > 1
        if not (fits and _counts_rows(model, parts[0], 1, trace, lifted)):
            return False
        within = add("Concat", *parts[1:], axis=-1)
    elif (node.op_type, joint.op_type) == ("Gather", "Add"):
        own, numbers = sorted(parts, key=lifted.known.__contains__)
        fits = not node.attributes.get_int("axis") and trace.tensors(own)[-1].shape == shape
        fits = fits and trace.tensors(numbers)[-1].ndim == len(shape)
        if not (fits and _counts_rows(model, numbers, layout.shape[0], trace, lifted)):
            return False
        for reader in index.consumers():
            if reader.op_type == "Shape":
                reader.replace_input_with(0, own)
        data = add("Reshape", data, [-1, *layout.shape])
        within = add("Unsqueeze", add("Cast", own, to=ir.DataType.INT64), [-1])
    else:
        return False
    node.outputs[0].replace_all_uses_with(add("GatherND", data, within, batch_dims=1))
    return True


def _counts_rows(model: ir.Model, value: ir.Value, step: int, trace: Trace, lifted: Lifted) -> bool:
    """Whether it holds `step` times the number of its row."""
    nodes, _ = upstream(model, [value], lifted.terms.__contains__)
    if value not in lifted.known or any(node.op_type not in _LINEAR for node in nodes):
        return False
    return all(
        found.shape[:1] == (rows,) and bool((np.arange(rows) * step == found.T).all())
        for found, rows in zip(trace.tensors(value), trace.batches, strict=True)
    )
