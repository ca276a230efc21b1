"""Follows a graph from its output back to its tree ensembles, and checks the forest they make."""

from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from shortlist.compiler.trees.forest import Forest
from shortlist.compiler.trees.readers.assemble import assemble
from shortlist.compiler.trees.readers.checks import DAMAGE, MAX_INPUTS, limited
from shortlist.compiler.trees.readers.crosscheck import disagreement
from shortlist.compiler.trees.readers.describe import inputs_of, outputs_of
from shortlist.compiler.trees.readers.onnx import UnsupportedGraphError
from shortlist.compiler.trees.readers.onnx.ensemble import Ensemble, read_ensemble
from shortlist.compiler.trees.readers.validate import validated
from shortlist.errors import ModelError
from shortlist.inputs.frame import Array
from shortlist.runtime.network.sessions import FAILURES, open_session
from shortlist.runtime.trees.settings import Coding, Transform

_UNREADABLE: tuple[type[Exception], ...] = (
    ModelError,
    OSError,
    RecursionError,
    DecodeError,
    *DAMAGE,
    *FAILURES,
)
_FLOATS: dict[int, str] = {onnx.TensorProto.FLOAT: "float32", onnx.TensorProto.DOUBLE: "float64"}
_FUNCTIONS = {"Exp": "exp", "Sigmoid": "sigmoid"}
_UNCHANGED = ("Identity", "ZipMap", "Reshape", "Flatten", "Squeeze")


def onnx_forest(source: Any) -> Forest:
    """Raises `UnsupportedGraphError` unless onnxruntime gives the forest's own predictions."""
    try:
        with np.errstate(all="ignore"):
            model = _as_proto(source)
            graph = _Graph(model.graph)
            forest = validated(graph.forest(model.producer_name))
            run = partial(graph.predictions, open_session(model.SerializeToString(), False))
            difference = disagreement(forest, run, takes_nan=True)
    except _UNREADABLE as error:
        raise UnsupportedGraphError(f"its trees cannot be read: {str(error)[:200]}") from None
    if difference:
        raise UnsupportedGraphError(f"onnxruntime's scores differ by {difference:.2g}")
    return forest


def _as_proto(source: Any) -> onnx.ModelProto:
    if isinstance(source, str | PathLike):
        return onnx.load(Path(source), format="protobuf", load_external_data=False)
    return source if isinstance(source, onnx.ModelProto) else ir.to_proto(source)


