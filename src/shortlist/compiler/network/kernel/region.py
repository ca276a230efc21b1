"""Chooses the terms that kernels compute, and which elementwise steps share one loop.

1. A kernel takes the per-candidate terms that it has steps for. Other terms, and all per-request
   work, run in onnxruntime just before it. What those need in turn gets an earlier kernel, unless
   it is little work. Arithmetic on raw inputs never does: it may choose a bucket, by its last bit.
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
LEAST_WORK = 2048
"""The multiply-adds for which an earlier kernel is worth its copies."""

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


def kernel_regions(
    roots: Sequence[Term], cached: Collection[Term], by_row: Varies
) -> list["KernelRegion"]:
    """In the order in which they run. The scopes in `by_row` differ between candidates."""
    terms = [
        t for t in ordered(roots, cached.__contains__) if t not in cached and t.varies & by_row
    ]
    able = {term for term in terms if term.op != "view" and has_step(term)}
    while True:
        groups: dict[int, list[Term]] = defaultdict(list)
        for term, later in _later_kernels(terms, able).items():
            groups[later] += [term] * (term in able)
        early = [group for later, group in groups.items() if later]
        unfit = {term for group in early for term in group if term.exact}
        unfit.update(*filter(_is_little, early))
        if not unfit:
            break
        able -= unfit
    regions = []
    for later in sorted((later for later in groups if groups[later]), reverse=True):
        inside = set(groups[later])
        region = KernelRegion([term for term in terms if term in inside], cached, by_row)
        others = [arg for t in terms if t.op != "view" and t not in inside for arg in t.args]
        region.give([] if later else roots, [*others, *roots])
        regions.append(region)
    return regions


def _later_kernels(terms: Sequence[Term], able: Collection[Term]) -> dict[Term, int]:
    """How many times the way from each term to the results goes back into onnxruntime."""
    later, in_graph = dict.fromkeys(terms, 0), dict.fromkeys(terms, -1)
    for term in reversed(terms):
        if term in able:
            later[term] = max(later[term], in_graph[term] + 1)
        reader = -1 if term in able else in_graph[term] if term.op == "view" else later[term]
        for arg in filter(later.__contains__, term.args):
            later[arg], in_graph[arg] = max(later[arg], later[term]), max(in_graph[arg], reader)
    return later


def _is_little(group: Sequence[Term]) -> bool:
    return sum(t.size * (1 if t.op == "map" else t.args[0].shape[-1]) for t in group) < LEAST_WORK


class KernelRegion:
    def __init__(self, terms: Sequence[Term], cached: Collection[Term], by_row: Varies) -> None:
        self.terms, self.cached, self.by_row = dict.fromkeys(terms), cached, by_row
        self.results: list[Term] = []
        self.fused: set[Term] = set()

    def give(self, outputs: Sequence[Term], read: Sequence[Term]) -> None:
        """Make results of the `outputs` that it has a part in, and of the parts of other reads."""

        def own(term: Term) -> list[Term]:
            return [part for part, _, _ in self.reads(term) if part in self.terms]

        whole = [term for term in outputs if term.dtype == np.float32 and own(term)]
        parts = (part for term in read if term not in whole for part in own(term))
        self.results = list(dict.fromkeys([*whole, *parts]))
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
