"""Replaces an `If` on a fixed shape or on constants by the branch that it always takes.

PyTorch writes `squeeze(axis)` that way when it cannot tell the axis's length. Any other `If` stays.
"""

import onnx_ir as ir

from shortlist.compiler.network.analysis.trace import Trace
from shortlist.compiler.network.terms.lift import Lifted


def inline_branches(model: ir.Model, trace: Trace, lifted: Lifted) -> bool:
    """Whether anything changed."""
    found = {node: name for node in lifted.reasons if (name := _taken(node, trace, lifted))}
    for node, name in found.items():
        _inline(node, name)
    return bool(found)


def inline_constant_branches(model: ir.Model) -> None:
    """At any depth. onnxruntime crashes when it folds those of PyTorch's EmbeddingBag itself."""
    for node in reversed(list(ir.traversal.RecursiveGraphIterator(model.graph))):
        sides = [side.const_value for side in _compared(node)]
        known = [side.numpy() for side in sides if side is not None]
        if len(known) == 2:
            _inline(node, "then_branch" if (known[0] == known[1]).item() else "else_branch")


def _inline(node: ir.Node, name: str) -> None:
    graph, branch = node.graph, node.attributes[name].as_graph()
    assert isinstance(graph, ir.Graph)
    steps, results = list(branch), list(branch.outputs)
    branch.outputs.clear()
    for key in list(branch.initializers):
        value = branch.initializers.pop(key)
        value.name = f"{node.outputs[0].name}:{key}"
        graph.register_initializer(value)
    branch.remove(steps)
    for value in (value for step in steps for value in step.outputs):
        value.name = f"{node.outputs[0].name}:{value.name}"
    copies = [ir.node("Identity", [result]) for result in results]
    ir.convenience.replace_nodes_and_values(
        graph, node, [node], steps + copies, node.outputs, [c.outputs[0] for c in copies]
    )


def _compared(node: ir.Node) -> list[ir.Value]:
    """The two sides of its test, if the node is an `If` on an equality."""
    condition = node.inputs[0] if node.op_type == "If" else None
    test = None if condition is None else condition.producer()
    if test is not None and test.op_type == "Cast" and test.inputs[0] is not None:
        test = test.inputs[0].producer()
    if test is None or test.op_type != "Equal":
        return []
    return [side for side in test.inputs if side is not None]


def _taken(node: ir.Node, trace: Trace, lifted: Lifted) -> str | None:
    compared = _compared(node) if trace.longer is None else []
    if not compared or (condition := node.inputs[0]) is None or condition not in lifted.known:
        return None
    # Both sides must be the same at every batch size, not only the answer.
    sides = [trace.tensors(side) for side in compared]
    if any(side[0].tobytes() != side[-1].tobytes() for side in sides):
        return None
    return "then_branch" if trace.tensors(condition)[0].item() else "else_branch"
