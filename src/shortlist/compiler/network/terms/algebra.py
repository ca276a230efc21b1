"""Builds terms in a normal form, so that the passes meet each pattern in one spelling.

1. A view reads computed terms, never other views.
2. A view of some elements of a map, lookup or product computes only those, if they have a wider
   scope. This is what follows a column's scope through the graph.
3. Nothing is computed along an axis on which it cannot change; the result is broadcast instead.
4. A map of rearranged arguments is the rearranged map, so that transposes cancel.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from shortlist.compiler.network.terms.indices import (
    Shape,
    compact,
    distinct,
    first_along,
    in_order,
    positions,
    squeezed,
    steady_axes,
)
from shortlist.compiler.network.terms.term import Operator, Term, make, ordered, reused, sources
from shortlist.inputs.frame import Array

NARROWABLE = ("map", "lookup", "linear", "product", "maximum")
"""The kinds of term of which some elements can be computed without the others."""


def constant(values: Array) -> Term:
    values = np.asarray(values)
    return make("constant", (), values.shape, values.dtype, values)


def view(parts: Sequence[Term], index: Array) -> Term:
    """The elements at `index` of the parts, flattened and laid end to end."""
    leaves, index = _through_views(parts, np.asarray(index))
    if all(leaf.op == "constant" for leaf in leaves):
        return constant(np.concatenate([leaf.data.ravel() for leaf in leaves])[index])
    if len(leaves) == 1 and _narrows(leaves[0], index):
        return _narrowed(leaves[0], index)
    for leaf, mask, picked in owners(leaves, index):
        if _narrows(leaf, picked):
            wanted, places = distinct(picked)
            index = index.copy()
            index[mask] = places + sum(other.size for other in leaves)
            return view([*leaves, _narrowed(leaf, wanted)], index)
    if len(leaves) == 1 and index.shape == leaves[0].shape and in_order(index):
        return leaves[0]
    return make("view", leaves, index.shape, leaves[0].dtype, index)


def take(term: Term, index: Array) -> Term:
    return view([term], index)


def reshape(term: Term, shape: Shape) -> Term:
    return term if term.shape == shape else take(term, positions(shape))


def broadcast(term: Term, shape: Shape) -> Term:
    if term.shape == shape:
        return term
    return take(term, np.broadcast_to(positions(term.shape), shape))


def transpose(term: Term, order: Sequence[int]) -> Term:
    return take(term, positions(term.shape).transpose(order))


def concat(parts: Sequence[Term]) -> Term:
    """Along the last axis."""
    starts = np.cumsum([0, *(part.size for part in parts)])
    pieces = [positions(part.shape) + at for part, at in zip(parts, starts, strict=False)]
    return view(parts, np.concatenate(pieces, axis=-1))


def apply(operator: str | Operator, *args: Term, dtype: np.dtype[Any] | None = None) -> Term:
    """An elementwise operator, with numpy's broadcasting."""
    operator = Operator(operator) if isinstance(operator, str) else operator
    shape = np.broadcast_shapes(*(arg.shape for arg in args))
    args = tuple(broadcast(arg, shape) for arg in args)
    if (simpler := _trivial(operator.name, args)) is not None:
        return simpler
    if axes := frozenset.intersection(*map(steady, args)):
        index = first_along(positions(shape), axes)
        inner = apply(operator, *(take(arg, index.squeeze()) for arg in args), dtype=dtype)
        return take(inner, np.broadcast_to(positions(index.shape), shape))
    for arg in filter(is_rearranged, args):
        back = np.argsort(arg.data.ravel()).reshape(arg.args[0].shape)
        moved = [take(other, back) for other in args]
        if back.shape == squeezed(back.shape) and _untidiness(moved) < _untidiness(args):
            return take(apply(operator, *moved, dtype=dtype), arg.data)
    return make("map", args, shape, dtype or args[0].dtype, detail=operator)


