"""TreeSHAP for a vector of documents, in time linear in a tree's nodes.

Let each player be known with probability t. A document then reaches a leaf with the product, over
the players on its path, of `t * s + (1 - t) * w`: s is 1 if the document passes all of the
player's tests, and w is the share of the training weight that does. A player's SHAP value is the
integral from t = 0 to 1 of the expected score's derivative by that player's probability. That is a
polynomial, so Gauss-Legendre quadrature at half as many points as a path has players is exact.

    down a node, at each point:
        child's reach = node's reach * the player's new factor / its old one, times a leaf's value
    up a node, at each point:
        node's sum = the two children's sums
        player += child's sum * ((s - w) / factor, less the same before this node)

A document that failed an earlier test of the player only scales by the ratio of the weights, and
adds nothing. So a branch has three cases, whose constants are computed once for a whole block.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from shortlist.inputs.frame import Array
from shortlist.runtime.kernels.code import F64, I8, I32, I64, Value, Variable, vector
from shortlist.runtime.kernels.indexing import COLUMN
from shortlist.runtime.kernels.isa import Isa
from shortlist.runtime.kernels.jit import address, compiled
from shortlist.runtime.kernels.steps import BINS, BLOCK, Step, StepCode
from shortlist.runtime.trees.shap.paths import Paths
from shortlist.runtime.trees.shap.weighted import PLAYER

COLUMN_BYTES = 8 * BLOCK
"""A float64 for each document of a block."""
_POINTS = 4
"""Constants are computed for this many points at a time."""
_INTEGERS, _FLOATS = 8, 5
"""The fields of a node."""


def path_step(isa: Isa, paths: Paths, sums: int, work: int) -> Step:
    """Adds to a column per player at the offset `sums`, and uses `work_size` bytes at `work`."""
    integers = np.zeros((len(paths.nodes), _INTEGERS), np.int32)
    integers[:, :4], integers[:, 4:7] = paths.nodes, paths.slots
    integers[:, COLUMN] = BINS + BLOCK * paths.nodes[:, COLUMN]
    floats = np.column_stack([paths.kept, paths.ratios, paths.values])
    points = _points(paths)
    rules = [address(_quadrature(count)) for count in points.tolist()]
    trees = np.column_stack([paths.trees[:, 0], points, rules])
    fields = (trees, len(trees), paths.visits, integers, floats, sums, work)
    return Step(compiled(_emit, isa, features=isa.features), fields)


def work_size(paths: Paths) -> int:
    """A column for the constants of each point, then the slots, each with a column per point."""
    return (int(paths.slots.max()) + 3) * (int(_points(paths).max()) + 1) * COLUMN_BYTES


def _points(paths: Paths) -> Array:
    points: Array = (paths.trees[:, 1] + 1) // 2
    return points


@cache
def _quadrature(count: int) -> Array:
    """`_POINTS` places between 0 and 1, then their weights, and so on."""
    places, weights = np.pad(
        np.polynomial.legendre.leggauss(count), ((0, 0), (0, -count % _POINTS))
    )
    rule = np.stack([(places + 1) / 2, weights / 2]).reshape(2, -1, _POINTS)
    return np.ascontiguousarray(rule.swapaxes(0, 1))


@dataclass(frozen=True)
class _Tree:
    """A slot starts with a column that is 1 for the documents that passed the player's tests."""

    code: StepCode
    lanes: int
    points: Value
    rule: Value
    work: Value

    def slot(self, number: Value) -> Value:
        return self.work + (number + 1) * (self.points + 1) * COLUMN_BYTES

    def load(self, at: Value) -> Value:
        return self.code.load(vector(F64, self.lanes), at)

    def constants(self, point: Value) -> list[Value]:
        places = (self.work + (self.points + _POINTS) * (8 * at) + point * 8 for at in range(4))
        return [self.code.load(F64, place).splat(self.lanes) for place in places]

    def keep_constants(self, point: Value, *constants: Value) -> None:
        for at, values in enumerate(constants):
            self.code.store(values, self.work + (self.points + _POINTS) * (8 * at) + point * 8)

    def places(self, point: Value) -> list[Value]:
        """Of `_POINTS` points: t, 1 - t and the weight."""
        kind, first = vector(F64, _POINTS), self.rule + point * 16
        t = self.code.load(kind, first)
        return [t, t.like(1) - t, self.code.load(kind, first + 8 * _POINTS)]


