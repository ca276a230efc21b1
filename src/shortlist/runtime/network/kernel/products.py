"""Emits matrix products, where most of a network's time goes.

    for each row, or few rows, and each tile of up to 12 columns:
        for each inner element: load its slot, and multiply it into a register for each column
        store the registers

A last block that is at most half full runs with vectors of half the length.
"""

from dataclasses import dataclass
from math import inf

from shortlist.runtime.kernels.code import F32, I32, Code, Type, Value, Variable, vector
from shortlist.runtime.network.kernel.frame import NetworkStepCode
from shortlist.runtime.network.kernel.functions import larger, multiply_add
from shortlist.runtime.network.kernel.target import KernelTarget

WORDS = 12
"""The fields of a `ProductStep` that the function reads. The others choose the function."""
_AHEAD = 64
"""Rows of a tile."""


@dataclass(frozen=True)
class ProductShape:
    kind: str
    together: int
    tile: int
    column_stride: int
    in_slots: bool


def emit_product(target: KernelTarget, shape: ProductShape) -> Code:
    product = _Product(NetworkStepCode("network_product", target, WORDS), shape)
    code, half = product.code, target.lanes // 2
    if shape.tile < 4:
        product.emit(target.lanes)
        return code
    with code.when(code.count - code.first > half):
        product.emit(target.lanes)
    with code.when(code.count - code.first < half + 1):
        product.emit(half)
    return code


class _Product:
    def __init__(self, code: NetworkStepCode, shape: ProductShape) -> None:
        self.code, self._shape = code, shape

    def emit(self, lanes: int) -> None:
        code, shape, tile = self.code, self._shape, self._shape.tile
        rows, _, tiles, _, buffer, starts, _, tile_stride = code.fields[:8]
        base = code.indices if shape.in_slots else code.buffer(buffer)[0]
        room = code.target.tile * code.target.lanes
        passes = min(tile, -(-tile * shape.together * lanes // room))
        with code.loop(0, rows, shape.together) as row:
            matrix = base + code.entry(code.indices + (starts + row) * 4) * 4
            with code.loop(0, tiles) as number:
                for part in range(passes):
                    columns = range(tile * part // passes, tile * (part + 1) // passes)
                    start = matrix + number * tile_stride * 4
                    self._tile(row, number * tile, start, columns, lanes)

    def _tile(self, row: Value, first: Value, matrix: Value, columns: range, lanes: int) -> None:
        code, shape = self.code, self._shape
        _, inner, _, index, _, _, inner_stride, _, out, out_stride, accumulate = code.fields[:11]
        kind, rows = vector(I32 if shape.kind == "int8" else F32, lanes), range(shape.together)
        start = code.constant(kind, -inf if shape.kind == "max" else 0)
        sums = {(r, at): Variable(start) for at in columns for r in rows}
        entries, weights = code.indices + (index + row * inner) * 4, Variable(matrix)
        with code.loop(entries, entries + inner * 4, 4) as entry:
            inputs = [code.load(kind, code.slot(code.entry(entry + inner * 4 * r))) for r in rows]
            for at in columns:
                weight = self._weight(kind, weights.value + 4 * at * shape.column_stride)
                for r, x in enumerate(inputs):
                    sums[r, at].value = self._add(sums[r, at].value, x, weight)
            weights.value += inner_stride * 4
            if shape.tile >= 8 and not shape.in_slots:
                # The weights of a large model come from main memory for every block.
                code.prefetch(weights.value + inner_stride * 4 * _AHEAD)
        if shape.kind == "int8":
            for (r, at), total in list(sums.items()):
                column = weights.value + 4 * at * shape.column_stride
                sums[r, at] = Variable(self._scaled(total.value, column, inner_stride * 4))
        corner = out + row * out_stride + first
        slots = {(r, at): code.slot(corner + out_stride * r + at) for r, at in sums}
        with code.when(accumulate.differs(0)):
            for place, total in sums.items():
                total.value += code.load(vector(F32, lanes), slots[place])
        for place, total in sums.items():
            code.store(total.value, slots[place])

    def _weight(self, kind: Type, address: Value) -> Value:
        code = self.code
        if self._shape.in_slots:
            return code.load(kind, code.slot(code.entry(address)))
        return code.load(kind.element, address).splat(kind.count)

    def _add(self, total: Value, x: Value, weight: Value) -> Value:
        if self._shape.kind == "int8":
            return self.code.target.add_byte_products(total, x, weight)
        return larger(x, total) if self._shape.kind == "max" else multiply_add(x, weight, total)

    def _scaled(self, total: Value, column: Value, step: Value) -> Value:
        code = self.code
        zero = (code.fields[11] - code.target.byte_offset).to(I32)
        exact = total - (code.load(I32, column) * zero).splat(total.lanes)
        return exact.to(F32) * code.load(F32, column + step).splat(total.lanes)
