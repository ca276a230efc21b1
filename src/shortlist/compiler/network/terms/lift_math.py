"""Lifts arithmetic. Each rule gets a node's operands for one row, and gives its result."""

import re
from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import prod
from typing import Any

import numpy as np
import onnx_ir as ir

from shortlist.compiler.network.terms.algebra import (
    apply,
    broadcast,
    constant,
    linear,
    product,
    reshape,
    transpose,
)
from shortlist.compiler.network.terms.term import Operator, Term

Rule = Callable[[ir.Node, Sequence[Any], np.dtype[Any]], Term | None]
"""It gets None for an input that is left out, and gives None if it does not apply."""

_ELEMENTWISE = """
Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor
Ceil Celu Cos Cosh Div Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish
IsInf IsNaN LeakyRelu Less LessOrEqual Log Mish Mod Mul Neg Not Or PRelu Reciprocal Relu Round Selu
Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Tan Tanh ThresholdedRelu Where Xor
"""


def _elementwise(node: ir.Node, args: Sequence[Term], dtype: np.dtype[Any]) -> Term:
    attributes = tuple(sorted((name, held.value) for name, held in node.attributes.items()))
    return apply(Operator(node.op_type, attributes), *args, dtype=dtype)


def _variadic(node: ir.Node, args: Sequence[Term], _: np.dtype[Any]) -> Term:
    return reduce(partial(apply, "Add" if node.op_type == "Sum" else node.op_type), args)


def _cast(_: ir.Node, args: Sequence[Term], dtype: np.dtype[Any]) -> Term:
    if args[0].dtype == dtype:
        return args[0]
    return apply(
        Operator("Cast", (("to", int(ir.DataType.from_numpy(dtype))),)), args[0], dtype=dtype
    )


def _power(_: ir.Node, args: Sequence[Term], __: np.dtype[Any]) -> Term:
    base, exponent = args
    if exponent.op == "constant" and exponent.size == 1 and exponent.data.item() == 2:
        return apply("Mul", base, base)
    return apply("Pow", base, exponent)


def _clip(_: ir.Node, args: Sequence[Any], __: np.dtype[Any]) -> Term:
    result: Term = args[0]
    for name, bound in zip(("Max", "Min"), args[1:], strict=False):
        result = result if bound is None else apply(name, result, bound)
    return result


def _batch_norm(node: ir.Node, args: Sequence[Term], dtype: np.dtype[Any]) -> Term | None:
    if node.attributes.get_int("training_mode") or any(a.op != "constant" for a in args[1:]):
        return None
    shape = (-1, *[1] * (len(args[0].shape) - 2))
    scale, shift, mean, variance = (a.data.astype(np.float64).reshape(shape) for a in args[1:])
    scale = scale / np.sqrt(variance + node.attributes.get_float("epsilon", 1e-5))
    # Centring comes first, as in the source: after scaling, a large mean would cancel badly.
    centred = apply("Add", args[0], constant((-mean).astype(dtype)))
    scaled = apply("Mul", centred, constant(scale.astype(dtype)))
    return apply("Add", scaled, constant(shift.astype(dtype)))


def _gemm(node: ir.Node, args: Sequence[Any], dtype: np.dtype[Any]) -> Term:
    left, right = (
        transpose(arg, (1, 0)) if node.attributes.get_int(flag) else arg
        for arg, flag in zip(args, ("transA", "transB"), strict=False)
    )
    alpha, beta = (
        constant(np.array(node.attributes.get_float(name, 1.0), dtype))
        for name in ("alpha", "beta")
    )
    result = apply("Mul", matmul(left, right), alpha)
    if len(args) < 3 or args[2] is None:
        return result
    return apply("Add", result, apply("Mul", args[2], beta))


