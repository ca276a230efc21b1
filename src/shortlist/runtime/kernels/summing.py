"""Adds up the leaves that a group of trees reached.

Leaves are integers of up to 28 bits, cut into planes of 7 or, where that saves a plane, of 8.
Their sum is exact, so it is the same whichever way it is taken: by vector shuffles of the planes,
or by scalar loads. Then, in float64,

    score += (sum - offset) * unit
"""

from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from shortlist.inputs.frame import Array
from shortlist.runtime.kernels.code import F64, I8, I16, I32, I64, Value, Variable, vector
from shortlist.runtime.kernels.indexing import Oblivious, index_bytes, leaf_at
from shortlist.runtime.kernels.isa import Isa
from shortlist.runtime.kernels.jit import compiled
from shortlist.runtime.kernels.steps import (
    BLOCK,
    LEAF_PLANE,
    LEAVES,
    QUAD,
    ROWS,
    VALUES,
    Step,
    StepCode,
    aligned,
)

PLANE_BITS = 7
"""One short of a byte, so that the planes of two trees add up before they are widened."""
MOST_PLANES = 4
WHOLE_BYTES = 24
"""Leaves of this many bits take three planes of 8."""


@dataclass(frozen=True)
class Layer:
    """A group's leaves for one output, or what rounding left of an earlier layer's."""

    output: int
    planes: int
    unit: float
    offset: int
    leaves: Array
    """uint32 of shape (trees, leaves)."""


@dataclass(frozen=True)
class LinearLeaves:
    """Leaf i of the group is a constant plus the terms `starts[i]:starts[i + 1]`."""

    output: int
    values: Array
    """float64 of shape (trees, leaves, 2): the constant, and the value if a term's input is NaN."""
    starts: Array
    inputs: Array
    """Columns of the call's matrix of linear inputs."""
    coefficients: Array


