"""The SHAP values of an oblivious tree depend only on the leaf, so they are a table to look up.

The path kernel fills the tables, given one made-up document for each leaf.
"""

from dataclasses import replace

import numpy as np

from shortlist.inputs.frame import Array
from shortlist.runtime.kernels.code import F64, I32, I64, vector
from shortlist.runtime.kernels.indexing import FIRST, index_bytes, leaf_at, oblivious_step
from shortlist.runtime.kernels.isa import Isa
from shortlist.runtime.kernels.jit import compiled
from shortlist.runtime.kernels.lookups import CHUNK, stored_step
from shortlist.runtime.kernels.steps import (
    ARGUMENT,
    ARGUMENTS,
    BINS,
    BLOCK,
    Program,
    Step,
    StepCode,
    aligned,
    begin_step,
    export_step,
    in_blocks,
)
from shortlist.runtime.kernels.transpose import transpose
from shortlist.runtime.trees.shap.path_kernel import COLUMN_BYTES, path_step, work_size
from shortlist.runtime.trees.shap.paths import branches_of, trace_paths
from shortlist.runtime.trees.shap.weighted import PLAYER, WeightedTrees


def table_bytes(alike: WeightedTrees) -> int:
    return 8 * alike.leaves.size * _width(alike)


def table_steps(isa: Isa, alike: WeightedTrees, sums: int) -> tuple[list[Step], float]:
    """The steps for at most `GROUP` oblivious trees, and their expected value."""
    trees, depth, _ = alike.nodes.shape
    table, expected = _tabulate(isa, alike)
    players = np.pad(alike.nodes[..., PLAYER], ((0, 0), (0, _width(alike) - depth)))
    function = compiled(_emit, isa, _width(alike), index_bytes(1 << depth), features=isa.features)
    fields = (table, table[0].nbytes, np.ascontiguousarray(players), trees, sums)
    return [oblivious_step(isa, alike.nodes[..., :FIRST], BLOCK), Step(function, fields)], expected


def _width(alike: WeightedTrees) -> int:
    """Levels are read in pairs."""
    return -(-int(alike.nodes.shape[1]) // 2) * 2


def _tabulate(isa: Isa, alike: WeightedTrees) -> tuple[Array, float]:
    """Shape (trees, leaves, levels). A player's value stands at the first level that tests it."""
    (trees, depth, _), width, leaves = alike.nodes.shape, _width(alike), alike.leaves.shape[1]
    players = alike.nodes[..., PLAYER]
    first = (players[:, :, None] == players[:, None, :]).argmax(axis=2)
    # The test of each level reads a column of its own, which holds -1 for true and 0 for false.
    fields = np.arange(depth), 0, -1, first + width * np.arange(trees)[:, None]
    nodes = np.dstack(np.broadcast_arrays(*fields)).astype(np.int32)
    outcomes = -(np.arange(leaves)[:, None] >> np.arange(CHUNK) & 1).astype(np.int8)
    paths = trace_paths(branches_of(replace(alike, nodes=nodes)))

    sums, columns = BINS + BLOCK * CHUNK, trees * width
    work = sums + columns * COLUMN_BYTES
    steps = [
        stored_step(isa, ARGUMENTS + ARGUMENT, 0, CHUNK, constant=False),
        begin_step(sums, np.zeros(columns)),
        path_step(isa, paths, sums, work),
        export_step(ARGUMENTS, sums, columns, columns, 8),
    ]
    table = np.empty((leaves, trees, width))
    Program([in_blocks(steps)], work + work_size(paths)).run(
        leaves, table, outcomes, np.arange(leaves)
    )
    return aligned(table.swapaxes(0, 1)), paths.expected


def _emit(isa: Isa, width: int, planes: int) -> StepCode:
    code, lanes = StepCode("tables"), isa.width // 8
    tables, tree_bytes, players, trees, sums = code.fields(5)
    with code.loop(0, trees) as tree:
        table, own = tables + tree * tree_bytes, players + tree * (4 * width)
        columns = [
            code.scratch + sums + code.load(I32, own + 4 * level).to(I64) * COLUMN_BYTES
            for level in range(width)
        ]
        with code.loop(0, code.rows, lanes) as row:
            entries = [
                table + leaf_at(code, tree, row + at, planes) * (8 * width) for at in range(lanes)
            ]
            for level in range(0, width, 2):
                pairs = [code.load(vector(F64, 2), entry + 8 * level) for entry in entries]
                for side, values in enumerate(transpose(pairs.__getitem__, 2, lanes)):
                    target = columns[level + side] + row * 8
                    code.store(code.load(values.type, target) + values, target)
    return code
