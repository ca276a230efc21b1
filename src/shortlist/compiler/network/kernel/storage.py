"""Where a kernel's data lies: its constants and indices, its sources, and its slots."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from shortlist.compiler.network.passes.choose_cached import CachedTensor
from shortlist.compiler.network.terms.term import Term, Varies, fingerprint
from shortlist.inputs.frame import Array
from shortlist.runtime.network.kernel.program import (
    CONSTANTS_ARRAY,
    FIRST_SOURCE,
    INDICES_ARRAY,
    OVERREAD,
    KernelSource,
)
from shortlist.runtime.network.settings import index_name, input_name, table_name


class ArrayPool:
    """Arrays laid end to end, equal ones only once."""

    def __init__(self, dtype: Any) -> None:
        self._parts, self._size = [np.zeros(1, dtype)], 1
        self._starts: dict[Hashable, int] = {}

    def add(self, values: Array) -> int:
        flat = np.array(values, self._parts[0].dtype).ravel()
        if (key := fingerprint(flat)) not in self._starts:
            self._starts[key] = self._size
            self._parts.append(flat)
            self._size += flat.size
        return self._starts[key]

    def joined(self) -> Array:
        return np.pad(np.concatenate(self._parts), (0, OVERREAD))


class KernelData:
    """The arrays that all programs of a bundle share."""

    def __init__(self) -> None:
        self.indices, self.constants = ArrayPool(np.int32), ArrayPool(np.float32)

    def arrays(self) -> dict[str, Array]:
        return {INDICES_ARRAY: self.indices.joined(), CONSTANTS_ARRAY: self.constants.joined()}


class KernelSources:
    """The terms that a kernel is given: from a table, from the request, or by the graph before."""

    def __init__(
        self, tables: Sequence[CachedTensor], by_row: Varies, given: Mapping[Term, str], name: str
    ) -> None:
        """`given` terms come from earlier kernels and their graphs."""
        self._given, self._name = given, name
        self._tables = {term: table for table in tables for term in table.terms}
        self._by_row = by_row
        self.numbers: dict[KernelSource, int] = {}
        self.computed: dict[Term, str] = {}

    def neighbours(self, term: Term) -> tuple[Term, ...]:
        """The terms that lie side by side with it in its source, itself included."""
        table = self._tables.get(term) if term.dtype == np.float32 else None
        return (term,) if table is None else table.terms

    def place(self, term: Term) -> tuple[int, int]:
        """Its buffer, and its first column there."""
        wide, column = bool(term.varies & self._by_row), 0
        if term.dtype == np.float32 and (table := self._tables.get(term)) is not None:
            name, column = table_name(table.scope, table.name), table.column(term)
            source = KernelSource(name, table.width, wide, index_name(table.scope))
        elif term.dtype == np.float32 and term.op == "input":
            source = KernelSource(input_name(term.detail.name), term.size, wide)
        else:
            fresh = f"shortlist:{self._name}:operand:{len(self.computed)}"
            name = self._given.get(term) or self.computed.setdefault(term, fresh)
            source = KernelSource(name, term.size, wide)
        return self.numbers.setdefault(source, FIRST_SOURCE + len(self.numbers)), column


class SlotAllocator:
    """Takes the lowest free run, so that a block's working set stays small."""

    def __init__(self) -> None:
        self._taken: dict[int, int] = {}
        self.peak = 1

    def take(self, size: int) -> int:
        start = 0
        for first, stop in sorted(self._taken.items()):
            if first - start >= size:
                break
            start = stop
        self._taken[start] = start + size
        self.peak = max(self.peak, start + size)
        return start

    def take_adjacent(self, sizes: Sequence[int]) -> list[int]:
        """Runs that are released one by one."""
        bounds = list(accumulate(sizes, initial=self.take(sum(sizes))))
        self._taken.update(pairwise(bounds))
        return bounds[:-1]

    def release(self, start: int) -> None:
        del self._taken[start]
