"""Follows a constant attention mask, so that what it hides no longer counts as a dependency.

Under a causal mask the history never sees the candidate, and all its layers are per-request work.

1. `Where` on a constant condition is a choice of elements.
2. Minus infinity stays so when something is added or taken away, its `Exp` is 0, and so is any
   multiple of that.
3. Rows of a product that are 0 wherever the other operand is the candidate's leave that part out.
"""

from collections.abc import Sequence

import numpy as np

from shortlist.compiler.network.terms.algebra import constant, product, rewrite, take, view
from shortlist.compiler.network.terms.indices import positions
from shortlist.compiler.network.terms.term import Term, shared_elements, source_index, sources
from shortlist.inputs.frame import Array


def fold_masks(roots: Sequence[Term]) -> list[Term]:
    return rewrite(roots, _fold)


def _fold(term: Term, _: set[Term]) -> Term:
    if term.dtype.kind != "f":
        return term
    if term.op == "product":
        return _without_zeros(term)
    index = positions(term.shape)
    if term.operator == "Where" and term.args[0].op == "constant":
        return view(term.args[1:], index + term.size * ~term.args[0].data)
    if term.operator in ("Add", "Sub", "Exp"):
        masking = term.args if term.operator == "Add" else term.args[:1]
        hidden = np.any([_holds(arg, -np.inf) for arg in masking], axis=0)
    elif term.operator == "Mul" and any(_is_exp(arg) for arg in term.args):
        hidden = np.any([_holds(arg, 0) for arg in term.args if _is_exp(arg)], axis=0)
    else:
        return term
    value = constant(np.array([-np.inf if term.operator in ("Add", "Sub") else 0], term.dtype))
    return view([term, value], np.where(hidden, term.size, index)) if hidden.any() else term


def _is_exp(term: Term) -> bool:
    """Any other zero is left alone, because a NaN times it must stay a NaN."""
    return any(part.operator == "Exp" for part in sources(term))


def _holds(term: Term, value: float) -> Array:
    """Which elements are known to be this."""
    parts = [
        part.data.ravel() == value if part.op == "constant" else np.zeros(part.size, bool)
        for part in sources(term)
    ]
    return np.asarray(np.concatenate(parts)[source_index(term)])


def _without_zeros(term: Term) -> Term:
    left, right = term.args
    shared = shared_elements(right).all(axis=(0, 2))
    blind = _holds(left, 0)[:, :, ~shared].all(axis=(0, 2))
    if shared.all() or not shared.any() or not blind.any():
        return term
    rows = take(left, positions(left.shape)[:, blind][:, :, shared])
    shape = (*rows.shape[:2], right.shape[2])
    part = product(rows, take(right, positions(right.shape)[:, shared]), shape)
    index = positions((*left.shape[:2], right.shape[2]))
    index[:, blind] = term.size + positions(shape)
    return view([term, part], index.reshape(term.shape))
