"""Computes only the elements that some result needs.

If a model reads one position of a transformer's output, `h[:, -1]`, the layer's queries, attention
and feed-forward network shrink to that position. A triangle of pairwise products shrinks likewise.

1. From the results back, mark the elements of each term that are read.
2. From the inputs on, rebuild each term for its marked elements.
"""

from collections.abc import Sequence

import numpy as np

from shortlist.compiler.network.terms.algebra import (
    NARROWABLE,
    owners,
    rebuilt,
    restricted,
    take,
    view,
)
from shortlist.compiler.network.terms.indices import marked_positions, positions
from shortlist.compiler.network.terms.term import Term, ordered
from shortlist.inputs.frame import Array


def drop_unused(roots: Sequence[Term]) -> list[Term]:
    wanted = _wanted(roots)
    new: dict[Term, tuple[Term, Array]] = {}

    def pick(term: Term, index: Array) -> Term:
        if term.op == "constant":
            return take(term, index)
        parts: list[Term] = []
        places = np.empty(index.shape, np.int64)
        for part, mask, picked in _leaves(term, index):
            kept, moved = new[part]
            places[mask] = moved[picked] + sum(other.size for other in parts)
            parts.append(kept)
        return view(parts, places)

    for term, index in reversed(wanted.items()):
        if index.size < term.size:
            needs, build = restricted(term, index)
            kept = build([pick(*pair) for pair in zip(term.args, needs, strict=True)])
        else:
            kept = rebuilt(term, [pick(arg, positions(arg.shape)) for arg in term.args])
        moved = np.full(term.size, -1)
        moved[index.ravel()] = np.arange(index.size)
        new[term] = kept, moved
    return [pick(root, positions(root.shape)) for root in roots]


def _wanted(roots: Sequence[Term]) -> dict[Term, Array]:
    """The positions to keep of each computed term, with a term's arguments after it."""
    marks: dict[Term, Array] = {}

    def mark(term: Term, index: Array) -> None:
        for part, _, picked in _leaves(term, index):
            marks.setdefault(part, np.zeros(part.shape, bool)).flat[picked] = True

    for root in roots:
        mark(root, positions(root.shape))
    wanted = {}
    for term in reversed(ordered(roots)):
        if term in marks:
            partial = term.op in NARROWABLE and not marks[term].all()
            wanted[term] = marked_positions(marks[term]) if partial else positions(term.shape)
            needs = [positions(arg.shape) for arg in term.args]
            for arg, index in zip(
                term.args, restricted(term, wanted[term])[0] if partial else needs, strict=True
            ):
                mark(arg, index)
    return wanted


def _leaves(term: Term, index: Array) -> list[tuple[Term, Array, Array]]:
    if term.op == "view":
        return owners(term.args, np.asarray(term.data.ravel()[index]))
    return owners([term], index)
