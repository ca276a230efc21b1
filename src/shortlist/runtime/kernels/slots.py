"""A hash table from 64-bit keys to rows, as a plain array that can be stored and mapped.

It has shape (2**k, 2) and is at most half full. A slot holds a key and its row plus one, or zeros.
A key's search starts at `home` and goes up, wrapping around. Bundles depend on this layout.
"""

import numpy as np

from shortlist.inputs.frame import Array
from shortlist.runtime.kernels.code import I64, Code, Value, Variable
from shortlist.runtime.kernels.jit import address, compiled

SLOT_BYTES = 16
_GOLDEN = 0x9E3779B97F4A7C15
_AHEAD = 16


def build_slots(keys: Array) -> Array:
    """`keys` are 64-bit integers. Of equal keys, the first keeps its row."""
    keys = _words(keys)
    slots = np.zeros((2 << len(keys).bit_length(), 2), np.uint64)
    compiled(_emit_build).call(address(slots), len(slots), address(keys), len(keys))
    return slots


def find_rows(slots: Array, keys: Array) -> Array:
    """The int64 row of each key, or -1."""
    keys = _words(keys)
    rows = np.empty(len(keys), np.int64)
    compiled(_emit_find).call(address(slots), len(slots), address(keys), len(keys), address(rows))
    return rows


def _words(keys: Array) -> Array:
    return np.ascontiguousarray(keys, None if keys.dtype.char in "LQ" else np.int64)


def home(size: Value, key: Value) -> Value:
    return (((key ^ (key >> 32)) * _GOLDEN) >> 32) & (size - 1)


def probe(slots: Value, size: Value, key: Value) -> Value:
    """The address of the slot that holds the key, or of the empty one where it would go.

    The search ends after one round even in a damaged table with no empty slot.
    """
    code, first = key.code, home(size, key)
    index = Variable(first)

    def slot() -> Value:
        return slots + (index.value & (size - 1)) * SLOT_BYTES

    def taken_by_another() -> Value:
        held, row = code.words(slot(), 2)
        # One comparison makes one branch, which is nearly always predicted.
        return (row.differs(0).select(held ^ key, 0)).differs(0) & (index.value < first + size)

    with code.as_long_as(taken_by_another):
        index.value += 1
    return slot()


def _emit_build() -> Code:
    code = Code("build_slots", 4)
    slots, size, keys, count = code.arguments
    with code.loop(0, count) as row:
        key = code.load(I64, keys + row * 8)
        slot = probe(slots, size, key)
        with code.when(code.load(I64, slot + 8).equals(0)):
            code.store(key, slot)
            code.store(row + 1, slot + 8)
    return code


def _emit_find() -> Code:
    code = Code("find_rows", 5)
    slots, size, keys, count, rows = code.arguments
    with code.loop(0, count) as index:
        later = code.load(I64, keys + (index + _AHEAD).minimum(count - 1) * 8)
        code.prefetch(slots + home(size, later) * SLOT_BYTES)
        key = code.load(I64, keys + index * 8)
        held, row = code.words(probe(slots, size, key), 2)
        code.store(held.equals(key).select(row - 1, -1), rows + index * 8)
    return code
