"""Finds each output's value before its final sigmoid, softmax or exp."""

import onnx_ir as ir

_LINKS = {"Sigmoid", "Softmax", "Exp"}
_MOVES = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Slice", "Gather", "Concat"}


def add_raw_outputs(model: ir.Model) -> list[ir.Value]:
    """One value for each output: the output itself if no such function ends it."""
    found: dict[ir.Value, ir.Value] = {}
    for node in list(model.graph):
        inputs = [found.get(value, value) if value else None for value in node.inputs]
        if node.domain or not inputs or inputs[0] is None:
            continue
        if node.op_type in _LINKS and node.inputs[0] is not None:
            found[node.outputs[0]] = node.inputs[0]
        elif node.op_type in _MOVES and inputs != list(node.inputs):
            twin = ir.Node("", node.op_type, inputs, node.attributes.values())
            twin.outputs[0].name = f"shortlist:raw:{node.outputs[0].name}"
            model.graph.append(twin)
            found[node.outputs[0]] = twin.outputs[0]
    return [found.get(output, output) for output in model.graph.outputs]
