"""Lifts arithmetic. Each rule gets a node's operands for one row, and gives its result."""

import string
from collections.abc import Sequence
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
from shortlist.compiler.network.terms.lift_reductions import REDUCTION_RULES, Rule, summed
from shortlist.compiler.network.terms.lift_windows import WINDOW_RULES
from shortlist.compiler.network.terms.term import Operator, Term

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
    known = exponent.op == "constant" and exponent.size == 1
    if known and exponent.data.item() in (2, 3):
        return reduce(partial(apply, "Mul"), [base] * int(exponent.data.item()))
    if known and base.dtype.kind == "f" and exponent.data.item() in (0.5, -0.5):
        root = apply("Sqrt", base)
        return root if exponent.data.item() > 0 else apply("Reciprocal", root)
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


def einsum_letters(node: ir.Node, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The axes of each operand and of the result. Digits stand for those of an ellipsis."""
    given, arrow, result = (
        node.attributes.get_string("equation", "").replace(" ", "").partition("->")
    )
    words = given.split(",")
    extra = [
        rank + 3 - len(word) if "..." in word else 0
        for word, rank in zip(words, ranks, strict=True)
    ]
    dots = string.digits[: max(extra)]
    if not arrow:
        result = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    spelled = [w.replace("...", dots[len(dots) - n :]) for w, n in zip(words, extra, strict=True)]
    return spelled, result.replace("...", dots)


def _einsum(node: ir.Node, args: Sequence[Term], dtype: np.dtype[Any]) -> Term | None:
    """As sums and matrix products, two operands at a time. A diagonal is not lifted."""
    words, result = einsum_letters(node, [len(arg.shape) for arg in args])
    if dtype.kind != "f" or any(len(set(word)) < len(word) for word in words):
        return None
    x, letters = _keeping(args[0], words[0], "".join([*words[1:], result]))
    for at in range(1, len(args)):
        later = "".join([*words[at + 1 :], result])
        y, others = _keeping(args[at], words[at], letters + later)
        x, letters = _contracted(x, letters, y, others, later)
    return transpose(x, [letters.index(letter) for letter in result])


def _keeping(x: Term, letters: str, needed: str) -> tuple[Term, str]:
    """Summed along the axes that nothing else has."""
    kept = [at for at, letter in enumerate(letters) if letter in needed]
    if len(kept) < len(letters):
        total = summed(x, [at for at in range(len(letters)) if at not in kept])
        x = reshape(total, tuple(x.shape[at] for at in kept))
    return x, "".join(letters[at] for at in kept)


def _contracted(x: Term, first: str, y: Term, second: str, needed: str) -> tuple[Term, str]:
    sizes = dict(sorted(zip(first + second, x.shape + y.shape, strict=True)))
    stack = [letter for letter in first if letter in second and letter in needed]
    inner = [letter for letter in first if letter in second and letter not in needed]
    rows = [letter for letter in first if letter not in second]
    columns = [letter for letter in second if letter not in first]

    def grouped(term: Term, word: str, *groups: list[str]) -> Term:
        whole = broadcast(term, tuple(sizes[letter] for letter in word))
        moved = transpose(whole, [word.index(letter) for group in groups for letter in group])
        return reshape(moved, tuple(prod(sizes[letter] for letter in group) for group in groups))

    found = matmul(grouped(x, first, stack, rows, inner), grouped(y, second, stack, inner, columns))
    order = stack + rows + columns
    return reshape(found, tuple(sizes[letter] for letter in order)), "".join(order)


RULES: dict[str, Rule] = {
    **dict.fromkeys(_ELEMENTWISE.split(), _elementwise),
    **dict.fromkeys(["Sum", "Min", "Max"], _variadic),
    **dict.fromkeys(["Cast", "CastLike"], _cast),
    **REDUCTION_RULES,
    **WINDOW_RULES,
    "Pow": _power,
    "Clip": _clip,
    "Dropout": lambda _, args, __: None if args[2:] and args[2] and args[2].data.any() else args[0],
    "BatchNormalization": _batch_norm,
    "Einsum": _einsum,
    "Gemm": _gemm,
    "MatMul": lambda _, args, __: matmul(*args),
}
