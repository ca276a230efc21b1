"""Lifts sums, maxima, softmax and normalisation, as products with ones and elementwise steps.

Spelled out like this, they are split by the same rules as any layer.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np
import onnx_ir as ir

from shortlist.compiler.network.terms.algebra import (
    apply,
    constant,
    linear,
    maximum,
    reshape,
    transpose,
)
from shortlist.compiler.network.terms.term import Term

Rule = Callable[[ir.Node, Sequence[Any], np.dtype[Any]], Term | None]
"""It gets None for an input that is left out, and gives None if it does not apply."""


def reduced_axes(node: ir.Node, args: Sequence[Any]) -> list[int]:
    rank = len(args[0].shape)
    given = args[1].data.ravel().tolist() if len(args) > 1 and args[1] is not None else []
    axes = given or node.attributes.get_ints("axes")
    if not axes and node.attributes.get_int("noop_with_empty_axes"):
        return []
    return sorted(axis % rank for axis in axes or range(rank))


def summed(x: Term, axes: Sequence[int]) -> Term:
    """The axes stay, with a length of one."""
    return _reduced(x, axes, lambda rows: linear(rows, np.ones((rows.shape[-1], 1), x.dtype)))


def _largest(x: Term, axes: Sequence[int]) -> Term:
    return _reduced(x, axes, maximum)


def _reduced(x: Term, axes: Sequence[int], along_last: Callable[[Term], Term]) -> Term:
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    count = prod(x.shape[axis] for axis in axes)
    rows = reshape(transpose(x, [*kept, *axes]), (*(x.shape[axis] for axis in kept), count))
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return reshape(along_last(rows) if count > 1 else rows, shape)


def _mean(x: Term, axes: Sequence[int]) -> Term:
    return apply("Div", summed(x, axes), _number(prod(x.shape[axis] for axis in axes), x))


def _squares(x: Term, axes: Sequence[int]) -> Term:
    return summed(apply("Mul", x, x), axes)


def _number(value: float, like: Term) -> Term:
    return constant(np.array(value, like.dtype))


_REDUCTIONS: dict[str, Callable[[Term, Sequence[int]], Term]] = {
    "ReduceSum": summed,
    "ReduceMean": _mean,
    "ReduceMax": _largest,
    "ReduceMin": lambda x, axes: apply("Neg", _largest(apply("Neg", x), axes)),
    "ReduceSumSquare": _squares,
    "ReduceL1": lambda x, axes: summed(apply("Abs", x), axes),
    "ReduceL2": lambda x, axes: apply("Sqrt", _squares(x, axes)),
}


def _reduce(node: ir.Node, args: Sequence[Any], dtype: np.dtype[Any]) -> Term | None:
    if dtype.kind != "f":
        return None
    return _REDUCTIONS[node.op_type](args[0], reduced_axes(node, args))


def _softmax(node: ir.Node, args: Sequence[Term], dtype: np.dtype[Any]) -> Term | None:
    if dtype != np.float32:
        return None
    axes = [node.attributes.get_int("axis", -1) % len(args[0].shape)]
    shifted = apply("Sub", args[0], _largest(args[0], axes))
    total = summed(powers := apply("Exp", shifted), axes)
    if node.op_type == "LogSoftmax":
        return apply("Sub", shifted, apply("Log", total))
    return apply("Mul", powers, apply("Reciprocal", total))


def _layer_norm(node: ir.Node, args: Sequence[Any], dtype: np.dtype[Any]) -> Term | None:
    if dtype != np.float32:
        return None
    x, scale, shift = args[0], args[1], args[2] if len(args) > 2 else None
    axes = range(len(x.shape))[node.attributes.get_int("axis", -1) :]
    if node.op_type == "LayerNormalization":
        x = apply("Sub", x, _mean(x, axes))
    epsilon = _number(node.attributes.get_float("epsilon", 1e-5), x)
    spread = apply("Sqrt", apply("Add", _mean(apply("Mul", x, x), axes), epsilon))
    scaled = apply("Mul", apply("Mul", x, apply("Reciprocal", spread)), scale)
    return scaled if shift is None else apply("Add", scaled, shift)


REDUCTION_RULES: dict[str, Rule] = {
    **dict.fromkeys(_REDUCTIONS, _reduce),
    **dict.fromkeys(["Softmax", "LogSoftmax"], _softmax),
    **dict.fromkeys(["LayerNormalization", "RMSNormalization"], _layer_norm),
}
