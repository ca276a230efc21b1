"""Moves the elements of ONNX tensors with the fewest copies."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from shortlist.compiler.network.analysis.trace import RowAxis
from shortlist.compiler.network.emit.graph_writer import GraphWriter
from shortlist.compiler.network.terms.indices import (
    Shape,
    as_transpose,
    block_length,
    compact,
    distinct,
)
from shortlist.inputs.frame import Array
from shortlist.runtime.network.settings import ROWS


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: Shape
    """Without the first axis."""
    wide: bool
    """Whether the first axis has a row per candidate. Otherwise it has one row."""


class TensorMover:
    def __init__(self, writer: GraphWriter) -> None:
        self._writer = writer
        self._origins: dict[str, Tensor] = {}
        self.widest = 1
        """The most elements that one candidate has in a tensor."""

    def constant(self, values: Array) -> Tensor:
        return Tensor(self._writer.constant(values[None]), values.shape, False)

    def reshape(self, tensor: Tensor, shape: Shape) -> Tensor:
        if tensor.wide:
            self.widest = max(self.widest, prod(shape))
        tensor = self._origins.get(tensor.name, tensor)
        if tensor.shape == shape:
            return tensor
        result = self.unstacked(tensor.name, shape, tensor.wide)
        self._origins[result.name] = tensor
        return result

    def stacked(self, tensor: Tensor, width: int) -> str:
        """The rows of all candidates as one matrix."""
        return (
            self.reshape(tensor, (width,)).name
            if prod(tensor.shape) == width
            else self.unstacked(tensor.name, (width,), True).name
        )

    def unstacked(self, name: str, shape: Shape, wide: bool) -> Tensor:
        sizes = self._writer.constant([-1 if wide else 1, *shape])
        return Tensor(self._writer.node("Reshape", name, sizes), shape, wide)

    def widen(self, tensor: Tensor) -> Tensor:
        """Give it a row per candidate."""
        if tensor.wide:
            return tensor
        writer = self._writer
        sizes = writer.input(ROWS, np.dtype(np.int64), [1])
        if tensor.shape:
            sizes = writer.node("Concat", sizes, writer.constant([1] * len(tensor.shape)), axis=0)
        return Tensor(writer.node("Expand", tensor.name, sizes), tensor.shape, True)

    def pick(self, parts: Sequence[Tensor], index: Array) -> Tensor:
        """A view. The result has the index's elements in order, but maybe not its shape."""
        least = compact(index)
        if least.size < index.size:
            small = self.reshape(self.pick(parts, least), least.shape)
            name = self._writer.node("Expand", small.name, self._writer.constant([1, *index.shape]))
            return Tensor(name, index.shape, small.wide)
        starts = np.cumsum([0, *(prod(part.shape) for part in parts)])
        owner = np.asarray(np.searchsorted(starts, index, side="right") - 1)
        used = distinct(owner)[0]
        if len(used) == 1:
            return self._pick_from(parts[used[0]], np.asarray(index - starts[used[0]]))
        for grid, cells in ((owner.ravel(), index.ravel()), (owner, index)):
            for axis in range(grid.ndim):
                along = np.moveaxis(grid, axis, -1).reshape(-1, grid.shape[axis])
                cuts = np.flatnonzero(np.diff(along[0])) + 1
                if (along == along[0]).all() and len(cuts) < 2 * len(used):
                    pieces = np.split(cells, cuts, axis)
                    return self.concat(
                        [self.reshape(self.pick(parts, p), p.shape) for p in pieces], axis
                    )
        joined = self.concat([self.reshape(part, (prod(part.shape),)) for part in parts], 0)
        return self._pick_from(joined, index)

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        if len(parts) == 1:
            return parts[0]
        wide = any(part.wide for part in parts)
        names = [(self.widen(part) if wide else part).name for part in parts]
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return Tensor(self._writer.node("Concat", *names, axis=1 + axis), tuple(shape), wide)

    def _pick_from(self, tensor: Tensor, index: Array) -> Tensor:
        writer, size, flat = self._writer, prod(tensor.shape), index.ravel()
        if (np.diff(flat) == 1).all():
            if flat.size == size:
                return tensor
            bounds = [writer.constant([int(at)]) for at in (flat[0], flat[-1] + 1, 1)]
            name = writer.node("Slice", self.reshape(tensor, (size,)).name, *bounds)
            return Tensor(name, flat.shape, tensor.wide)
        if flat.size == size and (found := as_transpose(index)) is not None:
            shape, order = found
            name = writer.node(
                "Transpose", self.reshape(tensor, shape).name, perm=[0, *(1 + at for at in order)]
            )
            return Tensor(name, tuple(shape[at] for at in order), tensor.wide)
        block = block_length(flat, size)
        blocks = self.reshape(tensor, (size // block, block))
        name = writer.node("Gather", blocks.name, writer.constant(flat[::block] // block), axis=1)
        return Tensor(name, (flat.size // block, block), tensor.wide)

    def to_source(self, tensor: Tensor, layout: RowAxis, wide: bool) -> str:
        """The tensor as the source's nodes take it, for all candidates or for one row."""
        writer, (shape, axis) = self._writer, (layout.shape, layout.axis)
        if axis == 0 and shape[0] == 1:
            tensor = tensor if -1 in tensor.shape else self.reshape(tensor, shape[1:])
            return (self.widen(tensor) if wide else tensor).name
        if axis is None:
            if -1 in tensor.shape and len(shape) > len(tensor.shape):
                return tensor.name
            if -1 in tensor.shape:
                return writer.node("Squeeze", tensor.name, writer.constant([0]))
            return writer.node("Reshape", tensor.name, writer.constant(shape))
        tensor = self.reshape(tensor, (layout.outer, layout.inner))
        name = (self.widen(tensor) if wide else tensor).name
        name = writer.node("Transpose", name, perm=[1, 0, 2]) if tensor.shape[0] > 1 else name
        return writer.node(
            "Reshape", name, writer.constant([*shape[:axis], -1, *shape[axis + 1 :]])
        )

    def from_source(self, name: str, layout: RowAxis, wide: bool) -> Tensor:
        shape, axis = layout.shape, layout.axis
        if axis == 0 and shape[0] == 1:
            return Tensor(name, shape[1:], wide)
        outer, inner = layout.outer, layout.inner
        if outer == 1:
            return self.unstacked(name, shape, wide)
        name = self._writer.node("Reshape", name, self._writer.constant([outer, -1, inner]))
        return Tensor(self._writer.node("Transpose", name, perm=[1, 0, 2]), (outer, inner), wide)
