"""Splits each product with weights, and each sum, into parts of wider scopes.

1. `concat(u, i, c) @ W` is `u @ Wu + i @ Wi + c @ Wc`: first layers, and FM's sums.
2. `(a + b) @ W` is `a @ W + b @ W`, unless `a` and `b` are exact and could cancel.
3. `(a * k) @ W` is `a @ (k W)` for a constant `k`, and `(a @ V) @ W` is `a @ (V W)`.
4. `(a * s) @ W` is `(a @ W) * s` if `s` is one number. With 2, DCN's cross layers become scalars.
5. `(q * K) @ W` is `q @ M` for a vector `q`, with `M` built from `K` and `W`. In DIN that happens
   once per request. It also turns weighted sums and dot products into matrix products.
6. Where `x` repeats a column, the weights' rows are added. `request_matrices.py` goes further.
7. `x - m` for one number `m`, as in LayerNorm, is `(x - c) + (c - m)` with `c` the mean of each
   scope's columns. Its layers and its sum of squares then split, and nothing large cancels.

Each rule is tried all the way down, and kept only if it lowers the cost per candidate.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from shortlist.compiler.network.analysis.costs import is_stored, online_cost
from shortlist.compiler.network.passes.fold_scales import constant_factor
from shortlist.compiler.network.passes.regroup_sums import total
from shortlist.compiler.network.passes.request_matrices import (
    LARGEST_MATRIX,
    factors,
    with_request_matrix,
)
from shortlist.compiler.network.terms.algebra import (
    apply,
    concat,
    constant,
    linear,
    operands,
    owners,
    product,
    reshape,
    rewrite,
    steady,
    take,
    unwrapped,
)
from shortlist.compiler.network.terms.indices import positions, steady_axes
from shortlist.compiler.network.terms.term import STAGES, Term, Varies, fingerprint
from shortlist.inputs.frame import Array

DEPTH = 32
"""How many rules may be applied inside one another."""
ATTEMPTS = 400
"""How many products may be tried for one of the source's, so that compile time stays linear."""
MOST_TENSORS = 16
"""How many tensors side by side may each be tried on its own."""

Addends = list[Term]


class _ScopeGroup(NamedTuple):
    """The columns of one scope in `x - m`, as rule 7 writes them."""

    columns: Array
    centred: Term
    offset: Term


def split_products(roots: Sequence[Term]) -> list[Term]:
    def rule(term: Term, _: set[Term]) -> Term:
        if term.op != "linear" or term.dtype.kind != "f":
            return term
        return total(_Splitter().split(term.args[0], term.data, DEPTH), set())

    return rewrite(roots, rule)


class _Splitter:
    def __init__(self) -> None:
        self._best: dict[Hashable, Addends] = {}

    def split(self, x: Term, weights: Array, depth: int) -> Addends:
        """The cheapest addends of `x @ weights`."""
        key = (x, fingerprint(weights))
        if key not in self._best:
            options = [[linear(x, weights)]]
            if x.varies and not is_stored(x) and depth and len(self._best) < ATTEMPTS:
                options += self._by_columns(x, weights, depth - 1)
                options += self._through(x, weights, depth - 1)
                if x.size == x.shape[-1] and not x.shared:
                    options += ([part] for part in with_request_matrix(factors(x), weights))
                options += self._without_repeats(x, weights, depth - 1)
            self._best[key] = _cheapest(options)
        return self._best[key]

    def _by_columns(self, x: Term, weights: Array, depth: int) -> Iterator[Addends]:
        """Rule 1: by scope, or else by its factors' scopes, or by the tensors side by side."""
        width, stages = x.shape[-1], _column_stages(x)
        groupings = [stages]
        if len(parts := factors(x)) > 1:
            groupings.append(np.sum([_column_stages(p) << 4 * n for n, p in enumerate(parts)], 0))
        if x.op == "view" and 1 < len(x.args) <= MOST_TENSORS:
            tensors = stages.copy()
            for at, (part, mask, _) in enumerate(owners(x.args, x.data)):
                if part.op in ("map", "linear") and not is_stored(part):
                    tensors[mask.reshape(-1, width).all(axis=0)] = -1 - at
            groupings.append(tensors)
        for labels in groupings:
            groups = [np.flatnonzero(labels == label) for label in np.unique(labels)]
            if len(groups) > 1:
                yield [
                    part
                    for columns in groups
                    for part in self.split(_columns(x, columns), weights[columns], depth)
                ]
                return

    def _through(self, x: Term, weights: Array, depth: int) -> Iterator[Addends]:
        operator, args = operands(x)
        inner = unwrapped(x)
        if operator in ("Add", "Sub") and all(arg.exact or not arg.varies for arg in args):
            return
        if (groups := _centred(x)) is not None:
            yield from self._centred_layer(groups, weights, depth)
        elif operator == "Mul" and args[0] is args[1]:
            yield from _centred_squares(args[0], weights)
        elif operator in ("Add", "Sub"):
            second = weights if operator == "Add" else -weights
            yield self.split(args[0], weights, depth) + self.split(args[1], second, depth)
        elif operator == "Neg":
            yield self.split(args[0], -weights, depth)
        elif inner.op == "linear" and inner.data.shape[1] == x.shape[-1]:
            rows = reshape(inner.args[0], (*x.shape[:-1], len(inner.data)))
            merged = (inner.data.astype(np.float64) @ weights).astype(weights.dtype)
            yield self.split(rows, merged, depth)
        elif (scaled := constant_factor(operator, args)) and _is_vector(steady_axes(scaled[1]), x):
            factor = scaled[1].reshape(-1, x.shape[-1])[0]
            yield self.split(scaled[0], weights * factor[:, None], depth)
        elif operator in ("Mul", "Div"):
            yield from self._factors(operator, args[0], args[1], weights, depth)
            if operator == "Mul":
                yield from self._factors(operator, args[1], args[0], weights, depth)

    def _factors(
        self, operator: str, x: Term, factor: Term, weights: Array, depth: int
    ) -> Iterator[Addends]:
        if len(x.shape) - 1 in steady(factor):
            scalar = take(factor, positions(x.shape)[..., :1])
            yield [apply(operator, total(self.split(x, weights, depth), set()), scalar)]
        elif operator == "Mul" and _is_vector(steady(factor), x) and not factor.shared:
            yield from _as_product(factor, x, weights)

    def _without_repeats(self, x: Term, weights: Array, depth: int) -> Iterator[Addends]:
        """Rule 6."""
        if x.op != "view":
            return
        columns = x.data.reshape(-1, x.shape[-1])
        _, first, places = np.unique(columns[0], return_index=True, return_inverse=True)
        if len(first) < len(places) and (columns == columns[:, first[places]]).all():
            merged = np.zeros((len(first), weights.shape[1]))
            np.add.at(merged, places, weights)
            yield self.split(_columns(x, first), merged.astype(weights.dtype), depth)

    def _centred_layer(
        self, groups: Sequence[_ScopeGroup], weights: Array, depth: int
    ) -> Iterator[Addends]:
        """Rule 7."""
        if groups:
            sums = [weights[group.columns].sum(0, np.float64) for group in groups]
            offsets = concat([group.offset for group in groups])
            parts = [p for g in groups for p in self.split(g.centred, weights[g.columns], depth)]
            yield [linear(offsets, np.array(sums, weights.dtype)), *parts]


