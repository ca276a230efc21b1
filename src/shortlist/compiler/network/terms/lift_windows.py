"""Lifts the operators that read a tensor at fixed places, with a constant beyond its edges."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.lib.stride_tricks import sliding_window_view

from shortlist.compiler.network.terms.algebra import apply, constant, linear, transpose, view
from shortlist.compiler.network.terms.indices import positions
from shortlist.compiler.network.terms.lift_reductions import Rule
from shortlist.compiler.network.terms.term import Term
from shortlist.inputs.frame import Array

LARGEST_WINDOWS = 1 << 17
"""The most elements in all windows of one row. Larger convolutions stay as they are."""


def _filled(x: Term, index: Array, value: float = 0) -> Term:
    """An index of `x.size` stands for the value."""
    return view([x, constant(np.array([value], x.dtype))], index)


def _padded(x: Term, pads: Sequence[int] | Array) -> Array:
    widths = np.reshape(pads, (2, -1)).T
    return np.pad(positions(x.shape), widths, constant_values=x.size)


def _known(args: Sequence[Any]) -> bool:
    return all(arg is None or arg.op == "constant" for arg in args[1:])


def _pad(node: ir.Node, args: Sequence[Any], _: np.dtype[Any]) -> Term | None:
    plain = node.attributes.get_string("mode", "constant") == "constant"
    if not (plain and _known(args)) or len(args) > 3 or args[1].data.min() < 0:
        return None
    value = args[2].data.item() if len(args) > 2 and args[2] is not None else 0
    return _filled(args[0], _padded(args[0], args[1].data), value)


def _triangle(node: ir.Node, args: Sequence[Any], _: np.dtype[Any]) -> Term | None:
    if not _known(args):
        return None
    x, diagonal = args[0], args[1].data.item() if len(args) > 1 and args[1] is not None else 0
    keep = np.triu if node.attributes.get_int("upper", 1) else np.tril
    return _filled(x, np.where(keep(np.ones(x.shape, bool), diagonal), positions(x.shape), x.size))


def _convolution(node: ir.Node, args: Sequence[Any], _: np.dtype[Any]) -> Term | None:
    """A layer on each window."""
    x, given = args[0], node.attributes
    plain = given.get_int("group", 1) == 1 and given.get_string("auto_pad", "NOTSET") == "NOTSET"
    if not (plain and _known(args)):
        return None
    weights, rank = args[1].data, len(x.shape) - 2
    pads = np.reshape(given.get_ints("pads") or [0] * 2 * rank, (2, rank))
    gaps, steps = (given.get_ints(name) or [1] * rank for name in ("dilations", "strides"))
    spans = [(size - 1) * gap + 1 for size, gap in zip(weights.shape[2:], gaps, strict=True)]
    index = _padded(x, np.pad(pads, ((0, 0), (2, 0))))
    windows = sliding_window_view(index, tuple(spans), axis=tuple(range(2, 2 + rank)))
    windows = windows[tuple(slice(None, None, step) for step in (1, 1, *steps, *gaps))]
    if windows.size > LARGEST_WINDOWS:
        return None
    rows = np.moveaxis(windows, 1, 1 + rank).reshape(len(index), *windows.shape[2:-rank], -1)
    result = linear(_filled(x, rows), weights.reshape(len(weights), -1).T)
    if len(args) > 2 and args[2] is not None:
        result = apply("Add", result, args[2])
    return transpose(result, [0, 1 + rank, *range(1, 1 + rank)])


WINDOW_RULES: dict[str, Rule] = {"Pad": _pad, "Trilu": _triangle, "Conv": _convolution}
