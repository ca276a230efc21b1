"""Finds each document's leaf in each tree of a group.

A node is a row of int32: column, border and mask, for the test `(byte & mask) < border` on signed
bytes. In a tree that is not oblivious, leaves are numbered left to right, nodes are in preorder,
and a node also has `first` and `split`: the first leaf under it and under its right child.

oblivious: the tests of a tree's levels are the bits of the leaf.
cursor:    each document starts at leaf 0. At each node, those at `first` whose test is true
           move to `split`. The work is the same for every document, so it runs on vectors.
           A cursor is kept as its distance from `first`, in an unsigned byte. For a document
           that is not under the node this is more than `split - first`, so a move is a maximum.
walk:      one document at a time goes from the root to its leaf.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import and_

import numpy as np

from shortlist.inputs.frame import Array
from shortlist.runtime.kernels.code import I8, I32, I64, Value, Variable, vector
from shortlist.runtime.kernels.isa import Isa
from shortlist.runtime.kernels.jit import compiled
from shortlist.runtime.kernels.steps import (
    BINS,
    BLOCK,
    LEAF_PLANE,
    LEAVES,
    QUAD,
    Step,
    StepCode,
    aligned,
)

COLUMN, BORDER, MASK, FIRST, SPLIT = range(5)
NEVER = (0, -128, -1, 0, 0)
"""A node that pads a tree."""
CURSOR_LEAVES = 256
_WALK_BYTES = 16


def index_bytes(leaves: int) -> int:
    return max(1, -(-(leaves - 1).bit_length() // 8))


def leaf_at(code: StepCode, tree: Value, row: Value, planes: int, later: int = 0) -> Value:
    """The leaf that was found for one document in the tree `tree + later`."""
    at = code.scratch + tree * BLOCK + row
    leaf = code.load(I8, at + (LEAVES + later * BLOCK)).to(I64)
    for plane in range(1, planes):
        leaf |= (
            code.load(I8, at + (LEAVES + later * BLOCK + plane * LEAF_PLANE)).to(I64) << 8 * plane
        )
    return leaf


def _vector_nodes(nodes: Array) -> tuple[Array, bool]:
    """Column offsets, and each byte four times, since a 32-bit broadcast is a plain load.

    The mask comes last, and only if some test needs one.
    """
    masked = bool((nodes[..., MASK] != -1).any())
    words = (nodes & 255).astype(np.uint32) * 0x01010101
    words[..., COLUMN] = BINS + BLOCK * nodes[..., COLUMN]
    order = [COLUMN, BORDER, *range(FIRST, nodes.shape[-1])] + [MASK] * masked
    return words[..., order], masked


class _Node:
    """The fields of a node, loaded once for all the vectors that visit it."""

    def __init__(self, code: StepCode, isa: Isa, at: Value, words: int, masked: bool) -> None:
        self._code, self._kind = code, vector(I8, isa.width)
        self._column = code.load(I32, at).to(I64)
        self._border, *self.leaves = (
            code.load(I32, at + 4 * word).splat(isa.width // 4).view(self._kind)
            for word in range(1, words)
        )
        self._mask = self.leaves.pop() if masked else None

    def test(self, documents: Value, offset: int = 0) -> Value:
        """`documents` is the address of the scratch memory plus the first row."""
        bins = self._code.load(self._kind, documents + self._column + offset)
        return (bins if self._mask is None else bins & self._mask) < self._border


@dataclass(frozen=True)
class Oblivious:
    """The shape of a group of oblivious trees."""

    depth: int
    masked: bool

    @classmethod
    def of(cls, nodes: Array) -> tuple["Oblivious", Array]:
        """Also the table that the code reads."""
        words, masked = _vector_nodes(nodes)
        return cls(nodes.shape[1], masked), aligned(words)

    def finder(
        self, code: StepCode, isa: Isa, table: Value, tree: Value
    ) -> Callable[[Value], list[Value]]:
        """Loads a tree. The result gives the bytes of the leaves of a vector of documents."""
        words = 2 + self.masked
        first = table + tree * (4 * words * self.depth)
        levels = [
            _Node(code, isa, first + 4 * words * at, words, self.masked) for at in range(self.depth)
        ]

        def find(row: Value) -> list[Value]:
            masks = [level.test(code.scratch + row) for level in levels]
            return [isa.pack(masks[low : low + 8]) for low in range(0, self.depth, 8)]

        return find


def oblivious_step(isa: Isa, nodes: Array, most: int) -> Step:
    shape, table = Oblivious.of(nodes)
    function = compiled(_emit_oblivious, isa, shape, features=isa.features)
    return Step(function, (table, len(nodes)), most=most)


def _emit_oblivious(isa: Isa, shape: Oblivious) -> StepCode:
    code = StepCode("oblivious")
    table, trees = code.fields(2)

    def index(rows: list[int] | None) -> None:
        with code.loop(0, trees) as tree:
            find, leaves = shape.finder(code, isa, table, tree), code.scratch + tree * BLOCK

            def write(row: Value) -> None:
                for plane, found in enumerate(find(row)):
                    code.store(found, leaves + row + (LEAVES + plane * LEAF_PLANE))

            if rows is None:
                with code.loop(0, code.rows, isa.width) as row:
                    write(row)
            for offset in rows or ():
                write(tree.like(offset))

    full = code.rows > BLOCK - isa.width
    with code.when(full):
        index(list(range(0, BLOCK, isa.width)))
    with code.when(full ^ 1):
        index(None)
    return code


def cursor_steps(isa: Isa, nodes: Array, least: int) -> list[Step]:
    """Nodes are stored four trees abreast, as many as the largest of the four has."""
    first, split = nodes[..., FIRST], nodes[..., SPLIT]
    passed = np.diff(first, append=0)
    words, masked = _vector_nodes(np.dstack([nodes[..., :FIRST], split - first, passed]))
    # The last step taken leads to a `first` of 0, which turns the distance into the leaf.
    ends = np.where(first | split, np.arange(nodes.shape[1], dtype=np.int64) + 1, 0)
    sizes = ends.reshape(len(nodes) // QUAD, -1).max(axis=1)
    abreast = words.reshape(len(sizes), QUAD, *words.shape[1:]).swapaxes(1, 2)
    fields = (aligned(abreast[np.arange(nodes.shape[1]) < sizes[:, None]]), sizes, len(sizes))

    def step(vectors: int, least: int, most: int) -> Step:
        function = compiled(_emit_cursor, isa, vectors, masked, features=isa.features)
        return Step(function, fields, least, most)

    half = BLOCK // 2
    return [step(1, least, half), step(BLOCK // isa.width, half + 1, BLOCK)]


def _emit_cursor(isa: Isa, vectors: int, masked: bool) -> StepCode:
    code = StepCode("cursor")
    nodes, sizes, quads = code.fields(3)
    size, offsets = 4 * (4 + masked), range(0, vectors * isa.width, isa.width)
    # A cursor waits on its own last move, so about eight of them have to be under way at once.
    together = max(1, min(QUAD, 8 // vectors))
    zero, begin = code.constant(vector(I8, isa.width), 0), Variable(nodes)
    with code.loop(0, quads) as quad:
        end = begin.value + code.load(I64, sizes + quad * 8) * (QUAD * size)
        with code.loop(0, QUAD, together) as tree, code.loop(0, code.rows, offsets.stop) as row:
            cursors = [[Variable(zero) for _ in offsets] for _ in range(together)]
            documents = code.scratch + row
            with code.loop(begin.value + tree * size, end, QUAD * size) as at:
                for index, own in enumerate(cursors):
                    node = _Node(code, isa, at + index * size, size // 4, masked)
                    jump, passed = node.leaves
                    for offset, cursor in zip(offsets, own, strict=True):
                        right = node.test(documents, offset)
                        cursor.value = isa.raise_where(right, cursor.value, jump) - passed
            leaves = documents + (quad * QUAD + tree) * BLOCK
            for index, own in enumerate(cursors):
                for offset, cursor in zip(offsets, own, strict=True):
                    code.store(cursor.value, leaves + (LEAVES + index * BLOCK + offset))
        begin.value = end
    return code


def children(nodes: Array) -> Array:
    """Shape (trees, nodes, 2): the place of a later node in the same tree, or ~leaf."""
    first, split = nodes[..., FIRST], nodes[..., SPLIT]
    own, tree = np.arange(nodes.shape[1]), np.arange(len(nodes))[:, None]

    def child(place: Array, leaf: Array) -> Array:
        at = np.minimum(place, own[-1])
        is_node = (at == place) & (at > own) & (split[tree, at] > 0) & (first[tree, at] == leaf)
        return np.where(is_node, at, ~leaf)

    return np.dstack([child(own + 1, first), child(own + split - first, split)])


def walk_step(nodes: Array, leaves: int, most: int) -> Step:
    """A child is the byte offset of a later node, or ~leaf, so every walk ends."""
    trees, count = nodes.shape[:2]
    below, roots = children(nodes), count * np.arange(trees)[:, None, None]
    below = np.where(below < 0, below, (roots + below) * _WALK_BYTES)
    test = nodes[..., BORDER] & 255 | (nodes[..., MASK] & 255) << 8
    words = np.dstack([BINS + BLOCK * nodes[..., COLUMN], test, below]).astype(np.int32)
    fields = (aligned(words), trees, count * _WALK_BYTES)
    return Step(compiled(_emit_walk, index_bytes(leaves)), fields, most=most)


def _emit_walk(planes: int) -> StepCode:
    code = StepCode("walk")
    nodes, trees, tree_bytes = code.fields(3)
    with code.loop(0, trees, QUAD) as tree, code.loop(0, code.rows) as row:
        # Four walks share a loop without branches. One that has ended rereads node 0 in vain.
        places = [Variable((tree + index) * tree_bytes) for index in range(QUAD)]
        document = code.scratch + row
        with code.as_long_as(lambda: reduce(and_, (place.value for place in places)) > -1):
            for place in places:
                ended = place.value.like(0) - (place.value >> 63)
                node = nodes + (place.value & (ended ^ -1))
                found = code.load(I8, document + code.load(I32, node).to(I64))
                right = (found & code.load(I8, node + 5)) < code.load(I8, node + 4)
                child = code.load(I32, node + right.to(I64) * 4 + 8).to(I64, signed=True)
                place.value = child ^ ((child ^ place.value) & ended)
        for index, place in enumerate(places):
            for plane in range(planes):
                target = document + (tree + index) * BLOCK + (LEAVES + plane * LEAF_PLANE)
                code.store(((place.value ^ -1) >> 8 * plane).to(I8), target)
    return code