def lookup(table: Array, ids: Term) -> Term:
    """`table` has two axes. The result has the shape of `ids`, and one more axis."""
    shape = (*ids.shape, table.shape[1])
    flat = reshape(ids, squeezed(ids.shape))
    return reshape(make("lookup", [flat], squeezed(shape), table.dtype, table), shape)


def linear(x: Term, weights: Array) -> Term:
    """[..., K] times [K, N]."""
    if x.op == "constant":
        return constant(x.data @ weights)
    index = first_along(positions(x.shape), steady(x) - {len(x.shape) - 1})
    shape = (*index.shape[:-1], weights.shape[1])
    rows = take(x, index.reshape(*squeezed(index.shape[:-1]), x.shape[-1]))
    inner = make("linear", [rows], squeezed(shape), x.dtype, np.ascontiguousarray(weights))
    return take(inner, np.broadcast_to(positions(shape), (*x.shape[:-1], shape[-1])))


def product(left: Term, right: Term, shape: Shape) -> Term:
    """[G, M, K] times [G, K, N], read as `shape`."""
    return reshape(make("product", [left, right], squeezed(shape), left.dtype), shape)


def maximum(x: Term) -> Term:
    """Along the last axis, which keeps a length of one."""
    rows = reshape(x, (*squeezed(x.shape[:-1]), x.shape[-1]))
    return reshape(make("maximum", [rows], rows.shape[:-1], x.dtype), (*x.shape[:-1], 1))


def steady(term: Term) -> frozenset[int]:
    """The axes along which the term is known not to change."""
    if term.op in ("view", "constant"):
        return steady_axes(term.data)
    return frozenset(axis for axis, size in enumerate(term.shape) if size == 1)


def is_rearranged(term: Term) -> bool:
    """Whether it holds each element of one other term exactly once."""
    if term.op != "view" or len(term.args) != 1 or term.args[0].size != term.size:
        return False
    return in_order(np.sort(term.data, axis=None))


def is_free(term: Term) -> bool:
    """Whether a view only reshapes or broadcasts its argument, so that nothing is copied."""
    index = compact(term.data)
    return len(term.args) == 1 and index.size == term.args[0].size and in_order(index)


def unwrapped(term: Term) -> Term:
    """The term under a reshape."""
    return term.args[0] if is_rearranged(term) and in_order(term.data) else term


def operands(term: Term) -> tuple[str, list[Term]]:
    """The operator and operands of a map, also through a view. Otherwise, no operator."""
    if term.op == "view" and len(term.args) == 1 and term.args[0].op == "map":
        return term.args[0].operator, [take(arg, term.data) for arg in term.args[0].args]
    return term.operator, list(term.args)


def owners(parts: Sequence[Term], index: Array) -> list[tuple[Term, Array, Array]]:
    """Each part that a view reads, where in the view it lands, and which of its elements."""
    starts = np.cumsum([0, *(part.size for part in parts)])
    owner = np.asarray(np.searchsorted(starts, index, side="right") - 1)
    masks = {at: np.asarray(owner == at) for at in distinct(owner)[0].tolist()}
    return [(parts[at], mask, index[mask] - starts[at]) for at, mask in masks.items()]


def rewrite(roots: Sequence[Term], rule: Callable[[Term, set[Term]], Term]) -> list[Term]:
    """Apply a rule from the inputs up. It also gets the terms that something else still needs."""
    before, needed = reused(roots), set[Term]()
    new: dict[Term, Term] = {}
    for term in ordered(roots):
        fresh = rebuilt(term, [new[arg] for arg in term.args])
        core = fresh if term.op == "view" else unwrapped(fresh)
        new[term] = reshape(rule(core, needed), term.shape)
        if term in before:
            needed.update(sources(new[term]))
    return [new[root] for root in roots]


def rebuilt(term: Term, args: list[Term]) -> Term:
    """The same computation on other arguments."""
    if tuple(args) == term.args:
        return term
    if term.op == "view":
        return view(args, term.data)
    if term.op == "map":
        return apply(term.detail, *args, dtype=term.dtype)
    if term.op == "linear":
        return linear(args[0], term.data)
    return make(term.op, args, term.shape, term.dtype, term.data, term.detail)


