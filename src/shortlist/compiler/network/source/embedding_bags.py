"""Replaces the `Loop` that PyTorch writes for `nn.EmbeddingBag` by a Gather and a reduction.

Each exporter and release spells that loop differently, so it is recognised by what it computes: it
is run alone on random rows, and compared with each kind of bag. Any other loop stays.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper

from shortlist.compiler.network.analysis.trace import Trace
from shortlist.compiler.network.source.graphs import NodeAdder, opset, reads
from shortlist.compiler.network.terms.lift import Lifted
from shortlist.errors import ModelError
from shortlist.inputs.frame import Array
from shortlist.runtime.network.sessions import FAILURES, open_session

_OPERATORS = """
Cast CastLike Concat Constant ConstantOfShape Equal Expand Gather Identity If Less Loop Not
ReduceMax ReduceMean ReduceSum Reshape SequenceInsert Shape Size Slice Squeeze Unsqueeze
Add Div Greater Mul Sub
"""
_BODY = frozenset(_OPERATORS.split())
"""What a bag's loop is made of. A loop that clips could pass for a bag on a few rows."""
_NOT_A_BAG: tuple[type[Exception], ...] = (*FAILURES, ModelError, ValueError)


@dataclass(frozen=True)
class _Operands:
    """What the loop reads. Ids and weights are `[bags * length]`, and rows have a second axis."""

    ids: ir.Value | None
    table: ir.Value | None
    rows: ir.Value | None
    """The embeddings, if they were looked up before the loop."""
    weights: ir.Value | None


def replace_embedding_bags(model: ir.Model, trace: Trace, lifted: Lifted) -> bool:
    """Whether anything changed."""
    loops = [node for node in lifted.reasons if node.op_type == "Loop"]
    changed = [_replace(model, loop, trace, lifted) for loop in loops]
    return any(changed)


def _replace(model: ir.Model, loop: ir.Node, trace: Trace, lifted: Lifted) -> bool:
    body = list(ir.traversal.RecursiveGraphIterator(loop.attributes["body"].as_graph()))
    operands, nodes = _operands(loop, trace, lifted), _with_join(loop)
    if operands is None or not nodes or any(node.op_type not in _BODY for node in body):
        return False
    result = next(value for value in nodes[-1].outputs if value.uses())
    feed = {v: trace.tensors(v)[-1] for v in reads(loop) if v.producer() not in nodes}
    scalars = [*feed.values(), *(v.const_value.numpy() for v in _constants(body) if v.const_value)]
    pads = sorted({int(v.item()) for v in scalars if v.size == 1 and v.dtype.kind == "i"})
    bags = trace.tensors(result)[-1].shape[0]
    feed |= _random(operands, feed, pads, bags)
    try:
        found = _run(model, nodes, feed, result)
        kinds = product([None, *pads * (operands.ids is not None)], ("Sum", "Mean", "Max"))
        for pad, mode in kinds:
            rows = _rows(operands, feed, bags)
            kept = np.ones((*rows.shape[:2], 1), bool)
            if pad is not None and operands.ids is not None:
                kept = feed[operands.ids].reshape(bags, -1, 1) != pad
            expected = _pooled(rows, kept, mode)
            if expected.shape == found.shape and np.allclose(found, expected, 1e-4, 1e-5):
                bag = _write(model, result, operands, rows, pad, mode)
                result.replace_all_uses_with(bag)
                return True
    except _NOT_A_BAG:
        pass
    return False


def _constants(body: list[ir.Node]) -> Iterator[ir.Value]:
    """A padding id is among the loop's integer constants."""
    return (v for node in body for v in node.inputs if v and v.is_initializer())


def _with_join(loop: ir.Node) -> list[ir.Node]:
    """The loop and, if it gathers its results in a sequence, the nodes that start and join that."""
    used = [value for value in loop.outputs if value.uses() or value.is_graph_output()]
    if len(used) != 1 or used[0].is_graph_output():
        return []
    after = [node for node in used[0].consumers() if node.op_type == "ConcatFromSequence"]
    before = [node for node in loop.predecessors() if node.op_type == "SequenceEmpty"]
    if any(node.outputs[0].is_graph_output() for node in after):
        return []
    return [*before, loop, *after] if len(after) == len(before) <= 1 else []


