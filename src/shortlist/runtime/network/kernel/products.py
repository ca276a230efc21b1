"""Emits matrix products, where most of a network's time goes.

    for each row, and each tile of up to 12 columns:
        for each inner element: load its slot, and multiply it into a register for each column
        store the registers

A last block that is at most half full runs with vectors of half the length.
"""

from math import inf

from shortlist.runtime.kernels.code import F32, I32, Code, Value, Variable, vector
from shortlist.runtime.network.kernel.frame import StepCode
from shortlist.runtime.network.kernel.functions import larger, multiply_add
from shortlist.runtime.network.kernel.target import KernelTarget

WORDS = 12
"""The fields of a `ProductStep` that the function reads. The others choose the function."""


def emit_product(target: KernelTarget, kind: str, tile: int, stride: int, in_slots: bool) -> Code:
    product = _Product(StepCode("network_product", target, WORDS), kind, stride, in_slots)
    code, half = product.code, target.lanes // 2
    if tile < 4:
        product.emit(tile, target.lanes)
        return code
    with code.when(code.count - code.first > half):
        product.emit(tile, target.lanes)
    with code.when(code.count - code.first < half + 1):
        product.emit(tile, half)
    return code


class _Product:
    def __init__(self, code: StepCode, kind: str, stride: int, in_slots: bool) -> None:
        self.code, self._kind, self._stride, self._in_slots = code, kind, 4 * stride, in_slots

    def emit(self, tile: int, lanes: int) -> None:
        code = self.code
        rows, inner, tiles, index, buffer, starts, _, tile_stride, out, out_stride = code.fields[
            :10
        ]
        base = code.indices if self._in_slots else code.buffer(buffer)[0]
        passes = -(-tile * lanes // (code.target.tile * code.target.lanes))
        with code.loop(0, rows) as row:
            entries = code.indices + (index + row * inner) * 4
            matrix = base + code.entry(code.indices + (starts + row) * 4) * 4
            with code.loop(0, tiles) as number:
                for part in range(passes):
                    columns = range(tile * part // passes, tile * (part + 1) // passes)
                    first = out + row * out_stride + number * tile
                    self._tile(entries, matrix + number * tile_stride * 4, first, columns, lanes)

    def _tile(self, entries: Value, matrix: Value, out: Value, columns: range, lanes: int) -> None:
        code, kind = self.code, vector(I32 if self._kind == "int8" else F32, lanes)
        inner, step, accumulate = code.fields[1], code.fields[6] * 4, code.fields[10]
        sums = {
            at: Variable(code.constant(kind, -inf if self._kind == "max" else 0)) for at in columns
        }
        weights = Variable(matrix)
        with code.loop(entries, entries + inner * 4, 4) as entry:
            x = code.load(kind, code.slot(code.entry(entry)))
            for at, total in sums.items():
                total.value = self._add(total.value, x, weights.value + at * self._stride)
            weights.value += step
        if self._kind == "int8":
            sums = {
                at: Variable(self._scaled(total.value, weights.value + at * self._stride, step))
                for at, total in sums.items()
            }
        with code.when(accumulate.differs(0)):
            for at, total in sums.items():
                total.value += code.load(vector(F32, lanes), code.slot(out + at))
        for at, total in sums.items():
            code.store(total.value, code.slot(out + at))

    def _add(self, total: Value, x: Value, weight: Value) -> Value:
        code = self.code
        if self._kind == "max":
            return larger(x, total)
        if self._in_slots:
            return multiply_add(x, code.load(x.type, code.slot(code.entry(weight))), total)
        shared = code.load(x.element, weight).splat(x.lanes)
        if self._kind == "int8":
            return code.target.add_byte_products(total, x, shared)
        return multiply_add(x, shared, total)

    def _scaled(self, total: Value, column: Value, step: Value) -> Value:
        code = self.code
        zero = (code.fields[11] - code.target.byte_offset).to(I32)
        exact = total - (code.load(I32, column) * zero).splat(total.lanes)
        return exact.to(F32) * code.load(F32, column + step).splat(total.lanes)