def _through_views(parts: Sequence[Term], index: Array) -> tuple[list[Term], Array]:
    """Only the computed terms that are read, in the order in which they first are."""
    starts: dict[Term, int] = {}
    result, total = np.empty(index.shape, np.int64), 0
    places = []
    for part, mask, picked in owners(parts, index):
        inner = owners(part.args, part.data.ravel()[picked]) if part.op == "view" else None
        where = np.flatnonzero(mask)
        for leaf, among, elements in inner or [(part, np.ones(len(where), bool), picked)]:
            places.append((where[among], leaf, elements))
    for where, leaf, elements in sorted(places, key=lambda place: place[0][0]):
        if leaf not in starts:
            starts[leaf], total = total, total + leaf.size
        result.flat[where] = elements + starts[leaf]
    return list(starts), result


def restricted(term: Term, index: Array) -> tuple[list[Array], Callable[[list[Term]], Term]]:
    """The elements of each argument that these elements need, and how they follow from them."""
    if term.op == "map":
        return [index] * len(term.args), lambda args: apply(term.detail, *args, dtype=term.dtype)
    if term.op == "product":
        left, right = (positions(arg.shape) for arg in term.args)
        axes = np.unravel_index(index, (*left.shape[:2], right.shape[2]))
        (stack, g), (rows, m), (columns, n) = (_sorted_distinct(axis) for axis in axes)
        shape = (len(stack), len(rows), len(columns))
        needs = [left[stack][:, rows], right[stack][:, :, columns]]
        return needs, lambda args: take(product(args[0], args[1], shape), positions(shape)[g, m, n])
    inputs = positions(term.args[0].shape).reshape(term.size // term.row_width, -1)
    rows, m = distinct(np.asarray(index // term.row_width))
    if term.op == "lookup":
        places = m * term.row_width + index % term.row_width
        return [inputs[rows, 0]], lambda args: take(lookup(term.data, args[0]), places)
    if term.op == "maximum":
        return [inputs[rows]], lambda args: take(maximum(args[0]), m)
    columns, n = _sorted_distinct(np.asarray(index % term.row_width))
    weights = term.data if len(columns) == term.row_width else term.data[:, columns]
    return [inputs[rows]], lambda args: take(linear(args[0], weights), m * len(columns) + n)


def _sorted_distinct(values: Array) -> tuple[Array, Array]:
    found, places = np.unique(values, return_inverse=True)
    return found, places.reshape(np.shape(values))


def _narrows(term: Term, index: Array) -> bool:
    if term.op not in NARROWABLE or _scopes(term, index) == term.varies:
        return False
    if term.op != "product":
        return True
    left, right = map(_scopes, term.args, restricted(term, index)[0])
    return left | right != term.varies


def _scopes(term: Term, index: Array) -> int:
    return int(np.bitwise_or.reduce(term.elements.ravel()[index], axis=None))


def _narrowed(term: Term, index: Array) -> Term:
    needs, build = restricted(term, index)
    return build([take(*pair) for pair in zip(term.args, needs, strict=True)])


def _trivial(name: str, args: Sequence[Term]) -> Term | None:
    """Only what is exact: a tiny addend guards a division, and stays."""
    known = [arg.op == "constant" for arg in args]
    if name in ("Add", "Mul") and all(known):
        return constant((np.add if name == "Add" else np.multiply)(args[0].data, args[1].data))
    neutral = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}.get(name)
    if neutral is not None and known[1] and (args[1].data == neutral).all():
        return args[0]
    if name in ("Add", "Mul") and known[0] and (args[0].data == neutral).all():
        return args[1]
    return None


def _untidiness(args: Sequence[Term]) -> tuple[int, int, int]:
    """The copies that these operands need, their elements, and their views."""
    views = [arg for arg in args if arg.op == "view"]
    sizes = [compact(a.data).size if a.op in ("view", "constant") else a.size for a in args]
    return sum(not is_free(arg) for arg in views), sum(sizes), len(views)