class _Graph:
    """Each step raises `UnsupportedGraphError` at what a forest cannot express."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._makers = {name: node for node in graph.node for name in node.output}
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._inputs = {
            v.name: v.type.tensor_type for v in graph.input if v.name not in self._constants
        }
        kinds = {tensor.elem_type for tensor in self._inputs.values()}
        if len(kinds) != 1 or not kinds <= _FLOATS.keys():
            raise UnsupportedGraphError("its inputs are not all float32, or all float64")
        self._input_type = kinds.pop()
        self._precision: Any = _FLOATS[self._input_type]
        scores = [value.name for value in graph.output if not self._is_label(value.name)]
        if len(scores) != 1:
            raise UnsupportedGraphError("it has other outputs than the trees' scores and label")
        self._output, self._columns = scores[0], list(self._inputs)
        self._visited: set[str] = set()
        self._ensemble = self._value(self._output)

    def forest(self, producer: str) -> Forest:
        ensemble, named = self._ensemble, len(self._columns) > 1
        tests, trees = assemble(ensemble.trees)
        widths = [self._width(name) for name in self._columns]
        if named and set(widths) != {1}:
            raise UnsupportedGraphError("it has several inputs, of which some are not one column")
        width = limited(sum(widths) or int(tests.feature.max()) + 1, MAX_INPUTS, "inputs")
        names = self._columns if named else [f"f{at}" for at in range(width)]
        categorical = sorted(set(tests.feature[list(tests.members)].tolist()))
        if categorical and producer != "OnnxMLTools":
            # That exporter writes LightGBM's categories so. Elsewhere 1.5 must not count as 1.
            raise UnsupportedGraphError("it tests numbers for equality")
        codings = tuple(Coding(at, "truncate") for at in categorical)
        return Forest(
            library=f"{producer or 'unknown'}, through ONNX",
            inputs=inputs_of(names, codings, self._precision),
            tests=tests,
            trees=trees,
            bias=ensemble.bias,
            outputs=self._output_names(),
            transform=Transform(ensemble.function),  # type: ignore[arg-type]
            precision=self._precision,
            codings=codings,
            named=named,
            positions="exact" if all(widths) else "leading",
        )

    def predictions(self, run: Any, rows: Array) -> Array:
        """By onnxruntime. A row at a time, since some graphs are exported for one row."""
        labels, parts, found = self._ensemble.labels, len(self._columns), []
        for row in rows:
            feeds = dict(zip(self._columns, np.split(row[None], parts, axis=1), strict=True))
            (scores,) = run([self._output], feeds)[0]
            found.append(
                [scores[label] for label in labels] if isinstance(scores, dict) else scores
            )
        return np.array(found)[:, 1] if len(labels) == 2 else np.array(found)

    def _output_names(self) -> tuple[str, ...]:
        """A tensor's columns are named as a network's are, and a ZipMap's by its classes."""
        count, labels = len(self._ensemble.bias), self._ensemble.labels
        if self._makers[self._output].op_type == "ZipMap" or (count == 1 and not labels):
            return outputs_of(count, labels)
        return tuple(f"{self._output}_{at}" for at in ([1] if len(labels) == 2 else range(count)))

    def _width(self, name: str) -> int:
        """Of an input matrix. 0 if the graph leaves it open."""
        _, columns = self._inputs[name].shape.dim
        return int(columns.dim_value)

    def _is_label(self, name: str) -> bool:
        node = self._makers[name]
        if node.op_type in ("Identity", "Cast"):
            return self._is_label(node.input[0])
        return bool(node.op_type == "TreeEnsembleClassifier" and name == node.output[0])

    def _value(self, name: str) -> Ensemble:
        if name in self._visited:
            raise UnsupportedGraphError(f"it uses {name[:80]!r} twice")
        self._visited.add(name)
        node = self._makers[name]
        operator = node.op_type
        if operator.startswith("TreeEnsemble"):
            if self._sources(node.input[0]) != self._columns:
                raise UnsupportedGraphError("its trees do not take its inputs as they are listed")
            return read_ensemble(node, self._precision)
        if operator in _UNCHANGED or (operator == "Cast" and _cast_type(node) in _FLOATS):
            return self._value(node.input[0])
        if operator not in (*_FUNCTIONS, "Sum", "Add", "Mul", "Div"):
            raise UnsupportedGraphError(f"it applies {operator[:80]} to the trees' scores")
        scale = self._scale(node)
        parts = [self._value(part) for part in node.input[: None if scale is None else 1]]
        if scale == 1:
            return parts[0]
        if any(part.function != "identity" or part.labels for part in parts):
            raise UnsupportedGraphError(f"it applies {operator} to probabilities")
        trees = [tree for part in parts for tree in part.trees]
        total = Ensemble(trees, np.sum([part.bias for part in parts], axis=0))
        return replace(
            total.scaled(1 if scale is None else scale),
            function=_FUNCTIONS.get(operator, "identity"),
        )

    def _scale(self, node: onnx.NodeProto) -> float | None:
        if node.op_type not in ("Mul", "Div"):
            return None
        constant = float(onnx.numpy_helper.to_array(self._constants[node.input[1]]).item())
        return constant if node.op_type == "Mul" else 1 / constant

    def _sources(self, name: str, joined: bool = False) -> list[str]:
        """The graph's inputs that lie side by side in this value."""
        if name in self._inputs:
            return [name]
        node = self._makers[name]
        if node.op_type == "Concat" and not joined:
            return [source for part in node.input for source in self._sources(part, True)]
        if node.op_type == "Identity" or (
            node.op_type == "Cast" and _cast_type(node) == self._input_type
        ):
            return self._sources(node.input[0], joined)
        raise UnsupportedGraphError(f"it applies {node.op_type[:80]} to the trees' inputs")


def _cast_type(node: onnx.NodeProto) -> int:
    return int(onnx.helper.get_node_attr_value(node, "to"))
