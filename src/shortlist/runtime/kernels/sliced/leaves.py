"""Finds each document's leaf in some trees, from the slices of their tests' outcomes.

oblivious: the outcomes are the bits of the leaf.
complete:  the outcomes so far choose among those of the next level, and are the bits of a path.
any other: with leaves numbered from the left, let past[j] be the documents whose leaf is j or
           later. A node whose leaves run from `first` up to `end`, and whose right child starts at
           `split`, gives

               past[split] = past[first] where its test is true, and past[end] where it is not

           Bit k of the leaf's Gray code flips at each odd multiple of 2**k: it is their parity.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate
from operator import xor

import numpy as np

from shortlist.inputs.frame import Array
from shortlist.runtime.kernels.code import I32, I64, Value, Variable
from shortlist.runtime.kernels.indexing import FIRST, SPLIT, children
from shortlist.runtime.kernels.isa import Isa
from shortlist.runtime.kernels.jit import compiled
from shortlist.runtime.kernels.sliced.bits import SLICE, SLICE_BYTES, byte_addresses, transpose_bits
from shortlist.runtime.kernels.sliced.outcomes import Outcomes, outcome
from shortlist.runtime.kernels.steps import BLOCK, LEAF_PLANE, LEAVES, Step, StepCode

MOST_LEAVES = 1023
"""Unless a tree is oblivious. A node's word has 10 bits each for `first`, `split` and `end`."""
_TOGETHER = 256
"""The entries of `past` that small trees share, so that each has work while another waits."""
_STATIC_LEVELS = 4


def oblivious_step(isa: Isa, outcomes: Outcomes, nodes: Array) -> Step:
    return _step(
        isa, _emit_oblivious, nodes.shape[1], outcomes, len(nodes), _tests(outcomes, nodes)
    )


def complete_step(isa: Isa, outcomes: Outcomes, nodes: Array) -> Step:
    """For the nodes of `levels.Completed`. It finds paths, and not leaves."""
    depth = nodes.shape[1].bit_length()
    return _step(isa, _emit_complete, depth, outcomes, len(nodes), _tests(outcomes, nodes))


def intervals_step(isa: Isa, outcomes: Outcomes, nodes: Array) -> Step | None:
    """For trees of any shape. None if the nodes do not form trees, as in a damaged table."""
    depths, ends = _depths_and_ends(nodes)
    nested = (nodes[..., FIRST] < nodes[..., SPLIT]) & (nodes[..., SPLIT] < ends)
    if not (nested | (nodes[..., SPLIT] == 0)).all() or nodes[:, 0, FIRST].any():
        return None
    trees, bits = len(nodes), nodes.shape[1].bit_length()
    sizes = np.count_nonzero(nodes[..., SPLIT], axis=1).astype(np.int64)
    together = max(1, _TOGETHER >> bits)
    batch, base = np.divmod(np.arange(trees), together)
    # Each tree's entries follow those of the one before, and its last is always zeros.
    base *= nodes.shape[1] + 2
    first, split, end = (
        own + base[:, None] for own in (nodes[..., FIRST], nodes[..., SPLIT], ends)
    )
    words = outcomes.words(nodes) | first << 32 | split << 42 | end << 52
    tree, place = np.nonzero(nodes[..., SPLIT])
    order = np.lexsort((depths[tree, place], batch[tree]))
    spans = np.column_stack([base, base + sizes + 1]) * SLICE_BYTES
    counts = np.bincount(batch, sizes).astype(np.int64)
    fields = trees, words[tree[order], place[order]], spans, counts, together
    return _step(isa, _emit_intervals, bits, outcomes, *fields)


def _depths_and_ends(nodes: Array) -> tuple[Array, Array]:
    """Of each node. One that its root does not lead to has an end of 0."""
    below, split = children(nodes), nodes[..., SPLIT]
    depths, ends = np.zeros((2, *split.shape), np.int64)
    ends[:, 0] = np.count_nonzero(split, axis=1) + 1
    (tree, place), depth = np.nonzero(ends), 1
    while len(tree):
        for side, own_ends in enumerate((split, ends)):
            child = below[tree, place, side]
            at = tree[child >= 0], child[child >= 0]
            ends[at], depths[at] = own_ends[tree, place][child >= 0], depth
        (tree, place), depth = np.nonzero(depths == depth), depth + 1
    return depths, ends


def _tests(outcomes: Outcomes, nodes: Array) -> Array:
    return outcomes.words(nodes).astype(np.uint32, "C")


def _step(
    isa: Isa, emit: Callable[..., StepCode], size: int, outcomes: Outcomes, *fields: int | Array
) -> Step:
    function = compiled(emit, size, outcomes.whole, features=isa.features)
    return Step(function, (outcomes.stride, outcomes.offset, *fields))


