"""Computes each part of a tensor in its own scope, where scopes differ along an axis.

1. The elements of a wider scope than their term's become terms of their own: the history's keys
   and values in a sequence that ends with the candidate, or the user's fields in a LayerNorm.
2. A matrix product is cut where an operand turns from the request's values to the candidate's, so
   that the request's part is one matrix for all candidates.

`drop_unused` then shrinks what remains of the term.
"""

from collections.abc import Sequence

import numpy as np

from shortlist.compiler.network.terms.algebra import (
    NARROWABLE,
    apply,
    product,
    reshape,
    rewrite,
    take,
    view,
)
from shortlist.compiler.network.terms.indices import marked_positions, positions
from shortlist.compiler.network.terms.term import STAGES, Term, Varies, shared_elements

LEAST_WORK = 512
"""Of the part that moves. For less, a term of its own costs more than it saves."""


def split_scopes(roots: Sequence[Term]) -> list[Term]:
    return rewrite(roots, _split)


def _split(term: Term, _: set[Term]) -> Term:
    if term.op not in NARROWABLE or term.stage not in (Varies.CANDIDATE, Varies.CONTEXT):
        return term
    if term.op == "product" and not term.shared:
        return _cut(term.args[0], term.args[1], term.shape)
    each = term.args[0].shape[-1] if term.op in ("linear", "maximum") else 1
    stages, parts, index = STAGES[term.elements], [term], positions(term.shape)
    for stage in np.unique(stages[stages != term.stage]):
        mask = stages == stage
        if np.count_nonzero(mask) * each >= LEAST_WORK:
            index[mask] = np.arange(np.count_nonzero(mask)) + sum(part.size for part in parts)
            parts.append(take(term, marked_positions(mask)))
    return view(parts, index)


def _cut(left: Term, right: Term, shape: tuple[int, ...]) -> Term:
    """Rule 2, along the rows, the columns or the inner axis."""
    (count, rows, _), columns = left.shape, right.shape[2]
    whole = (count, rows, columns)
    for operand, axis in ((right, 2), (left, 1), (right, 1), (left, 2)):
        others = tuple(at for at in range(3) if at != axis)
        shared = shared_elements(operand).all(axis=others)
        if shared.all() or operand.size * shared.mean() < LEAST_WORK:
            continue
        groups = [np.flatnonzero(shared), np.flatnonzero(~shared)]
        if (operand is right) == (axis == 1):
            halves = (_cut(_along(left, at, 2), _along(right, at, 1), whole) for at in groups)
            return reshape(apply("Add", *halves), shape)
        parts, index = list[Term](), positions(whole)
        for at in groups:
            size = (count, rows, len(at)) if axis == 2 else (count, len(at), columns)
            pair = (left, _along(right, at, 2)) if axis == 2 else (_along(left, at, 1), right)
            index[(slice(None),) * axis + (at,)] = positions(size) + sum(p.size for p in parts)
            parts.append(_cut(*pair, size))
        return view(parts, index.reshape(shape))
    return product(left, right, shape)


def _along(term: Term, chosen: np.ndarray, axis: int) -> Term:
    return take(term, positions(term.shape).take(chosen, axis))
