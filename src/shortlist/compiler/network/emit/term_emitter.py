"""Writes terms as ONNX nodes. Every tensor gets a first axis: of candidates, or of one row."""

from collections.abc import Mapping, Sequence
from math import prod

import numpy as np
import onnx_ir as ir

from shortlist.compiler.network.emit.graph_writer import GraphWriter
from shortlist.compiler.network.emit.tensor_moves import Tensor, TensorMover
from shortlist.compiler.network.passes.choose_cached import CachedTensor
from shortlist.compiler.network.terms.algebra import is_rearranged, unwrapped
from shortlist.compiler.network.terms.indices import Shape, as_transpose, compact, in_order
from shortlist.compiler.network.terms.lift import OpaqueCall
from shortlist.compiler.network.terms.term import Term, Varies, ordered, reused
from shortlist.inputs.frame import Array
from shortlist.runtime.network.settings import index_name, input_name, table_name


class TermEmitter:
    def __init__(
        self,
        writer: GraphWriter,
        roots: Sequence[Term],
        tables: Sequence[CachedTensor],
        by_row: Varies,
        given: Mapping[Term, str] | None = None,
    ) -> None:
        """The scopes in `by_row` have a row per candidate. `given` terms come as inputs."""
        self.tensors, self._writer, self._by_row = TensorMover(writer), writer, by_row
        self._made: dict[Term, Tensor] = {}
        self._given = given or {}
        self._reused = reused(roots)
        self._tables = {term: table for table in tables for term in table.terms}
        self._cached = {*self._given, *self._tables}
        terms = ordered(roots, self._cached.__contains__)
        biased = {found[0] for term in terms if (found := self._biased(term))}
        for term in terms:
            if term.op not in ("view", "constant") and term not in biased:
                self.tensor(term)

    def tensor(self, term: Term) -> Tensor:
        if term not in self._made:
            emit = self._fetch if term in self._tables else getattr(self, f"_{term.op}")
            emit = self._receive if term in self._given else emit
            self._made[term] = emit(term)
        return self._made[term]

    def side_by_side(self, terms: Sequence[Term]) -> Tensor:
        return self.tensors.concat([self._shaped(term, (term.size,)) for term in terms], 0)

    def _shaped(self, term: Term, shape: Shape) -> Tensor:
        return self.tensors.reshape(self.tensor(term), shape)

    def _receive(self, term: Term) -> Tensor:
        name = self._writer.input(self._given[term], np.dtype(np.float32), ["rows", term.size])
        if term.dtype == np.bool_:
            name = self._writer.node("Cast", name, to=int(ir.DataType.BOOL))
        return Tensor(name, (term.size,), True)

    def _fetch(self, term: Term) -> Tensor:
        writer, table, wide = self._writer, self._tables[term], self._is_wide(term)
        rows = writer.input(index_name(table.scope), np.dtype(np.int64), ["rows" if wide else 1])
        whole = writer.input(table_name(table.scope, table.name), term.dtype, [None, table.width])
        gathered = Tensor(writer.node("Gather", whole, rows), (table.width,), wide)
        start = table.column(term)
        return self.tensors.pick([gathered], np.arange(start, start + term.size))

    def _is_wide(self, term: Term) -> bool:
        return bool(term.varies & self._by_row)

    def _result(self, term: Term, name: str, shape: Shape) -> Tensor:
        return Tensor(name, shape, self._is_wide(term))

    def _input(self, term: Term) -> Tensor:
        spec = term.detail
        sizes = ["rows" if self._is_wide(term) else 1, *(None if n < 0 else n for n in spec.shape)]
        return self._result(
            term, self._writer.input(input_name(spec.name), term.dtype, sizes), spec.shape
        )

    def _constant(self, term: Term) -> Tensor:
        return self.tensors.constant(term.data)

    def _view(self, term: Term) -> Tensor:
        return self._picked(term, term.data)

    def _picked(self, term: Term, index: Array) -> Tensor:
        return self.tensors.pick([self.tensor(arg) for arg in term.args], index)

    def _operand(self, term: Term) -> tuple[Tensor, Shape]:
        """The least that broadcasts to the term, and the shape in which it does."""
        if term in self._cached or term.op not in ("view", "constant"):
            return self.tensor(term), term.shape
        least = compact(term.data)
        small = self._picked(term, least) if term.op == "view" else self.tensors.constant(least)
        return small, least.shape

    def _map(self, term: Term) -> Tensor:
        if (found := self._biased(term)) is not None:
            return getattr(self, f"_{found[0].op}")(*found)  # type: ignore[no-any-return]
        operands = [self._operand(arg) for arg in term.args]
        shape = np.broadcast_shapes(*(needed for _, needed in operands))
        if all(prod(needed) in (1, term.size) for _, needed in operands):
            # Any shape will do, so take one that needs no Reshape.
            shape = next(held.shape for held, _ in operands if prod(held.shape) == term.size)
            ones = (1,) * len(shape)
            operands = [(held, shape if prod(held.shape) > 1 else ones) for held, _ in operands]
        names = [self.tensors.reshape(*operand).name for operand in operands]
        name = self._writer.node(term.operator, *names, **dict(term.detail.attributes))
        return self._result(term, name, shape)

    def _biased(self, term: Term) -> tuple[Term, Term] | None:
        """The product and the bias, if this adds one that the product's own node can add."""
        if term.operator != "Add" or term in self._cached or term.dtype != np.float32:
            return None
        for first, bias in (term.args, term.args[::-1]):
            layer = unwrapped(first)
            if layer in self._reused or layer in self._cached or first in self._cached:
                continue
            if layer.op == "linear" and bias.op == "constant":
                rows = bias.data.reshape(-1, layer.data.shape[1])
                if (rows == rows[0]).all() and not self._is_sum(layer):
                    return layer, bias
            by_one_matrix = layer.op == "product" and not self._is_wide(layer.args[1])
            flat = (layer.op == "linear" or by_one_matrix) and prod(layer.args[0].shape[:-1]) == 1
            if flat and (self._is_wide(layer) or not self._is_wide(bias)):
                return layer, bias
        return None

    def _lookup(self, term: Term) -> Tensor:
        ids = self.tensor(term.args[0])
        table, shape = self._writer.table(term.data), (*ids.shape, term.data.shape[1])
        name = self._writer.node("Gather", table or self._writer.constant(term.data), ids.name)
        # A lifted table keeps the source's axes.
        return (
            self.tensors.unstacked(name, shape, ids.wide)
            if table
            else Tensor(name, shape, ids.wide)
        )

    def _is_sum(self, term: Term) -> bool:
        """Whether it adds up an axis that is not the last, which needs no transpose."""
        x = term.args[0]
        ones = term.data.shape[1] == 1 and bool((term.data == term.data[0]).all())
        return (
            ones
            and x.op == "view"
            and x not in self._cached
            and len(x.shape) > 1
            and not in_order(x.data)
        )

    def _linear(self, term: Term, bias: Term | None = None) -> Tensor:
        x, writer = term.args[0], self._writer
        if self._is_sum(term):
            return self._sum(term)
        if bias is not None and len(x.shape) > 1:
            rows = self.tensors.stacked(self.tensor(x), x.shape[-1])
            name = writer.node("Gemm", rows, writer.constant(term.data), self._bias(term, bias))
            return self.tensors.unstacked(name, term.shape, self._is_wide(term))
        return self._times(term, self._shaped(x, x.shape), writer.constant(term.data), bias)

    def _bias(self, term: Term, bias: Term) -> str:
        return self._writer.constant(bias.data.reshape(-1, term.data.shape[1])[0])

    def _times(self, term: Term, x: Tensor, matrix: str, bias: Term | None) -> Tensor:
        shape = (*x.shape[:-1], term.size // prod(x.shape[:-1]))
        if bias is None:
            return self._result(term, self._writer.node("MatMul", x.name, matrix), shape)
        name = self._writer.node("Gemm", x.name, matrix, self._shaped(bias, shape).name)
        return self._result(term, name, shape)

    def _sum(self, term: Term) -> Tensor:
        x, writer = term.args[0], self._writer
        found = as_transpose(x.data) if is_rearranged(x) and x.shape[-1] > 1 else None
        axis = found[1][-1] if found and found[1][:-1] == sorted(found[1][:-1]) else 0
        index = np.moveaxis(x.data, -1, axis)
        parts = self.tensors.reshape(self._picked(x, index), index.shape)
        name = writer.node("ReduceSum", parts.name, writer.constant([1 + axis]), keepdims=0)
        if term.data[0, 0] != 1:
            name = writer.node("Mul", name, writer.constant(term.data[0]))
        return self._result(term, name, x.shape[:-1])

    def _maximum(self, term: Term) -> Tensor:
        x, writer = self._shaped(term.args[0], term.args[0].shape), self._writer
        if writer.opset < 18:
            name = writer.node("ReduceMax", x.name, axes=[-1], keepdims=0)
        else:
            name = writer.node("ReduceMax", x.name, writer.constant([-1]), keepdims=0)
        return self._result(term, name, term.shape)

    def _product(self, term: Term, bias: Term | None = None) -> Tensor:
        left, right = term.args
        (count, m, k), n = left.shape, right.shape[2]
        if count == 1 and not self._is_wide(right):
            matrix = self.tensors.stacked(self.tensor(right), n)
            return self._times(term, self._shaped(left, (m, k) if m > 1 else (k,)), matrix, bias)
        if count == m == n == 1 and not self._is_wide(left):
            matrix = self.tensors.stacked(self.tensor(left), 1)
            return self._times(term, self._shaped(right, (k,)), matrix, None)
        stack = (count,) * (count > 1)
        names = self._shaped(left, (*stack, m, k)).name, self._shaped(right, (*stack, k, n)).name
        return self._result(term, self._writer.node("MatMul", *names), (*stack, m, n))

    def _call(self, term: Term) -> Tensor:
        call: OpaqueCall = term.detail
        wide = self._is_wide(term)
        given = {
            value: self.tensors.to_source(self.tensor(arg), layout, wide)
            if layout.axis is not None or arg.op != "constant"
            else self._writer.constant(arg.data)
            for (value, layout), arg in zip(call.inputs, term.args, strict=True)
        }
        name = self._writer.copy(call.nodes, given)[call.output]
        return self.tensors.from_source(name, call.layout, wide)