def matmul(left: Term, right: Term) -> Term:
    """As numpy's, up to axes of length one."""
    left = reshape(left, (1, left.size)) if len(left.shape) == 1 else left
    right = reshape(right, (right.size, 1)) if len(right.shape) == 1 else right
    (m, k), n = left.shape[-2:], right.shape[-1]
    stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    flipped = (*range(len(stack)), len(stack) + 1, len(stack))
    if right.op == "constant" and right.size == k * n:
        return linear(left, right.data.reshape(k, n))
    if k == 1:
        return apply("Mul", left, right)
    if left.op == "constant" and left.size == m * k:
        columns = transpose(broadcast(right, (*stack, k, n)), flipped)
        return transpose(linear(columns, left.data.reshape(m, k).T), flipped)
    if right.size == k * n:
        return product(
            reshape(left, (1, left.size // k, k)), reshape(right, (1, k, n)), (*stack, m, n)
        )
    left, right = broadcast(left, (*stack, m, k)), broadcast(right, (*stack, k, n))
    count = prod(stack)
    return product(reshape(left, (count, m, k)), reshape(right, (count, k, n)), (*stack, m, n))


def _einsum(node: ir.Node, args: Sequence[Term], _: np.dtype[Any]) -> Term | None:
    """Of two operands, where it is a matrix product: each letter is in two or three places."""
    places = re.fullmatch(
        r"(\w*),(\w*)->(\w*)", node.attributes.get_string("equation", "").replace(" ", "")
    )
    if places is None or any(len(set(word)) < len(word) for word in places.groups()):
        return None
    first, second, result = places.groups()
    sizes = dict(zip(first + second, args[0].shape + args[1].shape, strict=True))
    broadcasts = args[0].shape != tuple(map(sizes.get, first))
    if broadcasts or not set(first) ^ set(second) <= set(result):
        return None
    stack = [letter for letter in result if letter in first and letter in second]
    rows = [letter for letter in first if letter not in second]
    inner = [letter for letter in first if letter not in result]
    columns = [letter for letter in second if letter not in first]

    def grouped(term: Term, word: str, *groups: list[str]) -> Term:
        moved = transpose(term, [word.index(letter) for group in groups for letter in group])
        return reshape(moved, tuple(prod(sizes[letter] for letter in group) for group in groups))

    left, right = (
        grouped(args[0], first, stack, rows, inner),
        grouped(args[1], second, stack, inner, columns),
    )
    order = stack + rows + columns
    found = reshape(matmul(left, right), tuple(sizes[letter] for letter in order))
    return transpose(found, [order.index(letter) for letter in result])


def reduced_axes(node: ir.Node, args: Sequence[Any]) -> list[int]:
    rank = len(args[0].shape)
    given = args[1].data.ravel().tolist() if len(args) > 1 and args[1] is not None else []
    axes = given or node.attributes.get_ints("axes")
    if not axes and node.attributes.get_int("noop_with_empty_axes"):
        return []
    return sorted(axis % rank for axis in axes or range(rank))


def _sum(node: ir.Node, args: Sequence[Any], dtype: np.dtype[Any]) -> Term | None:
    """A sum is a product with ones, so that the same algebra splits both."""
    if dtype.kind != "f":
        return None
    x, axes = args[0], reduced_axes(node, args)
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    count = prod(x.shape[axis] for axis in axes)
    rows = reshape(transpose(x, kept + axes), (*(x.shape[axis] for axis in kept), count))
    total = linear(rows, np.ones((count, 1), dtype)) if count > 1 else rows
    if node.op_type == "ReduceSum":
        return total
    return apply("Div", total, constant(np.array(count, dtype)))


RULES: dict[str, Rule] = {
    **dict.fromkeys(_ELEMENTWISE.split(), _elementwise),
    **dict.fromkeys(["Sum", "Min", "Max"], _variadic),
    **dict.fromkeys(["Cast", "CastLike"], _cast),
    **dict.fromkeys(["ReduceSum", "ReduceMean"], _sum),
    "Pow": _power,
    "Clip": _clip,
    "Dropout": lambda _, args, __: None if args[2:] and args[2] and args[2].data.any() else args[0],
    "BatchNormalization": _batch_norm,
    "Einsum": _einsum,
    "Gemm": _gemm,
    "MatMul": lambda _, args, __: matmul(*args),
}
