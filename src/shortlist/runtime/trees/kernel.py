"""Arranges a forest's tables into programs of native steps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count

from shortlist.runtime.engine import StoredScope
from shortlist.runtime.kernels.binning import FloatMatrix, binning_step
from shortlist.runtime.kernels.direct import NUMBER_BYTES, direct_steps
from shortlist.runtime.kernels.isa import Isa
from shortlist.runtime.kernels.lookups import CHUNK, lookup_step, stored_step
from shortlist.runtime.kernels.sliced.outcomes import Outcomes
from shortlist.runtime.kernels.steps import (
    ARGUMENT,
    ARGUMENTS,
    BINS,
    BLOCK,
    SPAN,
    Program,
    Step,
    begin_step,
    export_step,
    in_blocks,
)
from shortlist.runtime.trees.groups import GroupSteps, suits_slices
from shortlist.runtime.trees.tables import Tables

BY_GROUPS = 2 * BLOCK + 1
"""The fewest documents in a span for which all of it goes through one group after another."""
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
        self._begin = begin_step(self._sums, tables.bias)
        self._export = export_step(ARGUMENTS, self._sums, outputs, outputs, 8)
        suitable = [group.nodes for group in tables.groups if suits_slices(group)]
        self._blocks_size = SPAN // BLOCK * self.size
        self._outcomes = Outcomes.of(suitable, tables.columns, self.size, self._blocks_size)
        self._stages = [self._outcomes.step(isa)] if self._outcomes else []
        self._scoring: list[Step] = []
        chooser = GroupSteps(isa, self._sums, linear)
        for group in tables.groups:
            self._scoring += (steps := chooser.for_block(group))
            self._stages += chooser.for_span(group, steps, self._outcomes, self.size)

    def scoring(self, stored: Sequence[StoredScope], matrices: Sequence[Matrix]) -> Program:
        """The result is float64, a row of raw scores per document."""
        first, last = [*self.binning(stored, matrices), self._begin], [self._export]
        for_few = in_blocks(first + self._scoring + last, most=BY_GROUPS - 1)
        for_many = in_blocks(first, self.size), *self._stages, in_blocks(last, self.size)
        stages = [for_few, *(replace(stage, least=BY_GROUPS) for stage in for_many)]
        return Program(stages, self._blocks_size + (self._outcomes.size if self._outcomes else 0))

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
        return Program(
            [in_blocks([*self._searches(matrices, ARGUMENTS + ARGUMENT), export])], self.size
        )

    def names(self, rows: int) -> set[str]:
        """The ways in which a block of this many documents finds and scores leaves."""
        size = min(rows, BLOCK)
        return {s.function.name for s in self._scoring if s.least <= size <= s.most} & _WAYS

    def sliced_names(self) -> set[str]:
        """The ways in which a span of many documents finds leaves instead."""
        return {s.function.name for s in self._stages if s.function.name.startswith("sliced")}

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
