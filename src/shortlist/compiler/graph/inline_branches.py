"""Replaces an `If` on a fixed shape by the branch that it always takes.

PyTorch writes `squeeze(axis)` that way when it cannot tell the axis's length. Any other `If` stays.
"""

import onnx_ir as ir

from shortlist.compiler.graph.lift import Lifted
from shortlist.compiler.graph.trace import Trace


def inline_branches(model: ir.Model, trace: Trace, lifted: Lifted) -> bool:
    """Whether anything changed."""
    found = {node: name for node in lifted.reasons if (name := _taken(node, trace, lifted))}
    for node, name in found.items():
        branch = node.attributes[name].as_graph()
        steps, results = list(branch), list(branch.outputs)
        branch.outputs.clear()
        for key in list(branch.initializers):
            value = branch.initializers.pop(key)
            value.name = f"{node.outputs[0].name}:{key}"
            model.graph.register_initializer(value)
        branch.remove(steps)
        for value in (value for step in steps for value in step.outputs):
            value.name = f"{node.outputs[0].name}:{value.name}"
        copies = [ir.node("Identity", [result]) for result in results]
        ir.convenience.replace_nodes_and_values(
            model.graph, node, [node], steps + copies, node.outputs, [c.outputs[0] for c in copies]
        )
    return bool(found)


def _taken(node: ir.Node, trace: Trace, lifted: Lifted) -> str | None:
    condition = node.inputs[0] if node.op_type == "If" and trace.longer is None else None
    if condition is None or condition not in lifted.known:
        return None
    test = condition.producer()
    if test is not None and test.op_type == "Cast" and test.inputs[0] is not None:
        test = test.inputs[0].producer()
    if test is None or test.op_type != "Equal":
        return None
    # Both sides must be the same at every batch size, not only the answer.
    sides = [trace.tensors(side) for side in test.inputs if side is not None]
    if any(side[0].tobytes() != side[-1].tobytes() for side in sides):
        return None
    return "then_branch" if trace.tensors(condition)[0].item() else "else_branch"
