"""The loop that runs a program of steps, and the scratch memory that they share.

    for each block of 128 documents:
        for each step that suits a block of this size:
            step.function(step.fields, scratch, first row, rows)

A step's fields are 64-bit words: counts, offsets into the scratch memory and addresses of tables.
No step checks bounds, so tables are validated before a program is built from them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shortlist.inputs.frame import Array
from shortlist.runtime.kernels.code import F64, I8, I64, Code, Value
from shortlist.runtime.kernels.jit import Function, address, compiled

BLOCK = 128
GROUP = 128
"""The most trees whose leaves are found and summed together."""
QUAD = 4
"""A group's trees come in multiples of this."""

# Offsets into the scratch memory. The sums and a call's arguments follow the bins.
ROWS = 0
"""The address of each document's row in the table being read."""
VALUES = ROWS + 8 * BLOCK
"""Four features as float32, a feature after another."""
LEAVES = VALUES + 16 * BLOCK
"""Each tree's leaf for each document, as three planes of bytes, lowest first."""
LEAF_PLANE = GROUP * BLOCK
BINS = LEAVES + 3 * LEAF_PLANE
"""Columns of one signed byte per document."""

ARGUMENT = 24
"""The bytes that describe a matrix passed to a call: its address and its two strides."""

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


class Program:
    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps = steps  # They keep their tables alive.
        self._words = np.zeros((len(steps), _WORDS), np.int64)
        for words, step in zip(self._words, steps, strict=True):
            fields = [address(f) if isinstance(f, np.ndarray) else f for f in step.fields]
            words[: _HEAD + len(fields)] = (step.function.address, step.least, step.most, *fields)
        self._span = address(self._words), address(self._words) + self._words.nbytes
        self._run = compiled(_emit_run).call

    def run(self, scratch: int, rows: int) -> None:
        self._run(*self._span, scratch, rows)


def aligned(array: Array) -> Array:
    """A C-contiguous copy that starts on a cache line, and can be read one line past its end."""
    memory = np.zeros(array.nbytes + 128, np.uint8)
    start = -address(memory) % 64
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _emit_run() -> Code:
    code = Code("run", 4)
    steps, end, scratch, count = code.arguments
    with code.loop(0, count, BLOCK) as start:
        rows = (count - start).minimum(BLOCK)
        with code.loop(steps, end, 8 * _WORDS) as step:
            function, least, most = code.words(step, _HEAD)
            with code.when((rows + 1 > least) & (rows - 1 < most)):
                code.call(function, step + 8 * _HEAD, scratch, start, rows)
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
    with code.loop(0, columns) as column, code.loop(0, code.rows) as row:
        value = code.load(kind, code.scratch + source + (column * BLOCK + row) * size)
        code.store(value, target + (row * stride + column) * size)
    return code
