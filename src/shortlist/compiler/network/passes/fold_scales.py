"""Folds a constant factor, such as a BatchNorm's, into the weights before it.

1. `(x @ W) * s` is `x @ (W * s)`, if `s` is the same for every row of `x`.
2. `(y + b) * s` is `y * s + b * s`, if rule 1 then applies.

It does not rewrite a value that something else needs unscaled: that would compute it twice.
"""

from collections.abc import Sequence

import numpy as np

from shortlist.compiler.network.terms.algebra import (
    apply,
    constant,
    linear,
    reshape,
    rewrite,
    unwrapped,
)
from shortlist.compiler.network.terms.term import Term
from shortlist.inputs.frame import Array


def fold_scales(roots: Sequence[Term]) -> list[Term]:
    return rewrite(roots, _fold)


def _fold(term: Term, needed: set[Term]) -> Term:
    if term.dtype.kind != "f" or (found := constant_factor(term.operator, term.args)) is None:
        return term
    return _scaled(*found, needed) or term


def constant_factor(operator: str, args: Sequence[Term]) -> tuple[Term, Array] | None:
    """The operand and the finite factor, if the operator multiplies or divides by a constant."""
    if operator not in ("Mul", "Div"):
        return None
    x, factor = args[::-1] if operator == "Mul" and args[0].op == "constant" else args
    if factor.op != "constant":
        return None
    with np.errstate(all="ignore"):
        values = factor.data if operator == "Mul" else 1 / factor.data
    return (x, np.asarray(values)) if np.isfinite(values).all() else None


def _scaled(term: Term, factor: Array, needed: set[Term]) -> Term | None:
    core = unwrapped(term)
    if core in needed:
        return None
    if core.op == "linear":
        rows = factor.reshape(-1, core.data.shape[1])
        if (rows == rows[0]).all():
            return reshape(linear(core.args[0], core.data * rows[0]), term.shape)
    if core.operator == "Add":
        factor = factor.reshape(core.shape)
        for x, bias in (core.args, core.args[::-1]):
            if bias.op == "constant" and (inner := _scaled(x, factor, needed)) is not None:
                return reshape(apply("Add", inner, constant(bias.data * factor)), term.shape)
    return None
