"""Splits each product with weights, and each sum, into parts of wider scopes.

1. `concat(u, i, c) @ W` is `u @ Wu + i @ Wi + c @ Wc`: first layers, and FM's sums.
2. `(a + b) @ W` is `a @ W + b @ W`, unless `a` and `b` are exact and could cancel.
3. `(a * k) @ W` is `a @ (k W)` for a constant `k`, and `(a @ V) @ W` is `a @ (V W)`.
4. `(a * s) @ W` is `(a @ W) * s` if `s` is one number. With 2, DCN's cross layers become scalars.
5. `(q * K) @ W` is `q @ M` for a vector `q`, with `M` built from `K` and `W`. In DIN that happens
   once per request. It also turns weighted sums and dot products into matrix products.

Each rule is tried all the way down, and kept only if it lowers the cost per candidate.
"""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from shortlist.compiler.network.analysis.costs import is_stored, online_cost
from shortlist.compiler.network.passes.fold_scales import constant_factor
from shortlist.compiler.network.passes.regroup_sums import total
from shortlist.compiler.network.terms.algebra import (
    apply,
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
from shortlist.compiler.network.terms.term import STAGES, Term, fingerprint
from shortlist.inputs.frame import Array

DEPTH = 32
"""How many rules may be applied inside one another."""
ATTEMPTS = 400
"""How many products may be tried for one of the source's, so that compile time stays linear."""
LARGEST_MATRIX = 1 << 20
"""The most elements of a matrix that is built per request."""

Addends = list[Term]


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
            self._best[key] = _cheapest(options)
        return self._best[key]

    def _by_columns(self, x: Term, weights: Array, depth: int) -> Iterator[Addends]:
        """Rule 1: by scope and, where that leaves several tensors side by side, by tensor."""
        width = x.shape[-1]
        stages = STAGES[np.bitwise_or.reduce(x.elements.reshape(-1, width), axis=0)]
        groupings = [stages]
        if x.op == "view" and len(x.args) > 1:
            tensors = stages.copy()
            for at, (part, mask, _) in enumerate(owners(x.args, x.data)):
                if part.op in ("map", "linear") and not is_stored(part):
                    tensors[mask.reshape(-1, width).all(axis=0)] = -1 - at
            groupings.append(tensors)
        for labels in groupings:
            groups = [np.flatnonzero(labels == label) for label in np.unique(labels)]
            if len(groups) > 1:
                index = positions(x.shape)
                yield [
                    part
                    for columns in groups
                    for part in self.split(take(x, index[..., columns]), weights[columns], depth)
                ]
                return

    def _through(self, x: Term, weights: Array, depth: int) -> Iterator[Addends]:
        operator, args = operands(x)
        inner = unwrapped(x)
        if operator in ("Add", "Sub"):
            if all(arg.exact or not arg.varies for arg in args):
                return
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
            if operator == "Mul" and args[0] is not args[1]:
                yield from self._factors(operator, args[1], args[0], weights, depth)

    def _factors(
        self, operator: str, x: Term, factor: Term, weights: Array, depth: int
    ) -> Iterator[Addends]:
        if len(x.shape) - 1 in steady(factor):
            scalar = take(factor, positions(x.shape)[..., :1])
            yield [apply(operator, total(self.split(x, weights, depth), set()), scalar)]
        elif operator == "Mul" and _is_vector(steady(factor), x) and not factor.shared:
            yield from _as_product(factor, x, weights)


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
