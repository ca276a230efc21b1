"""Runs the source at two batch sizes, to learn every value's shape and where its batch axis is."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import prod

import numpy as np
import onnx
import onnx_ir as ir

from shortlist.compiler.network.analysis.samples import Rows, filled, source_feed
from shortlist.compiler.network.source.embedding_tables import tables_of
from shortlist.compiler.network.source.inputs import RE_EXPORT, Port
from shortlist.compiler.network.terms.indices import Shape
from shortlist.errors import ModelError
from shortlist.inputs.frame import Array
from shortlist.runtime.network.sessions import FAILURES, open_session, summary
from shortlist.runtime.network.settings import LENGTH

BATCHES = (2, 37)


@dataclass(frozen=True)
class RowAxis:
    """Where a tensor keeps its rows: row after row along `axis`, each of `shape`."""

    shape: Shape
    axis: int | None
    """None if the tensor does not grow with the batch."""
    turns: int = 1
    """How often the axis goes through all rows: `[T * B, E]` has T turns, `[B * T, E]` one."""

    @property
    def outer(self) -> int:
        """The tensor is `[outer, rows, inner]`, reshaped."""
        return prod(self.shape[: self.axis]) * self.turns

    @property
    def inner(self) -> int:
        return prod(self.shape) // max(self.outer, 1)

    def split(self, tensor: Array, rows: int) -> Array:
        """With a new first axis for the row."""
        if self.axis is None:
            return np.broadcast_to(tensor, (rows, *self.shape))
        return (
            tensor.reshape(self.outer, rows, self.inner).swapaxes(0, 1).reshape(rows, *self.shape)
        )

    def join(self, rows: Array) -> Array:
        """The reverse of `split`, for a tensor that grows."""
        shape = [
            size * len(rows) if at == self.axis else size for at, size in enumerate(self.shape)
        ]
        return rows.reshape(len(rows), self.outer, self.inner).swapaxes(0, 1).reshape(shape)


@dataclass(frozen=True)
class Trace:
    ports: Sequence[Port]
    batches: tuple[int, ...]
    runs: Sequence[Rows]
    longer: Rows | None
    """The first run again with longer vectors, if some input may have any length."""
    filler: int
    """A value on which the graph runs when every input holds it."""
    turns: dict[ir.Value, int] = field(default_factory=dict)
    """Shapes do not show these, so lifting fills them in."""
    weights: dict[ir.Value, Array] = field(default_factory=dict)
    """Each read of an initializer copies it, and many fields may share one embedding table."""

    @property
    def single(self) -> bool:
        """Whether the source takes one row at a time."""
        return self.batches == (1,)

    def tensors(self, value: ir.Value) -> list[Array]:
        """One for each batch size."""
        if value.const_value is not None:
            if value not in self.weights:
                self.weights[value] = value.const_value.numpy()
            return [self.weights[value]] * len(self.runs)
        return [run[str(value.name)] for run in self.runs]

    def layout(self, value: ir.Value) -> RowAxis | None:
        """None unless it is a tensor of which at most one axis grows, in step with the batch."""
        tensors = self.tensors(value)
        if not all(isinstance(tensor, np.ndarray) for tensor in tensors):
            return None
        first, last = tensors[0].shape, tensors[-1].shape
        if first == last:
            return RowAxis(first, None)
        for axis, size in enumerate(first):
            each = size // self.batches[0]
            shape = [(*first[:axis], each * n, *first[axis + 1 :]) for n in (1, *self.batches)]
            if shape[1:] == [first, last]:
                return RowAxis(shape[0], axis, self.turns.get(value, 1))
        return None

    def follows_length(self, value: ir.Value) -> bool:
        """Whether its shape changes with the length of an input."""
        name = str(value.name)
        return self.longer is not None and self.runs[0][name].shape != self.longer[name].shape


def trace(model: ir.Model, ports: Sequence[Port]) -> Trace:
    proto = ir.to_proto(model)
    names = [str(value.name) for node in model.graph for value in node.outputs if value.name]
    del proto.graph.output[:], proto.graph.value_info[:]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    if not names:
        raise ModelError("expected a network that computes something, found no nodes")
    session = open_session(proto.SerializeToString(), optimize=False)
    tables = tables_of(model)

    def run(ports: Sequence[Port], rows: int, filler: int, length: int = LENGTH) -> Rows:
        feed = source_feed(ports, filled(ports, rows, filler, length))
        return feed | dict(zip(names, session(names, feed | tables), strict=True))

    # A graph that declares a dynamic batch may still have a batch of one written into it.
    single = [replace(port, batched=False) for port in ports]
    attempts = [(ports, BATCHES)] * any(port.batched for port in ports) + [(single, (1,))]
    any_length = any(-1 in port.spec.shape for port in ports)
    failure = ""
    for tried, batches in attempts:
        for filler in (1, 0):
            try:
                runs = [run(tried, rows, filler) for rows in batches]
                longer = run(tried, batches[0], filler, 2 * LENGTH - 1) if any_length else None
            except FAILURES as error:
                failure = failure or summary(error)
            else:
                return Trace(tried, batches, runs, longer, filler)
    raise ModelError(
        f"the network fails on inputs of the shapes that it declares: {failure}; "
        f"{RE_EXPORT}, and with its other axes fixed"
    )
