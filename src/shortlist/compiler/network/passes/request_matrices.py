"""Moves the per-request factors of a layer's input into its weights.

`(a * s) @ W` with a per-request `s` is `a @ M`. That pays if `a` repeats its elements, as the item
field does in bilinear pairs with every user field: `M` needs a row only for each distinct one.
"""

from collections.abc import Iterator, Sequence
from functools import partial, reduce

import numpy as np

from shortlist.compiler.network.terms.algebra import (
    apply,
    broadcast,
    constant,
    linear,
    operands,
    product,
    reshape,
    steady,
    take,
    view,
)
from shortlist.compiler.network.terms.indices import positions
from shortlist.compiler.network.terms.term import Term, Varies, source_index, sources
from shortlist.inputs.frame import Array

LARGEST_MATRIX = 1 << 20
"""The most elements of a matrix that is built per request."""


def factors(x: Term, depth: int = 2) -> list[Term]:
    """Terms of its shape whose product it is. Where it has fewer factors, the others are 1."""
    pairs = [_two_factors(part) for part in sources(x)] if depth else []
    if not any(pairs):
        return [x]
    filled = (
        pair or (part, constant(np.ones(part.shape, x.dtype)))
        for pair, part in zip(pairs, sources(x), strict=True)
    )
    sides = (view(parts, source_index(x)) for parts in zip(*filled, strict=True))
    return [factor for side in sides for factor in factors(side, depth - 1)]


def _two_factors(term: Term) -> tuple[Term, Term] | None:
    if term.stage != Varies.CANDIDATE:
        return None
    if term.operator == "Mul":
        return term.args[0], term.args[1]
    operator, args = operands(term.args[0]) if term.op == "linear" else ("", [])
    for x, scale in (args, args[::-1]) if operator == "Mul" else ():
        if len(x.shape) - 1 in steady(scale):
            layer = linear(x, term.data)
            scale = broadcast(take(scale, positions(x.shape)[..., :1]), layer.shape)
            return reshape(layer, term.shape), reshape(scale, term.shape)
    return None


def with_request_matrix(parts: Sequence[Term], weights: Array) -> Iterator[Term]:
    """The layer on the product of these vectors, if that pays."""
    shared, own = ([part for part in parts if part.shared == side] for side in (True, False))
    if not own or not any(part.varies for part in shared):
        return
    keys = np.stack([source_index(part).ravel() for part in own], axis=1)
    places = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    counts, n = np.bincount(places), weights.shape[1]
    few = 2 * len(counts) <= len(places) and len(counts) * counts.max() <= 2 * len(places)
    if few and len(counts) * n <= LARGEST_MATRIX:
        # A row for each distinct element: the columns that hold it, padded with its last.
        steps = np.arange(counts.max())
        order = (np.cumsum(counts) - counts)[:, None] + np.minimum(steps, counts[:, None] - 1)
        columns = np.argsort(places, kind="stable")[order]
        stacked = constant(weights[columns] * (steps < counts[:, None])[..., None])
        matrix = product(_product_at(shared, columns[:, None]), stacked, (1, len(counts), n))
        row = reshape(_product_at(own, columns[:, 0]), (1, 1, len(counts)))
        yield product(row, matrix, (*parts[0].shape[:-1], n))


def _product_at(parts: Sequence[Term], index: Array) -> Term:
    return reduce(partial(apply, "Mul"), (take(part, index) for part in parts))
