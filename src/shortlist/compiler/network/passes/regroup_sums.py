"""Orders a sum so that the addends of one scope meet first, and can be cached as one.

1. `(a + u) + (b + v)` is `(a + b) + (u + v)`. Constants join the user's addend, or the item's.
2. `x @ V + x @ W` is `x @ (V + W)`, and `x @ V + y @ W` is one product if `x` and `y` are narrow.
3. `x @ M + x @ W` is `x @ (M + W)` also if `M` is built per request and `x @ W` is broadcast.

It does not open a partial sum that something else needs, nor reorder exact addends.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial, reduce

import numpy as np

from shortlist.compiler.network.terms.algebra import (
    apply,
    concat,
    constant,
    is_free,
    linear,
    operands,
    product,
    reshape,
    rewrite,
    take,
    unwrapped,
)
from shortlist.compiler.network.terms.term import Term, Varies, source_index, sources

_add = partial(apply, "Add")


def regroup_sums(roots: Sequence[Term]) -> list[Term]:
    return rewrite(roots, _regroup)


def _regroup(term: Term, needed: set[Term]) -> Term:
    if term.operator != "Add" or term.dtype.kind != "f":
        return term
    parts = [part for arg in term.args for part in _addends(arg, needed)]
    return term if any(part.exact for part in parts) else total(parts, needed)


def _addends(term: Term, needed: set[Term]) -> Iterator[Term]:
    core = sources(term)[0]
    opens = core.operator == "Add" and core not in needed and (core is term or is_free(term))
    # A sum within one scope is as good as it gets, apart from its constants.
    if opens and any(arg.stage != core.stage for arg in core.args):
        for arg in operands(term)[1]:
            yield from _addends(arg, needed)
    else:
        yield term


def total(parts: Sequence[Term], needed: set[Term]) -> Term:
    """The sum of terms of one shape."""
    groups: dict[Varies, list[Term]] = defaultdict(list)
    for part in _into_products(_merged(parts, needed), needed):
        groups[part.stage].append(part)
    if Varies.NEVER in groups and len(groups) > 1:
        home = next(
            stage for stage in (Varies.USER, Varies.CONTEXT, *groups) if stage and stage in groups
        )
        groups[home].append(reduce(_add, groups.pop(Varies.NEVER)))
    if Varies.USER in groups and Varies.CONTEXT in groups:
        groups[Varies.CONTEXT].append(reduce(_add, groups.pop(Varies.USER)))
    # The shared addend comes right after a product, whose bias it becomes.
    order = (Varies.CANDIDATE, Varies.CONTEXT, Varies.USER, Varies.ITEM, Varies.NEVER)
    return reduce(_add, [reduce(_add, groups[stage]) for stage in order if stage in groups])


def _merged(parts: Sequence[Term], needed: set[Term]) -> list[Term]:
    """Rule 2."""
    result: list[Term] = []
    for part in parts:
        for at, other in enumerate(result):
            if (both := _one_linear(other, part, needed)) is not None:
                result[at] = both
                break
        else:
            result.append(part)
    return result


def _one_linear(one: Term, other: Term, needed: set[Term]) -> Term | None:
    a, b = sources(one)[0], sources(other)[0]
    if not (a.op == b.op == "linear" and a.stage == b.stage) or needed & {a, b}:
        return None
    if len(sources(one) + sources(other)) > 2 or (a.shape, a.data.shape[1]) != (
        b.shape,
        b.data.shape[1],
    ):
        return None
    if not np.array_equal(index := source_index(one), source_index(other)):
        return None
    if a.args == b.args:
        return take(linear(a.args[0], a.data + b.data), index)
    if a.stage == Varies.CANDIDATE and len(a.data) + len(b.data) <= a.data.shape[1]:
        return take(linear(concat([*a.args, *b.args]), np.vstack([a.data, b.data])), index)
    return None


def _into_products(parts: list[Term], needed: set[Term]) -> list[Term]:
    """Rule 3."""
    for part in parts:
        core = unwrapped(part)
        if core.op != "product" or core in needed:
            continue
        x, matrix = core.args
        if x.shape[:2] != (1, 1) or not matrix.shared:
            continue
        for other in parts:
            layer, *more = sources(other)
            if layer.op == "linear" and not more and layer.args[0] is reshape(x, (x.size,)):
                weights = constant(layer.data[None, :, source_index(other).ravel()])
                joined = product(x, _add(matrix, weights), part.shape)
                return [joined, *_without(parts, part, other)]
    return parts


def _without(parts: list[Term], *removed: Term) -> list[Term]:
    places = [parts.index(term) for term in removed]
    return [part for at, part in enumerate(parts) if at not in places]