def _operands(loop: ir.Node, trace: Trace, lifted: Lifted) -> _Operands | None:
    found: dict[str, ir.Value] = {}
    for value in dict.fromkeys(reads(loop)):
        tensor = trace.tensors(value)[-1]
        kind = (tensor.dtype.kind, tensor.ndim) if isinstance(tensor, np.ndarray) else None
        if value in lifted.terms:
            role = {("i", 1): "ids", ("f", 2): "rows", ("f", 1): "weights"}.get(kind or ("", 0))
            if role is None or found.setdefault(role, value) is not value:
                return None
        elif kind == ("f", 2) and len(tensor) > 1:
            found["table"] = value
    if "rows" not in found and not {"ids", "table"} <= found.keys():
        return None
    return _Operands(*map(found.get, ("ids", "table", "rows", "weights")))


def _random(
    operands: _Operands, feed: Mapping[ir.Value, Array], pads: list[int], bags: int
) -> dict[ir.Value, Array]:
    rng = np.random.default_rng(0)
    floats = filter(None, (operands.rows, operands.weights))
    made = {v: rng.standard_normal(feed[v].shape).astype(feed[v].dtype) for v in floats}
    if operands.ids is not None:
        count = len(feed[operands.table]) if operands.table else max(pads, default=0) + 9
        possible = [pad for pad in pads if 0 <= pad < count]
        ids = rng.choice([*possible, *rng.integers(count, size=9)], feed[operands.ids].shape)
        for bag, pad in zip(np.array_split(ids, bags)[1:], possible, strict=False):
            bag[:] = pad
        made[operands.ids] = ids.astype(feed[operands.ids].dtype)
    return made


def _run(
    model: ir.Model, nodes: list[ir.Node], feed: Mapping[ir.Value, Array], result: ir.Value
) -> Array:
    named = {str(value.name): values for value, values in feed.items()}
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(values.dtype), None)
        for name, values in named.items()
    ]
    protos = [ir.serde.serialize_node(node) for node in nodes]
    graph = helper.make_graph(protos, "bag", inputs, [onnx.ValueInfoProto(name=result.name)])
    opsets = [helper.make_opsetid("", opset(model))]
    alone = helper.make_model(graph, opset_imports=opsets, ir_version=model.ir_version)
    return open_session(alone.SerializeToString(), optimize=False)([str(result.name)], named)[0]


def _rows(operands: _Operands, feed: Mapping[ir.Value, Array], bags: int) -> Array:
    if operands.rows is not None:
        rows = feed[operands.rows]
    else:
        assert operands.table is not None and operands.ids is not None
        rows = feed[operands.table][feed[operands.ids]]
    if operands.weights is not None:
        rows = rows * feed[operands.weights][:, None]
    return rows.reshape(bags, -1, rows.shape[1])


def _pooled(rows: Array, kept: Array, mode: str) -> Array:
    if mode == "Max":
        return np.where(kept.any(1), np.where(kept, rows, -np.inf).max(1), 0)
    total: Array = (rows * kept).sum(1)
    return total / np.maximum(kept.sum(1), 1) if mode == "Mean" else total


def _write(
    model: ir.Model, result: ir.Value, operands: _Operands, like: Array, pad: int | None, mode: str
) -> ir.Value:
    """`_rows` and `_pooled` as nodes."""
    add, (_, length, width) = NodeAdder(model.graph, f"bag:{result.name}"), like.shape
    number = like.dtype.type

    def reduce(name: str, value: ir.Value) -> ir.Value:
        if name == "Sum" or opset(model) >= 18:
            return add(f"Reduce{name}", value, [1], keepdims=0)
        return add(f"Reduce{name}", value, axes=[1], keepdims=0)

    rows = operands.rows or add("Gather", operands.table, operands.ids)
    rows = add("Reshape", rows, [-1, length, width])
    if operands.weights is not None:
        rows = add("Mul", rows, add("Reshape", operands.weights, [-1, length, 1]))
    if pad is None:
        return reduce(mode, rows)
    ids = add("Cast", add("Reshape", operands.ids, [-1, length, 1]), to=ir.DataType.INT64)
    padded = add("Equal", ids, np.int64(pad))
    count = reduce("Sum", add("Where", padded, number(0), number(1)))
    if mode == "Max":
        most = reduce("Max", add("Where", padded, number(-np.inf), rows))
        return add("Where", add("Greater", count, number(0)), most, number(0))
    total = reduce("Sum", add("Where", padded, number(0), rows))
    return total if mode == "Sum" else add("Div", total, add("Max", count, number(1)))
