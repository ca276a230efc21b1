"""What a term costs, in the time of one multiply-add inside a matrix product."""

from collections.abc import Iterable
from weakref import WeakKeyDictionary

import numpy as np

from shortlist.compiler.network.terms.algebra import is_free
from shortlist.compiler.network.terms.term import STORED, Term, Varies, ordered

CANDIDATES = 500
"""The request size for which the compiler chooses."""
ELEMENT = 8
"""Reading and writing one element in a pass of its own."""
NODE = 100
"""Starting a node, per candidate."""
BYTE = 4
"""Fetching one byte from a table that is larger than the CPU's caches."""
USER_BYTE = 64
"""A user's work is done once per request, so it is mostly the size of the table that counts."""
MISS = 500
"""Finding one row of an embedding table."""
SMALL_PRODUCT = 500
"""Starting a matrix product of its own for one row."""

_CHEAPEST: WeakKeyDictionary[Term, float] = WeakKeyDictionary()


def multiply_adds(term: Term) -> int:
    """The arithmetic for one row. An elementwise operator counts one per element."""
    if term.op in ("linear", "int8", "product"):
        return term.size * term.args[0].shape[-1]
    if term.op == "call":
        return max(term.size, term.args[0].size)
    return term.size if term.op == "map" else 0


def work(term: Term) -> float:
    """Computing it for one row, given its arguments."""
    if term.op in ("input", "constant") or (term.op == "view" and is_free(term)):
        return 0
    total = NODE + ELEMENT * term.size
    if term.op == "lookup":
        return total + MISS * term.args[0].size
    if term.op == "product" and not (term.args[0].shared or term.args[1].shared):
        total += SMALL_PRODUCT * term.args[0].shape[0]
    if term.op == "call":
        return total + 4 * ELEMENT * multiply_adds(term)
    if term.op in ("linear", "product"):
        return total + max(multiply_adds(term), ELEMENT // 2 * term.args[0].size)
    return total


def fetch(term: Term) -> float:
    return (USER_BYTE if term.shared else BYTE) * term.size * term.dtype.itemsize


def recompute(term: Term) -> float:
    """A stored term's cost if what it is made from is cached instead."""
    if term.op == "input":
        return np.inf
    own = work(term)
    if own and term.shared:
        own += NODE * (CANDIDATES - 1)
    return own + sum(_cheapest(arg) for arg in set(term.args) if arg.varies)


def is_stored(term: Term) -> bool:
    return term.varies in STORED.values()


def online_cost(roots: Iterable[Term]) -> float:
    """Per candidate, with the best choice of what to cache."""
    total = 0.0
    for term in ordered(roots, is_stored):
        if term.varies == Varies.ITEM:
            total += _cheapest(term)
        elif not term.shared:
            total += work(term)
        elif not is_stored(term) and (once := work(term)):
            total += NODE + once / CANDIDATES
    return total


def whole_cost(roots: Iterable[Term]) -> float:
    """Per candidate, if only inputs are cached."""
    return sum(
        fetch(term) if term.op == "input" and term.varies == Varies.ITEM else work(term)
        for term in ordered(roots)
    )


def _cheapest(term: Term) -> float:
    for part in ordered([term], _CHEAPEST.__contains__):
        if part not in _CHEAPEST:
            held = np.unique(part.data).size / part.size if part.op == "view" else 1
            _CHEAPEST[part] = min(fetch(part) * held, recompute(part))
    return _CHEAPEST[term]
