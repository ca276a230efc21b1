"""The loop that runs a program of steps, and the scratch memory that they share.

    note the address and strides of each array that the call passes
    for each block of 128 documents:
        for each step that suits a block of this size:
            step.function(step.fields, scratch, first row, rows)

A step's fields are 64-bit words: counts, offsets into the scratch memory and addresses of tables.
No step checks bounds, so tables are validated before a program is built from them.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shortlist.inputs.frame import Array
from shortlist.runtime.kernels.code import F64, I8, I32, I64, Code, Value, Variable, vector
from shortlist.runtime.kernels.headers import DATA, DIMENSIONS, ITEMS, STRIDES
from shortlist.runtime.kernels.jit import Function, address, compiled

BLOCK = 128
GROUP = 128
"""The most trees whose leaves are found and summed together."""
QUAD = 4
"""A group's trees come in multiples of this."""

# Offsets into the scratch memory. The sums follow the bins.
ARGUMENT = 24
"""The bytes that describe an array passed to a call: its address, and its first and last stride."""
COUNT, ARGUMENTS = 0, 64
"""The documents in the whole call, and up to 16 arguments."""
ROWS = ARGUMENTS + 16 * ARGUMENT
"""The address of each document's row in the table being read."""
VALUES = ROWS + 8 * BLOCK
"""Four features as float32, a feature after another."""
LEAVES = VALUES + 16 * BLOCK
"""Each tree's leaf for each document, as three planes of bytes, lowest first."""
LEAF_PLANE = GROUP * BLOCK
BINS = LEAVES + 3 * LEAF_PLANE
"""Columns of one signed byte per document."""

_WORDS = 16
_HEAD = 3


@dataclass(frozen=True)
class Step:
    function: Function
    fields: Sequence[int | Array]
    """An array stands for its address."""
    least: int = 1
    most: int = BLOCK
    """The step runs for blocks of `least` to `most` documents."""


class StepCode(Code):
    """The body of a step."""

    def __init__(self, name: str) -> None:
        super().__init__(name, 4)
        self._fields, self.scratch, self.start, self.rows = self.arguments

    def fields(self, count: int) -> list[Value]:
        return self.words(self._fields, count)

    def padded_rows(self, width: int) -> Value:
        return (self.rows + (width - 1)) & -width


class _Scratch(threading.local):
    """One per thread, shared by all models."""

    size = address = 0

    def reserve(self, size: int) -> None:
        self._memory = aligned(np.zeros(size, np.uint8))
        self.size, self.address = size, address(self._memory)


_scratch = _Scratch()


class Program:
    def __init__(self, steps: Sequence[Step], scratch_size: int) -> None:
        self._steps, self._size = steps, scratch_size  # The steps keep their tables alive.
        # A row for each step, and a last one of zeros.
        self._words = np.zeros((len(steps) + 1, _WORDS), np.int64)
        for words, step in zip(self._words, steps, strict=False):
            fields = [address(f) if isinstance(f, np.ndarray) else f for f in step.fields]
            words[: _HEAD + len(fields)] = (step.function.address, step.least, step.most, *fields)
        self._first, self._run = address(self._words), compiled(_emit_run).call

    def run(self, rows: int, *arrays: Array) -> None:
        """The arrays must be ndarrays of at least one dimension, as the steps expect them."""
        if _scratch.size < self._size:
            _scratch.reserve(self._size)
        self._run(self._first, _scratch.address, rows, id(arrays), len(arrays))


def aligned(array: Array) -> Array:
    """A C-contiguous copy that starts on a cache line, and can be read one line past its end."""
    memory = np.zeros(array.nbytes + 128, np.uint8)
    start = -address(memory) % 64
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _emit_run() -> Code:
    code = Code("run", 5)
    steps, scratch, count, arrays, array_count = code.arguments
    code.store(count, scratch + COUNT)
    with code.loop(0, array_count) as index:
        array, noted = code.load(I64, arrays + index * 8 + ITEMS), scratch + index * ARGUMENT
        strides, last = code.load(I64, array + STRIDES), code.load(I32, array + DIMENSIONS) - 1
        for at, field in enumerate((array + DATA, strides, strides + last.to(I64) * 8)):
            code.store(code.load(I64, field), noted + (ARGUMENTS + 8 * at))
    with code.loop(0, count, BLOCK) as start:
        rows, step = (count - start).minimum(BLOCK), Variable(steps)
        with code.as_long_as(lambda: code.load(I64, step.value).differs(0)):
            function, least, most = code.words(step.value, _HEAD)
            with code.when((rows + 1 > least) & (rows - 1 < most)):
                code.call(function, step.value + 8 * _HEAD, scratch, start, rows)
            step.value += 8 * _WORDS
    return code


def begin_step(sums: int, bias: Array) -> Step:
    """Start each output's sums at its bias."""
    return Step(compiled(_emit_begin), (sums, bias, len(bias)))


def _emit_begin() -> Code:
    code = StepCode("begin")
    sums, bias, outputs = code.fields(3)
    with code.loop(0, outputs) as output:
        value = code.load(F64, bias + output * 8).splat(8)
        with code.loop(0, code.padded_rows(64), 8) as row:
            code.store(value, code.scratch + sums + (output * BLOCK + row) * 8)
    return code


def export_step(argument: int, source: int, columns: int, stride: int, size: int) -> Step:
    """Copy columns of `size`-byte values into the caller's matrix, whose rows are `stride` long."""
    return Step(compiled(_emit_export, size), (argument, source, columns, stride))


def _emit_export(size: int) -> Code:
    code = StepCode("export")
    argument, source, columns, stride = code.fields(4)
    target = code.load(I64, code.scratch + argument) + code.start * stride * size
    kind = {1: I8, 8: I64}[size]
    whole = stride.equals(1).select(code.rows & -8, 0)
    with code.loop(0, whole, 8) as row:
        values = code.load(vector(kind, 8), code.scratch + source + row * size)
        code.store(values, target + row * size)
    with code.loop(0, columns) as column, code.loop(whole, code.rows) as row:
        value = code.load(kind, code.scratch + source + (column * BLOCK + row) * size)
        code.store(value, target + (row * stride + column) * size)
    return code
