"""Chooses the terms that the kernel computes, and which elementwise steps share one loop.

1. The kernel takes the per-candidate terms that it has steps for, unless a term that it has no step
   for needs them. Those, and all per-request work, run in onnxruntime just before it.
2. A map is fused into the map that reads it, if nothing else does and each element is read once.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from shortlist.compiler.network.kernel.formulas import has_formula
from shortlist.compiler.network.terms.algebra import owners
from shortlist.compiler.network.terms.indices import positions
from shortlist.compiler.network.terms.term import Term, Varies, ordered
from shortlist.inputs.frame import Array

WIDEST = 1 << 17
"""The most elements in one tensor, for which a block of candidates needs 16 MB."""
MOST_FUSED = 12

Read = tuple[Term, Array, Array]
"""A computed term, where its elements land, and which they are."""


def has_step(term: Term) -> bool:
    """Whether the kernel can compute it."""
    kinds = {part.dtype for part in (term, *term.args)}
    if not kinds <= {np.dtype(np.float32), np.dtype(np.bool_)}:
        return False
    if max(part.size for part in (term, *term.args) if part is term or part.varies) > WIDEST:
        return False
    return has_formula(term) if term.op == "map" else term.op in ("linear", "product", "maximum")


class KernelRegion:
    def __init__(self, roots: Sequence[Term], cached: Collection[Term], by_row: Varies) -> None:
        """The scopes in `by_row` differ between candidates."""
        self.cached, self.by_row = cached, by_row
        terms = [term for term in ordered(roots, cached.__contains__) if term not in cached]
        computed = [term for term in terms if term.op != "view" and term.varies & by_row]
        before = set(ordered((t for t in computed if not has_step(t)), cached.__contains__))
        self.terms = dict.fromkeys(term for term in computed if term not in before)
        self.results = [
            root
            for root in dict.fromkeys(roots)
            if root.dtype == np.float32 and any(p in self.terms for p, _, _ in self.reads(root))
        ]
        needed = set(ordered(self.results, cached.__contains__))
        self.terms = dict.fromkeys(term for term in self.terms if term in needed)
        self.fused: set[Term] = set()
        self._fuse()

    def reads(self, term: Term, index: Array | None = None) -> Iterator[Read]:
        """What these elements are, through any views. `index` has one axis."""
        index = np.arange(term.size) if index is None else index
        if term.op != "view" or term in self.cached:
            yield term, np.arange(len(index)), index
            return
        for part, mask, picked in owners(term.args, term.data.ravel()[index]):
            places = np.flatnonzero(mask)
            yield from ((leaf, places[at], found) for leaf, at, found in self.reads(part, picked))

    def _fuse(self) -> None:
        readers: dict[Term, list[tuple[Term | None, Array]]] = defaultdict(list)
        counts: dict[Term | None, int] = defaultdict(int)
        for root in self.results:
            for part, _, picked in self.reads(root):
                readers[part].append((None, picked))
        for term in reversed(self.terms):
            loop, index = readers[term][0] if readers[term] else (None, positions(term.shape))
            alike = all(at is loop and np.array_equal(i, index) for at, i in readers[term])
            once = len(np.unique(index)) == len(index)
            if term.op == "map" and loop and alike and once and counts[loop] < MOST_FUSED:
                self.fused.add(term)
                counts[loop] += 1
            else:
                loop, index = term if term.op == "map" else None, np.arange(term.size)
            for arg in term.args:
                found = list(self.reads(arg, index if term.op == "map" else None))
                for part, _, picked in found:
                    readers[part].append((loop if len(found) == 1 else None, picked))
