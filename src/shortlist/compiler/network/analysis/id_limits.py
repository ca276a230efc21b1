"""Finds the input columns that hold embedding ids, and the ids that each may hold."""

from collections.abc import Iterable, Iterator

import numpy as np

from shortlist.compiler.network.terms.algebra import owners
from shortlist.compiler.network.terms.term import Term, ordered
from shortlist.inputs.frame import Array
from shortlist.runtime.network.settings import Limits

_NONE = np.iinfo(np.int64)


def find_limits(terms: Iterable[Term]) -> dict[str, Limits]:
    """An id that the graph hashes or clips can be anything, and gets no limit."""
    bounds: dict[Term, tuple[Array, Array]] = {}
    for term in ordered(terms):
        if term.op != "lookup":
            continue
        ids = term.args[0]
        for source, columns, shift in _origins(ids, np.arange(ids.size), np.zeros(ids.size, int)):
            unbounded = np.full(source.size, _NONE.min), np.full(source.size, _NONE.max)
            low, high = bounds.setdefault(source, unbounded)
            np.maximum.at(low, columns, -shift)
            np.minimum.at(high, columns, len(term.data) - shift)
    found = {source.detail.name: _limits(source, *pair) for source, pair in bounds.items()}
    return {name: limits for name, limits in found.items() if limits is not None}


def span(limits: Limits) -> tuple[float, float]:
    """Ids that every column accepts, and that are not negative if any such are accepted."""
    most = min(limits.high) - 1
    return min(max(*limits.low, 0), most), most


def _origins(term: Term, index: Array, shift: Array) -> Iterator[tuple[Term, Array, Array]]:
    """The input elements that these elements are, once `shift` is added to them."""
    if term.op == "input" and term.dtype.kind != "b":
        yield term, index, shift
    elif term.op == "view":
        for part, mask, picked in owners(term.args, term.data.ravel()[index]):
            yield from _origins(part, picked, shift[mask])
    elif term.operator == "Cast" and term.dtype.kind != "b":
        yield from _origins(term.args[0], index, shift)
    elif term.operator in ("Add", "Sub") and term.dtype.kind == "i":
        swapped = term.operator == "Add" and term.args[0].op == "constant"
        ids, offset = term.args[::-1] if swapped else term.args
        if offset.op == "constant":
            sign = 1 if term.operator == "Add" else -1
            yield from _origins(ids, index, shift + sign * offset.data.ravel()[index])


def _limits(source: Term, low: Array, high: Array) -> Limits | None:
    """Where the length is free, columns have no fixed places, and only the loosest bounds hold."""
    columns, any_length = np.flatnonzero(high < _NONE.max), -1 in source.detail.shape
    if len(columns) == source.size and (any_length or np.ptp(low) == np.ptp(high) == 0):
        return Limits((int(low.min()),), (int(high.max()),))
    if any_length:
        return None
    return Limits(*(tuple(part.tolist()) for part in (low[columns], high[columns], columns)))
