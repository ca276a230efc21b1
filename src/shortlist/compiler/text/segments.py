"""Cuts a graph into segments whose weights fit in the CPU's cache.

One passage uses each weight too few times to pay for fetching it from memory. So the engine takes
many passages through one segment before it starts the next.
"""

from collections.abc import Iterator

import onnx
from onnx import helper

from shortlist.compiler.text.first_token import Probe

_SEGMENT_BYTES = 6 << 20


def segments(model: onnx.ModelProto, probe: Probe) -> Iterator[onnx.ModelProto]:
    """In order. Each takes some of the model's inputs and of the earlier segments' outputs."""
    graph = model.graph
    # A subgraph reads values without listing them, so a graph with one stays whole.
    if any(attribute.HasField("g") for node in graph.node for attribute in node.attribute):
        yield model
        return
    weights = {tensor.name: tensor for tensor in graph.initializer}
    constants: list[onnx.NodeProto] = []
    fixed, size = set(weights), 0
    runs: list[list[onnx.NodeProto]] = [[]]
    for node in graph.node:
        if fixed.issuperset(filter(None, node.input)):
            constants.append(node)
            fixed.update(node.output)
            continue
        if size >= _SEGMENT_BYTES and node.op_type == "MatMul":
            runs.append([])
            size = 0
        runs[-1].append(node)
        size += sum(len(weights[name].raw_data) for name in node.input if name in weights)

    reads = [{name for node in run for name in node.input if name} for run in runs]
    makes = [{name for node in run for name in node.output if name} for run in runs]
    result = graph.output[0].name
    given = [sorted(read - made - fixed) for read, made in zip(reads, makes, strict=True)]
    passed = {result, *(name for names in given for name in names)}
    values = probe(sorted(passed))

    def declared(name: str) -> onnx.ValueInfoProto:
        kind = helper.np_dtype_to_tensor_dtype(values[name].dtype)
        return helper.make_tensor_value_info(name, kind, [None] * values[name].ndim)

    for run, read, made, inputs in zip(runs, reads, makes, given, strict=True):
        for node in reversed(constants):
            if read.intersection(node.output):
                run.insert(0, node)
                read.update(node.input)
        part = helper.make_graph(
            run,
            graph.name,
            [*map(declared, inputs)],
            [*map(declared, sorted(made & passed))],
            [weights[name] for name in sorted(read & weights.keys())],
        )
        yield helper.make_model(
            part,
            opset_imports=model.opset_import,
            ir_version=model.ir_version,
            functions=model.functions,
        )