def _emit(isa: Isa) -> StepCode:
    code = StepCode("paths")
    trees, count, visits, integers, floats, sums, work = code.fields(7)
    begin = Variable(visits)
    with code.loop(trees, trees + count * 24, 24) as described:
        length, points, rule = code.words(described, 3)
        tree = _Tree(code, isa.width // 2, points, rule, code.scratch + work)
        root, ones = tree.slot(count.like(0)), code.constant(vector(F64, tree.lanes), 1)
        with code.loop(0, points + 1) as column, code.loop(0, code.rows, tree.lanes) as row:
            code.store(ones, root + column * COLUMN_BYTES + row * 8)
        end = begin.value + length * 4
        with code.loop(begin.value, end, 4) as at:
            visit = code.load(I32, at).to(I64)
            node, numbers = (
                integers + (visit >> 1) * (4 * _INTEGERS),
                floats + (visit >> 1) * (8 * _FLOATS),
            )
            with code.when((visit & 1).equals(0)):
                _down(tree, node, numbers)
            with code.when((visit & 1).differs(0)):
                _up(tree, node, numbers, code.scratch + sums)
        begin.value = end
    return code


def _slots(tree: _Tree, node: Value) -> list[Value]:
    """Its own, its two children's and that of the player's last test."""
    own, left, earlier = (tree.code.load(I32, node + 4 * at).to(I64) for at in (4, 5, 6))
    return [tree.slot(number) for number in (own, left, left + 1, earlier)]


def _down(tree: _Tree, node: Value, numbers: Value) -> None:
    code = tree.code
    scalars = [code.load(F64, numbers + 8 * at) for at in range(_FLOATS)]
    with code.loop(0, tree.points, _POINTS) as point:
        t, rest, _ = tree.places(point)
        kept, *sides = (scalar.splat(_POINTS) for scalar in scalars)
        inverse, constants = t.like(1) / (t + rest * kept), []
        for ratio, value in zip(sides[:2], sides[2:], strict=True):
            failed = rest * kept * ratio * inverse - ratio
            constants += [(failed + t * inverse) * value, failed * value]
        tree.keep_constants(point, *constants)
    own, left, right, earlier = _slots(tree, node)
    column = code.scratch + code.load(I32, node).to(I64)
    border, mask = (code.load(I8, node + at).splat(tree.lanes) for at in (4, 8))
    bases = [(scalars[1 + side] * scalars[3 + side]).splat(tree.lanes) for side in (0, 1)]
    with code.loop(0, code.rows, tree.lanes) as row:
        passed = tree.load(earlier + row * 8)
        to_right = ((code.load(mask.type, column + row) & mask) < border).select(passed, 0)
        to_left = passed - to_right
        code.store(to_left, left + row * 8)
        code.store(to_right, right + row * 8)
        with code.loop(0, tree.points) as point:
            at = (point + 1) * COLUMN_BYTES + row * 8
            left_passed, left_failed, right_passed, right_failed = tree.constants(point)
            reach = tree.load(own + at)
            factor = bases[0].plus_product(to_left, left_passed).plus_product(to_right, left_failed)
            code.store(reach * factor, left + at)
            factor = (
                bases[1].plus_product(to_right, right_passed).plus_product(to_left, right_failed)
            )
            code.store(reach * factor, right + at)


def _up(tree: _Tree, node: Value, numbers: Value, sums: Value) -> None:
    code = tree.code
    with code.loop(0, tree.points, _POINTS) as point:
        t, rest, weight = tree.places(point)
        kept, *ratios = (code.load(F64, numbers + 8 * at).splat(_POINTS) for at in range(3))
        before, *passed = (
            (t.like(1) - w) / (t + rest * w) for w in (kept, *(kept * r for r in ratios))
        )
        failed = t.like(-1) / rest
        tree.keep_constants(point, *((after - before) * weight for after in (*passed, failed)))
    own, left, right, _ = _slots(tree, node)
    player = sums + code.load(I32, node + 4 * PLAYER).to(I64) * COLUMN_BYTES
    with code.loop(0, code.rows, tree.lanes) as row:
        zero = code.constant(vector(F64, tree.lanes), 0)
        if_left, if_right = Variable(zero), Variable(zero)
        with code.loop(0, tree.points) as point:
            at = (point + 1) * COLUMN_BYTES + row * 8
            left_passed, right_passed, failed, _ = tree.constants(point)
            on_left, on_right = tree.load(left + at), tree.load(right + at)
            code.store(on_left + on_right, own + at)
            if_left.value = if_left.value.plus_product(on_left, left_passed).plus_product(
                on_right, failed
            )
            if_right.value = if_right.value.plus_product(on_right, right_passed).plus_product(
                on_left, failed
            )
        total = tree.load(player + row * 8).plus_product(tree.load(left + row * 8), if_left.value)
        code.store(total.plus_product(tree.load(right + row * 8), if_right.value), player + row * 8)
