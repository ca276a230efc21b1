"""The loops that run a program of steps, and the scratch memory that they share.

    note the address and strides of each array that the call passes
    for each span of 512 documents:
        for each stage that suits a span of this size:
            stage.function(stage.fields, scratch, first row, rows)

Most stages are made by `in_blocks`, and do the same for their own steps:

    for each block of 128 documents in the span:
        for each step that suits a block of this size:
            step.function(step.fields, the block's scratch, first row, rows)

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
SPAN = 4 * BLOCK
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
"""Up to eight features as float32, a feature after another."""
LEAVES = VALUES + 32 * BLOCK
"""Each tree's leaf for each document, as three planes of bytes, lowest first."""
LEAF_PLANE = GROUP * BLOCK
BINS = LEAVES + 3 * LEAF_PLANE
"""Columns of one signed byte per document."""

_WORDS = 16
_HEAD = 3


@dataclass(frozen=True)
class Step:
    function: Function
    fields: "Sequence[int | Array | StepList]"
    """An array or a list of steps stands for its address."""
    least: int = 1
    most: int = SPAN
    """The step runs for blocks, or spans, of `least` to `most` documents."""


class StepCode(Code):
    """The body of a step."""

    def __init__(self, name: str) -> None:
        super().__init__(name, 4)
        # Or a spilled vector may straddle cache lines, as the process's stack happens to lie.
        self.builder.function.attributes.alignstack = 64
        self._fields, self.scratch, self.start, self.rows = self.arguments

    def fields(self, count: int) -> list[Value]:
        return self.words(self._fields, count)

    def padded_rows(self, width: int) -> Value:
        return (self.rows + (width - 1)) & -width


class _Scratch(threading.local):
    """One per thread, shared by all models."""

    size = address = 0

    def reserve(self, size: int) -> None:
        self._memory = np.zeros(size + 128, np.uint8)  # Pages that no call touches cost nothing.
        self.size, self.address = size, address(self._memory) + 63 & -64


_scratch = _Scratch()


class StepList:
    """Steps as native code reads them: a row of words for each, and a last one of zeros."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps = steps  # They keep their tables alive.
        self._words = np.zeros((len(steps) + 1, _WORDS), np.int64)
        for words, step in zip(self._words, steps, strict=False):
            fields = list(map(_word, step.fields))
            words[: _HEAD + len(fields)] = (step.function.address, step.least, step.most, *fields)
        self.address = address(self._words)


def _word(field: int | Array | StepList) -> int:
    if isinstance(field, StepList):
        return field.address
    return address(field) if isinstance(field, np.ndarray) else field


def in_blocks(steps: Sequence[Step], stride: int = 0, least: int = 1, most: int = SPAN) -> Step:
    """A stage. Each block's scratch memory starts `stride` bytes after that of the one before."""
    return Step(compiled(_emit_blocks), (StepList(steps), stride), least, most)


class Program:
    def __init__(self, stages: Sequence[Step], scratch_size: int) -> None:
        self._stages, self._size = StepList(stages), scratch_size
        self._first, self._run = self._stages.address, compiled(_emit_run).call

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
    with code.loop(0, count, SPAN) as start:
        _call_each(steps, scratch, start, (count - start).minimum(SPAN))
    return code


def _emit_blocks() -> Code:
    code = StepCode("blocks")
    steps, stride = code.fields(2)
    own, noted = Variable(code.scratch), vector(I8, 64)
    with code.loop(0, code.rows, BLOCK) as first:
        with code.when(code.start.equals(0) & own.value.differs(code.scratch)):
            for at in range(0, ROWS, 64):
                code.store(code.load(noted, code.scratch + at), own.value + at)
        _call_each(steps, own.value, code.start + first, (code.rows - first).minimum(BLOCK))
        own.value += stride
    return code


def _call_each(steps: Value, scratch: Value, start: Value, rows: Value) -> None:
    code, step = steps.code, Variable(steps)
    with code.as_long_as(lambda: code.load(I64, step.value).differs(0)):
        function, least, most = code.words(step.value, _HEAD)
        with code.when((rows + 1 > least) & (rows - 1 < most)):
            code.call(function, step.value + 8 * _HEAD, scratch, start, rows)
        step.value += 8 * _WORDS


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
