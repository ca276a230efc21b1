"""Lifts the operators that only move elements, by running them on the elements' numbers.

That both gives the view, and proves that no element moves to another row.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from shortlist.compiler.network.analysis.trace import RowAxis, Trace
from shortlist.compiler.network.terms.indices import Shape, positions
from shortlist.inputs.frame import Array

Move = Callable[[ir.Node, list[Array], Sequence[Shape]], list[Array]]
_TO_THE_END = 2**31 - 1


def _axis(node: ir.Node) -> int:
    return node.attributes.get_int("axis", 0)


def _slice(_: ir.Node, inputs: list[Array], __: Sequence[Shape]) -> list[Array]:
    data, starts, ends, axes, steps = [*inputs, None, None][:5]
    assert data is not None and starts is not None and ends is not None
    cuts = [slice(None)] * data.ndim
    for at, axis in enumerate(range(len(starts)) if axes is None else axes):
        cuts[axis] = slice(int(starts[at]), int(ends[at]), 1 if steps is None else int(steps[at]))
    return [data[tuple(cuts)]]


def _split(node: ir.Node, inputs: list[Array], shapes: Sequence[Shape]) -> list[Array]:
    return np.split(inputs[0], np.cumsum([s[_axis(node)] for s in shapes[:-1]]), _axis(node))


def _gather_nd(node: ir.Node, inputs: list[Array], shapes: Sequence[Shape]) -> list[Array]:
    data, index = inputs
    batch = np.indices(index.shape[:-1], sparse=True)[: node.attributes.get_int("batch_dims", 0)]
    return [np.asarray(data[(*batch, *np.moveaxis(index, -1, 0))])]


def _gather_elements(node: ir.Node, inputs: list[Array], _: Sequence[Shape]) -> list[Array]:
    data, index = inputs
    places: list[Array] = list(np.indices(index.shape, sparse=True))
    places[_axis(node)] = index
    return [data[tuple(places)]]


MOVES: dict[str, Move] = {
    **dict.fromkeys(
        ["Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"],
        lambda _, inputs, shapes: [inputs[0].reshape(shapes[0])],
    ),
    "Transpose": lambda node, inputs, _: [inputs[0].transpose(node.attributes.get_ints("perm"))],
    "Expand": lambda _, inputs, shapes: [np.broadcast_to(inputs[0], shapes[0])],
    "Tile": lambda _, inputs, __: [np.tile(inputs[0], inputs[1])],
    "Concat": lambda node, inputs, _: [np.concatenate(inputs, _axis(node))],
    "Gather": lambda node, inputs, _: [np.asarray(inputs[0].take(inputs[1], _axis(node)))],
    "GatherND": _gather_nd,
    "GatherElements": _gather_elements,
    "Slice": _slice,
    "Split": _split,
}


def moved_indices(node: ir.Node, layouts: Sequence[RowAxis], trace: Trace) -> list[Array] | None:
    """For each output, the view of the first inputs, which have `layouts`. None if rows mix."""
    if node.op_type == "Slice" and _cuts_batch(node, layouts[0], trace):
        return None
    starts = np.cumsum([0, *(np.prod(layout.shape, dtype=int) for layout in layouts)])
    total = max(int(starts[-1]), 1)
    found: list[Array] = []
    for run, rows in enumerate(trace.batches):
        inputs = [_numbered(*pair, rows, total) for pair in zip(layouts, starts, strict=False)]
        for value in node.inputs[len(layouts) :]:
            inputs.append(None if value is None else trace.tensors(value)[run])  # type: ignore[arg-type]
        shapes = [trace.tensors(value)[run].shape for value in node.outputs]
        found = []
        for value, moved in zip(
            node.outputs, MOVES[node.op_type](node, inputs, shapes), strict=True
        ):
            layout = trace.layout(value)
            if layout is None or moved.shape != shapes[len(found)]:
                return None
            if not run and layout.axis is not None:
                trace.turns[value] = _turns(moved // total, layout.shape, layout.axis)
                layout = replace(layout, turns=trace.turns[value])
            owner, index = np.divmod(layout.split(moved, rows), total)
            row = np.arange(rows).reshape(-1, *[1] * len(layout.shape))
            if not ((owner == row) | (owner == -1)).all() or not (index == index[0]).all():
                return None
            found.append(np.asarray(index[0]))
    return found


def _numbered(layout: RowAxis, start: int, rows: int, total: int) -> Array:
    """Each element's row times `total`, plus its place. What all rows share has row -1."""
    places = positions(layout.shape) + start
    if layout.axis is None:
        return np.asarray(places - total)
    return layout.join(np.stack([places + row * total for row in range(rows)]))


def _turns(owners: Array, shape: Shape, axis: int) -> int:
    """A guess from where the second of two rows starts, which the caller then checks."""
    second = np.nonzero(owners == 1)[axis]
    length = int(second.min()) if len(second) else 0
    return shape[axis] // length if length and shape[axis] % length == 0 else 1


def _cuts_batch(node: ir.Node, layout: RowAxis, trace: Trace) -> bool:
    """`x[:100]` moves nothing in a small batch, so a trace alone would not show it."""
    _, _, ends, axes = [*node.inputs, None][:4]
    assert ends is not None
    first, last = trace.tensors(ends)[0], trace.tensors(ends)[-1]
    sliced = range(len(first)) if axes is None else trace.tensors(axes)[0] % len(layout.shape)
    return any(
        axis == layout.axis and first[at] == last[at] < _TO_THE_END
        for at, axis in enumerate(sliced)
    )
