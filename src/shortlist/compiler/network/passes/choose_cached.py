"""Chooses what to store per user and per item, by the work saved against the bytes fetched.

1. The elements of one stored scope that an online view reads become one term, each element once.
2. A term is cached if fetching it costs less than computing it from what would be cached
   otherwise. So a broadcast, or a wide layer on a few numbers, is never stored.
3. Narrow tensors share one table, because each table costs a miss in the CPU's caches.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shortlist.compiler.network.analysis.costs import fetch, is_stored, recompute
from shortlist.compiler.network.terms.algebra import owners, view
from shortlist.compiler.network.terms.indices import distinct
from shortlist.compiler.network.terms.term import STORED, Term, make, ordered

NARROW = 32


@dataclass(frozen=True)
class CachedTensor:
    """One cached tensor: its terms, flattened and side by side."""

    scope: str
    name: str
    terms: tuple[Term, ...]

    @property
    def width(self) -> int:
        return sum(term.size for term in self.terms)

    def column(self, term: Term) -> int:
        return sum(other.size for other in self.terms[: self.terms.index(term)])

    @property
    def bytes(self) -> int:
        return self.width * self.terms[0].dtype.itemsize


def group_columns(roots: Sequence[Term]) -> list[Term]:
    """Rule 1. The result is not in the normal form, so no algebra may follow."""
    new: dict[Term, Term] = {}
    for term in ordered(roots, lambda term: is_stored(term) and term.op != "view"):
        if term.op == "view":
            new[term] = _grouped([new[arg] for arg in term.args], term)
        elif is_stored(term) or not term.args:
            new[term] = term
        else:
            args = [new[arg] for arg in term.args]
            new[term] = make(term.op, args, term.shape, term.dtype, term.data, term.detail)
    return [new[root] for root in roots]


def _grouped(args: Sequence[Term], term: Term) -> Term:
    parts: list[Term] = []
    index = np.empty(term.shape, np.int64)
    stored = np.zeros(term.shape, np.uint8)
    for part, mask, picked in owners(args, term.data):
        if is_stored(part):
            stored[mask] = part.varies
        else:
            index[mask] = picked + sum(other.size for other in parts)
            parts.append(part)
    for varies in STORED.values():
        if (mask := stored == varies).any():
            wanted, places = distinct(term.data[mask])
            whole = [(part, picked) for part, _, picked in owners(args, term.data[mask])]
            start = sum(other.size for other in parts)
            if len(whole) == 1 and len(wanted) == whole[0][0].size:
                part, places = whole[0]
            else:
                part = view(args, wanted)
            index[mask] = places + start
            parts.append(part)
    return make("view", parts, term.shape, term.dtype, index)


def choose_tables(roots: Sequence[Term], inputs_only: bool = False) -> list[CachedTensor]:
    def cached(term: Term) -> bool:
        if not is_stored(term) or (inputs_only and term.op != "input"):
            return False
        return fetch(term) < recompute(term)

    groups: dict[tuple[str, str], list[Term]] = defaultdict(list)
    scopes = {varies: scope for scope, varies in STORED.items()}
    for at, term in enumerate(filter(cached, ordered(roots, cached))):
        name = f"narrow_{term.dtype}" if term.size <= NARROW else f"{term.op}_{at}"
        groups[scopes[term.varies], name].append(term)
    return [CachedTensor(scope, name, tuple(terms)) for (scope, name), terms in groups.items()]
