"""Finds leaves a level at a time, in trees that are nearly complete, such as XGBoost's.

for each level:
    bins = the column of each document's node, chosen by the outcomes so far
    the outcome is bins < the border of that node, and becomes the next bit of the path

A node costs one load and one blend, which is less than it costs a cursor.
"""

from dataclasses import dataclass

import numpy as np

from shortlist.inputs.frame import Array
from shortlist.runtime.kernels.code import I8, I32, I64, Value, vector
from shortlist.runtime.kernels.indexing import BORDER, COLUMN, MASK, SPLIT, children
from shortlist.runtime.kernels.isa import Isa
from shortlist.runtime.kernels.jit import compiled
from shortlist.runtime.kernels.steps import BINS, BLOCK, LEAVES, Step, StepCode, aligned

_MOST_PADDING = 1.5
_MOST_PIECES = 4
"""Past these, filling out the trees or looking up their borders costs more than is saved."""


@dataclass(frozen=True)
class Completed:
    """Trees filled out to one depth. A path's first outcome is its lowest bit."""

    nodes: Array
    """Shape (trees, paths - 1, fields): level after level, each by the path so far."""
    leaves: Array
    """Shape (trees, paths): the leaf at the end of each."""


def completed(nodes: Array, most_paths: float) -> Completed | None:
    """None if the trees are too deep for that many paths."""
    below, tree = children(nodes), np.arange(len(nodes))[:, None]
    places, levels = np.zeros_like(tree), []
    while (places >= 0).any():
        if 2 * places.shape[1] > most_paths:
            return None
        at = np.maximum(places, 0)  # Under a leaf any test will do: both sides lead to that leaf.
        levels.append(nodes[tree, at])
        places = np.hstack([np.where(places < 0, places, below[tree, at, side]) for side in (0, 1)])
    return Completed(np.hstack(levels), ~places)


def mean_leaves(nodes: Array) -> float:
    return np.count_nonzero(nodes[..., SPLIT]) / len(nodes) + 1


def levels_step(isa: Isa, nodes: Array, least: int) -> Step | None:
    """None where the cursor is the better way."""
    if not isa.most_leaves or (nodes[..., MASK] != -1).any():
        return None
    full = completed(nodes, min(_MOST_PADDING * mean_leaves(nodes), _MOST_PIECES * isa.piece))
    if full is None:
        return None
    depth = full.nodes.shape[1].bit_length()
    columns = BINS + BLOCK * full.nodes[..., COLUMN].astype(np.int32)
    borders = np.hsplit(full.nodes[..., BORDER], 2 ** np.arange(1, depth) - 1)
    tables = np.hstack([isa.byte_table(row) for row in borders + np.hsplit(full.leaves, 2)])
    fields = (aligned(columns), aligned(tables), tables.shape[1], len(nodes))
    return Step(compiled(_emit, isa, depth, features=isa.features), fields, least)


def _emit(isa: Isa, depth: int) -> StepCode:
    code = StepCode("levels")
    columns, tables, table_bytes, trees = code.fields(4)
    octets = vector(I8, isa.width)
    with code.loop(0, code.rows, isa.width) as row, code.loop(0, trees) as tree:
        documents, own = code.scratch + row, columns + tree * (4 * (2**depth - 1))
        table, path = tables + tree * table_bytes, code.constant(octets, 0)
        outcomes: list[Value] = []

        def bins(node: int, bits: int) -> Value:
            """Of the `2**bits` nodes from `node` on."""
            if not bits:
                return code.load(octets, documents + code.load(I32, own + 4 * node).to(I64))
            left = bins(node, bits - 1)
            return outcomes[bits - 1].select(bins(node + 2 ** (bits - 1), bits - 1), left)

        for level in range(depth):
            if level:
                path = isa.add_where(outcomes[-1], path, 1 << level - 1)
            size = isa.table_size(1 << level)
            outcomes.append(bins(2**level - 1, level) < isa.look_up(table, size, [path]))
            table += size
        left, right = (isa.look_up(table + at, size, [path]) for at in (0, size))
        code.store(outcomes[-1].select(right, left), documents + tree * BLOCK + LEAVES)
    return code
