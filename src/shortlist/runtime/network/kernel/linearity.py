"""Tells whether a result of the kernel is linear in the candidates' rows, as two towers' is."""

import numpy as np

from shortlist.inputs.frame import Array
from shortlist.runtime.network.kernel.program import (
    SLOTS,
    KernelProgram,
    LoadStep,
    MapStep,
    ProductStep,
    StoreStep,
)

_SHARED, _LINEAR, _OTHER = 0, 1, 2
"""A value's degree in the rows. Anything above the first counts as `_OTHER`."""


def is_linear(program: KernelProgram, indices: Array, column: int) -> bool:
    """Whether the result at `column` is a weighted sum of the rows' values, plus a constant."""
    degrees = np.full(program.slots, _OTHER)

    def highest(index: int, count: int) -> int:
        return int(degrees[indices[index : index + count]].max())

    for step in program.steps:
        if isinstance(step, LoadStep):
            degrees[step.out : step.out + step.width] = _LINEAR
        elif isinstance(step, MapStep):
            operands = zip(step.buffers, step.indexes, strict=True)
            given = [highest(at, step.size) if b == SLOTS else _SHARED for b, at in operands]
            degrees[step.out : step.out + step.size] = _of_formula(step, given)
        elif isinstance(step, ProductStep):
            plain = step.kind == "float" and step.buffer != SLOTS
            degree = highest(step.index, step.rows * step.inner) if plain else _OTHER
            for row in range(step.rows):
                out = degrees[step.out + row * step.out_stride :][: step.tiles * step.tile]
                out[:] = np.maximum(out, degree) if step.accumulate else degree
        elif not isinstance(step, StoreStep):
            return False
        elif step.column == column:
            return highest(step.index, step.width) <= _LINEAR
    return False


def _of_formula(step: MapStep, degrees: list[int]) -> int:
    for line in step.formula:
        given = [degrees[number] for number in line.arguments]
        degree = max(given, default=_SHARED)
        if line.operator == "Mul":
            degree = min(sum(given), _OTHER)
        elif line.operator == "Div":
            degree = _OTHER if given[1] else degree
        elif degree and line.operator not in ("Add", "Sub"):
            degree = _OTHER
        degrees.append(degree)
    return degrees[-1]
