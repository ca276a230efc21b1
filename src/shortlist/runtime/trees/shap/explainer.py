"""Arranges a weighted forest into the native steps that explain it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shortlist.errors import ModelError
from shortlist.inputs.frame import Array
from shortlist.runtime.kernels.code import F64
from shortlist.runtime.kernels.jit import compiled
from shortlist.runtime.kernels.steps import ARGUMENTS, GROUP, Step, StepCode, begin_step
from shortlist.runtime.trees.kernel import Kernel
from shortlist.runtime.trees.shap.path_kernel import COLUMN_BYTES, path_step, work_size
from shortlist.runtime.trees.shap.paths import Branches, branches_of, joined, trace_paths
from shortlist.runtime.trees.shap.table_kernel import table_bytes, table_steps
from shortlist.runtime.trees.shap.weighted import WeightedForest, WeightedTrees

_TABLE_BYTES = 128 << 20
_TABLE_DEPTH = 10
"""Oblivious trees that are deeper, or past that much memory, go through the path kernel."""
_MOST_WORK = 1 << 28


class ShapProgram:
    """Its steps add to a result of zeros, whose shape is (rows, outputs, inputs + 1)."""

    def __init__(self, forest: WeightedForest, kernel: Kernel, inputs: int) -> None:
        self._forest, self._isa, self._table_bytes = forest, kernel.isa, 0
        self._sums = -(-kernel.size // 64) * 64
        self._work = self.size = self._sums + COLUMN_BYTES * len(forest.players)
        self.expected = forest.bias.copy()
        self.steps: list[Step] = []
        owners = np.array([(p, at) for p, own in enumerate(forest.players) for at in own], np.int64)
        shares = np.array([1 / len(own) for own in forest.players for _ in own])
        zeros = np.zeros(len(forest.players))
        for output in sorted({alike.output for alike in forest.trees}):
            self.steps.append(begin_step(self._sums, zeros))
            self._add_trees([alike for alike in forest.trees if alike.output == output], output)
            fields = (self._sums, owners, shares, len(shares), output * (inputs + 1))
            self.steps.append(Step(compiled(_emit_shares), fields))

    def finish(self, result: Array, linear: dict[int, Array]) -> None:
        """Adds the expected values, and the terms of a linear model given its inputs' values."""
        result[..., -1] = self.expected
        for term in self._forest.terms:
            x = linear[term.input]
            share = np.where(np.isnan(x), term.missing, term.coefficient * x)
            result[:, term.output, term.input] += share

    def _add_trees(self, kinds: Sequence[WeightedTrees], output: int) -> None:
        by_paths: list[Branches] = []
        for alike in kinds:
            shallow = alike.children is None and alike.nodes.shape[1] <= _TABLE_DEPTH
            if not shallow or self._table_bytes + table_bytes(alike) > _TABLE_BYTES:
                by_paths += (
                    map(branches_of, _groups(alike))
                    if alike.children is None
                    else [branches_of(alike)]
                )
                continue
            self._table_bytes += table_bytes(alike)
            for group in _groups(alike):
                steps, expected = table_steps(self._isa, group, self._sums)
                self.steps += steps
                self.expected[output] += expected
        if by_paths:
            paths = trace_paths(joined(by_paths))
            if work_size(paths) > _MOST_WORK:
                depth = int(paths.slots.max()) // 2 + 1
                raise ModelError(f"this model cannot be explained: a tree is {depth:,} levels deep")
            self.steps.append(path_step(self._isa, paths, self._sums, self._work))
            self.size = max(self.size, self._work + work_size(paths))
            self.expected[output] += paths.expected


def _groups(alike: WeightedTrees) -> list[WeightedTrees]:
    """Oblivious trees, `GROUP` at a time."""
    parts = (slice(first, first + GROUP) for first in range(0, len(alike.nodes), GROUP))
    return [
        replace(alike, nodes=alike.nodes[at], leaves=alike.leaves[at], weights=alike.weights[at])
        for at in parts
    ]


def _emit_shares() -> StepCode:
    """Adds each input's share of its players' sums to one output's part of the result."""
    code = StepCode("shares")
    sums, owners, shares, count, first = code.fields(5)
    result, stride = code.words(code.scratch + ARGUMENTS, 2)
    with code.loop(0, count) as index:
        (player, column), share = (
            code.words(owners + index * 16, 2),
            code.load(F64, shares + index * 8),
        )
        source, cells = code.scratch + sums + player * COLUMN_BYTES, result + (first + column) * 8
        with code.loop(0, code.rows) as row:
            cell = cells + (code.start + row) * stride
            code.store(code.load(F64, cell) + code.load(F64, source + row * 8) * share, cell)
    return code