def _centred(x: Term) -> list[_ScopeGroup] | None:
    """None unless it is a vector minus one number, and empty if that vector has only one scope."""
    operator, args = operands(x)
    if operator != "Sub" or x.shape[-1] == 1 or not args[1].varies:
        return None
    if len(x.shape) - 1 not in steady(args[1]):
        return None
    stages, groups = _column_stages(args[0]), []
    for stage in np.unique(stages) if (stages != Varies.CANDIDATE).any() else ():
        columns = np.flatnonzero(stages == stage)
        part = _columns(args[0], columns)
        mean = linear(part, np.full((len(columns), 1), 1 / len(columns), x.dtype))
        offset = apply("Sub", mean, _columns(args[1], columns[:1]))
        groups.append(_ScopeGroup(columns, apply("Sub", part, mean), offset))
    return groups


def _centred_squares(x: Term, weights: Array) -> Iterator[Addends]:
    """Rule 7, for a sum of squares."""
    if (weights == weights[0]).all() and (groups := _centred(x)):
        offsets = concat([group.offset for group in groups])
        counts = np.array([[len(group.columns)] for group in groups], weights.dtype)
        within = [linear(apply("Mul", g.centred, g.centred), weights[g.columns]) for g in groups]
        yield [linear(apply("Mul", offsets, offsets), counts * weights[0]), *within]


def _columns(x: Term, columns: Array) -> Term:
    return take(x, positions(x.shape)[..., columns])


def _column_stages(x: Term) -> Array:
    stages: Array = STAGES[np.bitwise_or.reduce(x.elements.reshape(-1, x.shape[-1]), axis=0)]
    return stages


def _as_product(vector: Term, x: Term, weights: Array) -> Iterator[Addends]:
    """Rule 5."""
    k, n = weights.shape
    row = take(vector, positions((1, 1, k)))
    columns = take(x, positions(x.shape).reshape(-1, k).T[..., None])
    shape = (*x.shape[:-1], n)
    if x.shared and x.size * n <= LARGEST_MATRIX:
        matrix = apply("Mul", columns, constant(weights[:, None, :]))
        yield [product(row, reshape(matrix, (1, k, matrix.size // k)), shape)]
    elif n == 1:
        row = apply("Mul", row, constant(weights.ravel()))
        yield [product(row, reshape(columns, (1, k, x.size // k)), shape)]


def _is_vector(steady_along: frozenset[int], x: Term) -> bool:
    """Whether something of x's shape changes along the last axis only."""
    return steady_along >= set(range(len(x.shape) - 1))


def _cheapest(options: Sequence[Addends]) -> Addends:
    if len(options) == 1:
        return options[0]
    return min(options, key=lambda parts: online_cost([total(parts, set())]))
