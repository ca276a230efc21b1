"""What a team would run without Shortlist: the whole graph, or the graph split by hand."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper

from testkit.architectures import Columns

SAMPLE = 11
"""Rows that show which tensors have a batch axis. No shape has this many entries."""
Scorer = Callable[[int, np.ndarray], np.ndarray]
"""From a user's row and the candidates' rows to the first output."""


def session(model: Path | onnx.ModelProto) -> Callable[[Columns], list[np.ndarray]]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    source = model if isinstance(model, Path) else model.SerializeToString()
    opened = onnxruntime.InferenceSession(source, options)
    names = [spec.name for spec in opened.get_inputs()]
    return lambda feed: opened.run(None, {name: feed[name] for name in names})


def whole_graph(source: Path, users: Columns, items: Columns, live: Columns) -> Scorer:
    names = {value.name for value in onnx.load(source).graph.input}
    users, items = ({k: v for k, v in rows.items() if k in names} for rows in (users, items))
    run = session(source)

    def score(user: int, rows: np.ndarray) -> np.ndarray:
        feed = {name: v[user : user + 1].repeat(len(rows), 0) for name, v in users.items()}
        return run(feed | {name: v.take(rows, 0) for name, v in items.items()} | live)[0]

    return score


def split_by_hand(source: Path, users: Columns, items: Columns, live: Columns) -> Scorer:
    """All that needs only the user runs once a request, and all that needs only the item is cached.

    The graph is cut between its nodes, and none is rewritten. Two towers are a product in NumPy.
    """
    model = onnx.load(source)
    sample = {name: values[:SAMPLE] for name, values in (users | items | live).items()}
    every = [name for node in model.graph.node for name in node.output if name]
    values = sample | dict(zip(every, session(_part(model, sample, every))(sample), strict=True))
    scopes = {k: {scope} for scope, rows in enumerate((users, items, live)) for k in rows}
    for node in model.graph.node:
        found = set().union(*(scopes.get(name, ()) for name in _reads(node)))
        scopes |= dict.fromkeys(node.output, found)
    rowwise = {
        k: v for k, v in values.items() if np.shape(v)[:1] == (SAMPLE,) and len(scopes[k]) == 1
    }
    cuts = {
        k: v
        for k, v in rowwise.items()
        if k in sample or (v.dtype.kind != "i" and scopes[k] != {2})
    }
    rest = _part(model, cuts, [model.graph.output[0].name])
    of_user, of_item = ([v.name for v in rest.graph.input if scopes[v.name] == {s}] for s in (0, 1))
    encode_user, run = session(_part(model, sample, of_user)), session(rest)
    encode_items = session(_part(model, sample, of_item))
    starts = range(0, len(next(iter(items.values()))), 5000)
    parts = [encode_items({k: v[at : at + 5000] for k, v in items.items()}) for at in starts]
    cached = dict(zip(of_item, map(np.concatenate, zip(*parts, strict=True)), strict=True))
    # One row per item, so that a candidate costs one miss in the CPU's caches.
    fields = np.dtype([(name, v.dtype, v.shape[1:]) for name, v in cached.items()])
    records = np.rec.fromarrays(list(cached.values()), fields).view(np.ndarray)

    def score(user: int, rows: np.ndarray) -> np.ndarray:
        once = encode_user({name: values[user : user + 1] for name, values in users.items()})
        if len(rest.graph.input) == 2:
            return 1 / (1 + np.exp(-(cached[of_item[0]].take(rows, 0) @ once[0][0])))
        feed = {k: v.repeat(len(rows), 0) for k, v in zip(of_user, once, strict=True)}
        chosen = records.take(rows)
        return run(feed | {name: np.ascontiguousarray(chosen[name]) for name in of_item} | live)[0]

    return score


def _reads(node: onnx.NodeProto) -> list[str]:
    inner = (part for held in node.attribute for part in held.g.node)
    return [*node.input, *(name for part in inner for name in _reads(part))]


def _part(model: onnx.ModelProto, given: Columns, outputs: list[str]) -> onnx.ModelProto:
    """The nodes between the given values and the outputs."""
    needed, nodes = set(outputs), []
    for node in reversed(model.graph.node):
        if any(name in needed and name not in given for name in node.output):
            nodes.append(node)
            needed.update(_reads(node))
    inputs = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(values.dtype), ["rows", *values.shape[1:]]
        )
        for name, values in given.items()
        if name in needed
    ]
    weights = [tensor for tensor in model.graph.initializer if tensor.name in needed]
    results = [onnx.ValueInfoProto(name=name) for name in outputs]
    graph = helper.make_graph(nodes[::-1], "part", inputs, results, weights)
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
