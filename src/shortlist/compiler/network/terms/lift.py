"""Rewrites the source graph as terms for one row, as far as it is proved to keep rows apart.

A node that mixes rows, an operator off the allow-lists and a subgraph are not lifted, nor is
anything that reads them. Those nodes stay online as they are.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from shortlist.compiler.network.analysis.source_costs import exported_cost, exported_multiply_adds
from shortlist.compiler.network.analysis.trace import RowAxis, Trace
from shortlist.compiler.network.source.embedding_tables import is_weight
from shortlist.compiler.network.source.graphs import reads
from shortlist.compiler.network.source.inputs import Port
from shortlist.compiler.network.terms.algebra import constant, lookup, reshape, view
from shortlist.compiler.network.terms.indices import squeezed
from shortlist.compiler.network.terms.lift_axes import worked_axes
from shortlist.compiler.network.terms.lift_math import RULES
from shortlist.compiler.network.terms.lift_moves import MOVES, moved_indices
from shortlist.compiler.network.terms.lift_windows import WINDOW_RULES
from shortlist.compiler.network.terms.term import Term, Varies, make

MIXES = "it mixes rows"
COUNTS = "it depends on the number or order of the rows"
UNKNOWN = "it is not known to keep rows apart"
_RANDOM = ("Random", "Bernoulli", "Multinomial")


@dataclass(frozen=True, eq=False)
class OpaqueCall:
    """Nodes of the source that keep rows apart, to be run as they are."""

    nodes: Sequence[ir.Node]
    inputs: Sequence[tuple[ir.Value, RowAxis]]
    output: ir.Value
    layout: RowAxis
    cost: float
    multiply_adds: int

    @staticmethod
    def of(
        trace: Trace,
        nodes: Sequence[ir.Node],
        inputs: Sequence[tuple[ir.Value, RowAxis]],
        output: ir.Value,
        layout: RowAxis,
    ) -> "OpaqueCall":
        products = sum(exported_multiply_adds(trace, node) for node in nodes)
        return OpaqueCall(nodes, inputs, output, layout, exported_cost(trace, nodes), products)


@dataclass
class Lifted:
    terms: dict[ir.Value, Term] = field(default_factory=dict)
    known: set[ir.Value] = field(default_factory=set)
    """The values that follow from weights and shapes alone."""
    reasons: dict[ir.Node, str] = field(default_factory=dict)
    """Why a node was not lifted although its inputs were."""


class _Refused(Exception):
    pass


def lift(model: ir.Model, trace: Trace, inputs_only: bool = False) -> Lifted:
    """Vectors of any length are taken to have the length that they had in the trace."""
    lifter = Lifter(trace, Lifted(known=weights_of(model)))
    for port in trace.ports:
        shape = trace.tensors(port.value)[0].shape
        shape = (1, *shape[1:]) if port.has_axis else shape
        if 0 not in shape:
            lifter.lifted.terms[port.value] = reshape(input_term(port, squeezed(shape)), shape)
    for node in () if inputs_only else model.graph:
        lifter.visit(node)
    return lifter.lifted


def input_term(port: Port, shape: tuple[int, ...]) -> Term:
    varies = Varies[port.spec.scope.upper()]
    return make("input", (), shape, np.dtype(port.spec.dtype), detail=port.spec, varies=varies)


def weights_of(model: ir.Model) -> set[ir.Value]:
    return set(filter(is_weight, (*model.graph.initializers.values(), *model.graph.inputs)))


def call_term(call: OpaqueCall, args: Sequence[Term], dtype: np.dtype[Any]) -> Term:
    shape = call.layout.shape
    return reshape(make("call", args, squeezed(shape), dtype, detail=call), shape)


class Lifter:
    def __init__(self, trace: Trace, lifted: Lifted) -> None:
        self.trace, self.lifted = trace, lifted
        self._counted: set[ir.Value] = set()
        """From the number or order of the rows, which a trace can miss: `position >= 100`."""

    def visit(self, node: ir.Node) -> None:
        terms, known = self.lifted.terms, self.lifted.known
        inputs = list(reads(node))
        if not all(value in terms or value in known for value in inputs):
            return
        standard = not node.domain and not node.op_type.startswith(_RANDOM)
        if standard and (node.op_type in ("Shape", "Size") or known.issuperset(inputs)):
            self._know(node, inputs)
            return
        if node.op_type == "CastLike" and inputs[0] in known:
            self._know(node, inputs)
            return
        try:
            if any(held.type == ir.AttributeType.GRAPH for held in node.attributes.values()):
                raise _Refused("it holds a subgraph")
            if not standard:
                raise _Refused(UNKNOWN)
            terms.update(self._lift(node))
        except _Refused as refusal:
            self.lifted.reasons[node] = str(refusal)

    def _know(self, node: ir.Node, inputs: Sequence[ir.Value]) -> None:
        self.lifted.known.update(node.outputs)
        if node.op_type in ("Shape", "Size", "ConstantOfShape"):
            return
        # These only pass elements on, so the trace shows whether one is the batch size.
        copies = node.op_type in (*MOVES, "Cast", "CastLike")
        data = self._moved(node)[0] if copies else inputs
        chosen = inputs if node.op_type.startswith("Gather") else data
        if self._counted.intersection(chosen) or not (copies or all(map(self._steady, data))):
            self._counted.update(node.outputs)

    def _steady(self, value: ir.Value) -> bool:
        """Whether it is the same for every row of the trace."""
        runs = self.trace.tensors(value)
        if is_weight(value) or not isinstance(runs[0], np.ndarray):
            return True
        if (layout := self.trace.layout(value)) is None:
            return False
        if layout.axis is not None:
            split = map(layout.split, runs, self.trace.batches)
            runs = [row for rows in split for row in rows[:, None]]
        return len({run.tobytes() for run in runs}) == 1

    def _lift(self, node: ir.Node) -> dict[ir.Value, Term]:
        name, known = node.op_type, self.lifted.known
        if name in MOVES and known.issuperset(self._moved(node)[1]):
            return self._move(node)
        args = [None if value is None else self._operand(value) for value in node.inputs]
        outputs = [value for value in node.outputs if value.uses() or value.is_graph_output()]
        if name == "Gather" and node.inputs[0] in known:
            return {node.outputs[0]: self._lookup(node, args)}
        axes = self._batch_axes(node, args)
        # A rule that reads along axes applies only where those are proved not to be the batch.
        proved = axes is not None or name not in WINDOW_RULES
        if (
            name in RULES
            and proved
            and outputs == [node.outputs[0]]
            and not self._across_one_row(node, args)
        ):
            layout, dtype = self._result(node, outputs[0])
            if (term := RULES[name](node, args, dtype)) is not None:
                return {outputs[0]: reshape(term, layout.shape)}
        if axes is None:
            raise _Refused(UNKNOWN)
        return {output: self._call(node, args, axes, output) for output in outputs}

    def _across_one_row(self, node: ir.Node, args: Sequence[Any]) -> bool:
        """Whether it normalises along a batch axis that is fixed at 1, and so would mix rows."""
        normalises = node.op_type.endswith(("Softmax", "Normalization")) and self.trace.single
        return normalises and args[0].shape[0] == 1 and 0 in (worked_axes(node, args, 0) or ())

    def _moved(self, node: ir.Node) -> tuple[list[ir.Value], list[ir.Value]]:
        """The inputs whose elements move, and those that say how."""
        inputs = list(reads(node))
        count = len(inputs) if node.op_type == "Concat" else 1
        return inputs[:count], inputs[count:]

    def _move(self, node: ir.Node) -> dict[ir.Value, Term]:
        data = self._moved(node)[0]
        parts = [self._operand(value) for value in data]
        indices = moved_indices(node, [self._layout(value) for value in data], self.trace)
        if indices is None:
            raise _Refused(MIXES)
        pairs = list(zip(node.outputs, indices, strict=True))
        self.lifted.known.update(value for value, index in pairs if not index.size)
        return {value: view(parts, index) for value, index in pairs if index.size}

    def _lookup(self, node: ir.Node, args: Sequence[Any]) -> Term:
        table, ids = args
        assert node.inputs[0] is not None
        if self._layout(node.inputs[0]).axis is not None or not table.size:
            raise _Refused(MIXES)
        if node.attributes.get_int("axis", 0) % len(table.shape):
            raise _Refused(UNKNOWN)
        rows = lookup(table.data.reshape(len(table.data), -1), ids)
        return reshape(rows, self._result(node, node.outputs[0])[0].shape)

    def _batch_axes(self, node: ir.Node, args: Sequence[Any]) -> dict[int, int | None] | None:
        """The batch axis of each input that has rows. None if the operator has no axis rule."""
        axes = {}
        for at, value in enumerate(node.inputs):
            if value is None:
                continue
            axis = self._layout(value).axis
            if axis is None and value in self.lifted.known:
                continue
            if node.op_type.startswith("Reduce") and at:
                raise _Refused(UNKNOWN)
            axes[at] = axis
        for at, axis in axes.items():
            if (worked := worked_axes(node, args, at)) is None:
                return None
            if axis in worked:
                raise _Refused(MIXES)
        return axes

    def _call(
        self, node: ir.Node, args: Sequence[Any], axes: dict[int, int | None], output: ir.Value
    ) -> Term:
        layout, dtype = self._result(node, output)
        if None in axes.values():
            # It had no rows in the source. They can be stacked on a first axis that it ignores.
            stackable = node.op_type not in ("Einsum", "OneHot") and axes.keys() == {0}
            if not stackable or not args[0].shape or 0 in (worked_axes(node, args, 0) or ()):
                raise _Refused("it cannot be given a batch axis")
            axes, layout = {0: 0}, RowAxis(layout.shape, 0)
        inputs = [
            (value, replace(self._layout(value), axis=axes.get(at)))
            for at, value in enumerate(node.inputs)
            if value is not None
        ]
        given = [arg for arg in args if arg is not None]
        return call_term(OpaqueCall.of(self.trace, [node], inputs, output, layout), given, dtype)

    def _operand(self, value: ir.Value) -> Term:
        if value in self.lifted.terms:
            return self.lifted.terms[value]
        layout, tensors = self._layout(value), self.trace.tensors(value)
        if is_weight(value):
            return constant(tensors[0])
        if value in self._counted or not self._steady(value):
            raise _Refused(COUNTS)
        return constant(layout.split(tensors[0], self.trace.batches[0])[0])

    def _layout(self, value: ir.Value) -> RowAxis:
        layout = self.trace.layout(value)
        if layout is None or self.trace.tensors(value)[0].dtype.kind not in "biuf":
            raise _Refused(UNKNOWN)
        return layout

    def _result(self, node: ir.Node, output: ir.Value) -> tuple[RowAxis, np.dtype[Any]]:
        layouts = [self._layout(value) for value in reads(node)]
        turns = {layout.turns for layout in layouts if layout.axis is not None}
        self.trace.turns[output] = max(turns, default=1)
        layout = self.trace.layout(output)
        if layout is None or len(turns) > 1 or (turns and layout.axis is None):
            raise _Refused(MIXES)
        if 0 in layout.shape or 0 in layouts[0].shape:
            raise _Refused(UNKNOWN)
        return self._layout(output), self.trace.tensors(output)[0].dtype