def summing_steps(isa: Isa, sums: int, layer: Layer, nodes: Array | None = None) -> list[Step]:
    """Given oblivious `nodes`, the shuffles find their own leaves and keep them in registers."""
    trees, leaves = layer.leaves.shape
    loads = compiled(_emit_loads, index_bytes(leaves))
    by_loads = (np.ascontiguousarray(layer.leaves), trees, *_target(sums, layer), 4 * leaves)
    if leaves > isa.most_leaves:
        return [Step(loads, by_loads)]
    # Whole bytes take more adding up, which pays if a plane takes several shuffles.
    fits = layer.planes == MOST_PLANES and layer.leaves.max() < 1 << WHOLE_BYTES
    bytewise = fits and leaves > isa.piece
    planes, bits = (WHOLE_BYTES // 8, 8) if bytewise else (layer.planes, PLANE_BITS)
    cut = np.stack([layer.leaves >> bits * plane for plane in range(planes)], axis=1)
    tables = aligned(isa.byte_table(cut & (1 << bits) - 1))
    shape, tests = (None, 0) if nodes is None else Oblivious.of(nodes)
    variant = isa, tables.shape[2], planes, bits, shape
    shuffles = compiled(_emit_shuffles, *variant, features=isa.features)
    # A shuffle costs about as much as a scalar load, whatever the number of documents.
    few = min(planes * (tables.shape[2] // isa.piece + 1) // 2, isa.width // 2)
    by_shuffles = (tables, trees, *_target(sums, layer), tests)
    return [Step(loads, by_loads, most=few), Step(shuffles, by_shuffles, least=few + 1)]


def _target(sums: int, layer: Layer) -> tuple[int, Array]:
    return sums + 8 * BLOCK * layer.output, np.array([layer.offset, layer.unit], np.float64)


def _add_to_scores(code: StepCode, total: Value, row: Value) -> None:
    _, _, sums, scale = code.fields(4)
    offset, unit = (code.load(F64, scale + at) for at in (0, 8))
    if total.lanes:
        offset, unit = offset.splat(total.lanes), unit.splat(total.lanes)
    target = code.scratch + sums + row * 8
    code.store(code.load(total.type, target) + (total - offset) * unit, target)


def _emit_shuffles(
    isa: Isa, leaves: int, planes: int, bits: int, shape: Oblivious | None
) -> StepCode:
    code = StepCode("shuffles" if shape is None else "oblivious")
    tables, trees, _, _, nodes = code.fields(5)
    octets, words = vector(I8, isa.width), vector(I16, isa.width // 2)
    offsets, zero = range(0, isa.unroll * isa.width, isa.width), code.constant(words, 0)
    together = 1 << 8 - bits  # The planes of so many trees add up within a byte.

    def indices(tree: Value, row: Value) -> dict[int, list[Value]]:
        if shape is not None:
            find = shape.finder(code, isa, nodes, tree)
            return {at: find(row + at) for at in offsets}
        stored = code.scratch + row + tree * BLOCK
        bytes_ = range(LEAVES, LEAVES + index_bytes(leaves) * LEAF_PLANE, LEAF_PLANE)
        return {at: [code.load(octets, stored + (byte + at)) for byte in bytes_] for at in offsets}

    with code.loop(0, code.rows, offsets.stop) as row:
        # Bytes are added as 16-bit words, and the high bytes again alone: that separates the two.
        totals = {
            (at, p): (Variable(zero), Variable(zero)) for p in range(planes) for at in offsets
        }
        with code.loop(0, trees, together) as tree:
            table = tables + tree * (planes * leaves)
            found = [indices(tree + one, row) for one in range(together)]
            for (at, plane), (both, high) in totals.items():
                values = (
                    isa.look_up(table + (one * planes + plane) * leaves, leaves, own[at])
                    for one, own in enumerate(found)
                )
                added = reduce(add, values).view(words)
                both.value += added
                high.value += added >> 8
        order = [lane // 2 + lane % 2 * words.count for lane in range(isa.width)]
        for (at, plane), (both, high) in totals.items():
            by_row = (both.value - (high.value << 8)).pick(order, high.value)
            code.store(by_row, code.scratch + row * 2 + (VALUES + 2 * (plane * BLOCK + at)))
    _join_planes(code, planes, bits, isa.width // 4)
    return code


def _join_planes(code: StepCode, planes: int, bits: int, lanes: int) -> None:
    with code.loop(0, code.rows, lanes) as row:
        first, kind = code.scratch + row * 2, vector(I16, lanes)
        parts = [code.load(kind, first + (VALUES + 2 * BLOCK * p)).to(I32) for p in range(planes)]
        # The sum of three planes has at most 31 bits.
        low = parts[0]
        for plane, part in enumerate(parts[1:3], 1):
            low += part << bits * plane
        total = low.to(F64)
        if planes == MOST_PLANES:
            total += parts[3].to(F64) * float(1 << 3 * bits)
        _add_to_scores(code, total, row)


def _emit_loads(planes: int) -> StepCode:
    code = StepCode("loads")
    tables, trees, _, _, tree_bytes = code.fields(5)
    totals = code.scratch + ROWS
    with code.loop(0, code.rows) as row:
        code.store(row.like(0), totals + row * 8)
    with code.loop(0, trees, QUAD) as tree:
        four = [tables + (tree + later) * tree_bytes for later in range(QUAD)]
        with code.loop(0, code.rows) as row:
            a, b, c, d = (
                code.load(I32, table + leaf_at(code, tree, row, planes, later) * 4)
                for later, table in enumerate(four)
            )
            code.store(code.load(I64, totals + row * 8) + (a + b + c + d).to(I64), totals + row * 8)
    with code.loop(0, code.rows) as row:
        _add_to_scores(code, code.load(I64, totals + row * 8).to(F64), row)
    return code


def linear_step(sums: int, argument: int, linear: LinearLeaves) -> Step:
    """The argument is a float64 matrix with a row of linear inputs per document."""
    trees, leaves, _ = linear.values.shape
    tables = map(
        np.ascontiguousarray, (linear.values, linear.starts, linear.inputs, linear.coefficients)
    )
    fields = (*tables, trees, leaves, sums + 8 * BLOCK * linear.output, argument)
    return Step(compiled(_emit_linear, index_bytes(leaves)), fields)


def _emit_linear(planes: int) -> StepCode:
    code = StepCode("linear")
    values, starts, inputs, coefficients, trees, leaves, sums, argument = code.fields(8)
    matrix, stride = code.words(code.scratch + argument, 2)
    with code.loop(0, trees) as tree, code.loop(0, code.rows) as row:
        leaf, xs = (
            tree * leaves + leaf_at(code, tree, row, planes),
            matrix + (code.start + row) * stride,
        )
        total, missing = Variable(code.load(F64, values + leaf * 16)), Variable(row < 0)
        begin, end = code.words(starts + leaf * 8, 2)
        with code.loop(begin, end) as term:
            x = code.load(F64, xs + code.load(I64, inputs + term * 8) * 8)
            total.value += x * code.load(F64, coefficients + term * 8)
            missing.value |= x.is_nan()
        value = missing.value.select(code.load(F64, values + leaf * 16 + 8), total.value)
        target = code.scratch + sums + row * 8
        code.store(code.load(F64, target) + value, target)
    return code