def _write_leaves(code: StepCode, stride: Value, tree: Value, bits: Sequence[Value]) -> None:
    zeros = code.constant(SLICE, 0)
    for plane, low in enumerate(range(0, len(bits), 8)):
        found = transpose_bits([*bits[low : low + 8], *[zeros] * 8][:8])
        places = byte_addresses(code, tree * BLOCK + (LEAVES + plane * LEAF_PLANE), stride)
        for leaves, at in zip(found, places, strict=True):
            code.store(leaves, at)


def _tester(slices: Value, tests: Value, whole: bool) -> Callable[[int], Value]:
    return lambda at: outcome(slices, slices.code.load(I32, tests + 4 * at).to(I64), whole)


def _emit_oblivious(depth: int, whole: bool) -> StepCode:
    code = StepCode("sliced oblivious")
    stride, offset, trees, tests = code.fields(4)
    with code.loop(0, trees) as tree:
        test = _tester(code.scratch + offset, tests + tree * (4 * depth), whole)
        _write_leaves(code, stride, tree, [test(level) for level in range(depth)])
    return code


def _emit_complete(depth: int, whole: bool) -> StepCode:
    """The first levels choose among each 16 of the later nodes in a loop, to save code."""
    code, early = StepCode("sliced levels"), min(depth, _STATIC_LEVELS)
    stride, offset, trees, tests = code.fields(4)
    slices, chunks = code.scratch + offset, 2 ** (depth - early) - 1
    chosen = code.local(chunks * SLICE_BYTES)
    with code.loop(0, trees) as tree:
        own = tests + tree * (4 * (2**depth - 1))
        path = _descend(_tester(slices, own, whole), early)
        with code.loop(0, chunks) as chunk:
            test = _tester(slices, own + (chunk * (4 << early) + 4 * (2**early - 1)), whole)
            code.store(_choose(test, 0, path), chosen + chunk * SLICE_BYTES)
        later = _descend(lambda at: code.load(SLICE, chosen + at * SLICE_BYTES), depth - early)
        _write_leaves(code, stride, tree, path + later)
    return code


def _descend(test: Callable[[int], Value], levels: int) -> list[Value]:
    path: list[Value] = []
    for level in range(levels):
        path.append(_choose(test, 2**level - 1, path))
    return path


def _choose(test: Callable[[int], Value], first: int, path: Sequence[Value]) -> Value:
    """The outcome of the node that the path picks among those from `first` on."""
    if not path:
        return test(first)
    left, right = (_choose(test, first + (side << len(path) - 1), path[:-1]) for side in (0, 1))
    return left ^ (left ^ right) & path[-1]


def _emit_intervals(bits: int, whole: bool) -> StepCode:
    code = StepCode("sliced intervals")
    stride, offset, trees, nodes, spans, counts, together = code.fields(7)
    slices, zeros = code.scratch + offset, code.constant(SLICE, 0)
    past, begin, batch = code.local(1025 * SLICE_BYTES), Variable(nodes), Variable(counts)

    def entries(tree: Value) -> list[Value]:
        return [past + word for word in code.words(spans + tree * 16, 2)]

    with code.loop(0, trees, together) as first_tree:
        last_tree = trees.minimum(first_tree + together)
        with code.loop(first_tree, last_tree) as tree:
            for value, at in zip((zeros ^ -1, zeros), entries(tree), strict=True):
                code.store(value, at)
        stop = begin.value + code.load(I64, batch.value) * 8
        with code.loop(begin.value, stop, 8) as node:
            word = code.load(I64, node)
            first, split, end = (past + (word >> at - 6 & 1023 << 6) for at in (32, 42, 52))
            right, otherwise = outcome(slices, word, whole), code.load(SLICE, end)
            code.store(right & code.load(SLICE, first) | otherwise, split)
        begin.value, batch.value = stop, batch.value + 8
        with code.loop(first_tree, last_tree) as tree:
            own, last = entries(tree)
            gray = [bit for low in range(0, bits, 3) for bit in _parities(own, last, low, bits)]
            _write_leaves(code, stride, tree, list(accumulate(reversed(gray), xor))[::-1])
    return code


def _parities(past: Value, last: Value, low: int, bits: int) -> list[Value]:
    """Up to three bits of the Gray code, from bit `low` on. The slice at `last` is zeros."""
    code, count, unit = past.code, min(3, bits - low), SLICE_BYTES << low
    parities = [Variable(code.constant(SLICE, 0)) for _ in range(count)]
    with code.loop(past, last, unit << count) as base:
        for multiple in range(1, 1 << count):
            parity = parities[(multiple & -multiple).bit_length() - 1]
            parity.value ^= code.load(SLICE, (base + multiple * unit).minimum(last))
    return [parity.value for parity in parities]
