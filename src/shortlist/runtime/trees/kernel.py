"""Arranges a forest's tables into programs of native steps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count

from shortlist.runtime.engine import StoredScope
from shortlist.runtime.kernels import indexing
from shortlist.runtime.kernels.binning import FloatMatrix, binning_step
from shortlist.runtime.kernels.direct import NUMBER_BYTES, direct_steps
from shortlist.runtime.kernels.isa import Isa
from shortlist.runtime.kernels.levels import levels_step
from shortlist.runtime.kernels.lookups import CHUNK, lookup_step, stored_step
from shortlist.runtime.kernels.steps import (
    ARGUMENT,
    ARGUMENTS,
    BINS,
    BLOCK,
    Program,
    Step,
    begin_step,
    export_step,
)
from shortlist.runtime.kernels.summing import linear_step, summing_steps
from shortlist.runtime.trees.tables import Group, Tables

_WAYS = {"oblivious", "levels", "cursor", "walk", "linear"}


@dataclass(frozen=True)
class Matrix:
    """The layout of a float matrix that calls will pass."""

    columns: Mapping[int, int]
    """The column of each input in it."""
    width: int
    double: bool
    constant: bool = False


class Kernel:
    """A call passes its arrays in this order, leaving out those that do not apply.

    1. The result.
    2. The keys of the categories, if there are lookups: int64, a row per coding.
    3. The linear inputs, if there are any: float64, a row per document.
    4. For each stored scope, its table of bins and a column of the rows wanted.
    5. The matrices.
    """

    def __init__(self, tables: Tables, isa: Isa) -> None:
        self._tables, self.isa = tables, isa
        self._sums = BINS + BLOCK * (tables.columns + CHUNK)
        numbers = self._sums + 8 * BLOCK * len(tables.bias)
        self.size = numbers + NUMBER_BYTES * len(tables.codings)
        slots = count(ARGUMENTS + ARGUMENT, ARGUMENT)
        keys = next(slots) if tables.lookups else 0
        linear = next(slots) if tables.linear_inputs else ARGUMENTS
        self._first_free = next(slots)

        outputs = len(tables.bias)
        direct = direct_steps(keys, numbers, tables.lookups)
        self._lookups: list[Step] = []
        for index, lookup in enumerate(tables.lookups):
            self._lookups += direct.get(index) or [lookup_step(isa, keys, lookup)]
        self._scoring = [begin_step(self._sums, tables.bias)]
        for group in tables.groups:
            self._scoring += self._leaves(group)
            if group.linear is not None:
                self._scoring.append(linear_step(self._sums, linear, group.linear))
        self._scoring.append(export_step(ARGUMENTS, self._sums, outputs, outputs, 8))

    def scoring(self, stored: Sequence[StoredScope], matrices: Sequence[Matrix]) -> Program:
        """The result is float64, a row of raw scores per document."""
        return Program([*self.binning(stored, matrices), *self._scoring], self.size)

    def binning(self, stored: Sequence[StoredScope], matrices: Sequence[Matrix]) -> list[Step]:
        """The steps that fill every column of bins."""
        steps, argument = [], self._first_free
        for scope in stored:
            steps.append(
                stored_step(self.isa, argument, *self._tables.stored[scope], scope == "user")
            )
            argument += 2 * ARGUMENT
        return [*steps, *self._searches(matrices, argument), *self._lookups]

    def encoding(self, scope: StoredScope, matrices: Sequence[Matrix]) -> Program:
        """Takes only the result, which is the scope's bins, and the matrices."""
        first, columns = self._tables.stored[scope]
        export = export_step(ARGUMENTS, BINS + BLOCK * first, columns, columns, 1)
        return Program([*self._searches(matrices, ARGUMENTS + ARGUMENT), export], self.size)

    def names(self, rows: int) -> set[str]:
        """The ways in which a call of this many documents finds and scores leaves."""
        size = min(rows, BLOCK)
        return {s.function.name for s in self._scoring if s.least <= size <= s.most} & _WAYS

    def _searches(self, matrices: Sequence[Matrix], first: int) -> list[Step]:
        steps, tables = [], self._tables
        for argument, matrix in zip(count(first, ARGUMENT), matrices):
            exact = matrix.double and tables.precision == "float64"
            source = FloatMatrix(argument, matrix.width, matrix.double, exact, matrix.constant)
            searches = [
                (matrix.columns[s.input], s) for s in tables.searches if s.input in matrix.columns
            ]
            if searches:
                steps.append(binning_step(self.isa, source, searches))
        return steps

    def _leaves(self, group: Group) -> list[Step]:
        """Finds the leaves and adds them up."""
        isa, layers = self.isa, group.layers
        # One loop can do both if it covers the whole block, and nothing else needs the leaves.
        whole = isa.width * isa.unroll == BLOCK and len(layers) == 1 and group.linear is None
        if group.oblivious and whole and group.leaves <= isa.piece:
            loads, *shuffles = summing_steps(isa, self._sums, layers[0], group.nodes)
            return [indexing.oblivious_step(isa, group.nodes, loads.most), loads, *shuffles]
        sums = [step for layer in layers for step in summing_steps(isa, self._sums, layer)]
        return self._indexing(group) + sums

    def _indexing(self, group: Group) -> list[Step]:
        if group.oblivious:
            return [indexing.oblivious_step(self.isa, group.nodes, BLOCK)]
        walked = self._walked(group)
        steps = [indexing.walk_step(group.nodes, group.leaves, walked)] if walked else []
        if walked == BLOCK:
            return steps
        if levels := levels_step(self.isa, group.nodes, walked + 1):
            return [*steps, levels]
        return steps + indexing.cursor_steps(self.isa, group.nodes, walked + 1)

    def _walked(self, group: Group) -> int:
        """Up to how many documents a walk each costs less than one visit to every node."""
        if group.leaves > indexing.CURSOR_LEAVES:
            return BLOCK
        return group.leaves // (3 * group.leaves.bit_length())
