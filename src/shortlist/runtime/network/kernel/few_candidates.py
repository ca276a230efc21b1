"""Emits a layer for very few candidates, with a tile's columns in the lanes of a vector.

It adds in the same order as `products.py`, so the results are the same bits.
"""

from shortlist.runtime.kernels.code import F32, Code, Variable, vector
from shortlist.runtime.network.kernel.frame import NetworkStepCode
from shortlist.runtime.network.kernel.functions import multiply_add
from shortlist.runtime.network.kernel.products import WORDS
from shortlist.runtime.network.kernel.program import OVERREAD
from shortlist.runtime.network.kernel.target import KernelTarget

MOST_CANDIDATES = 3
_TILES = 4
"""Computed at once, so that no sum waits for its last addition."""


def emit_layer(target: KernelTarget) -> Code:
    """Takes a `ProductStep`'s words, and its tile's width. The matrix is of constants."""
    code, kind = NetworkStepCode("network_layer", target, WORDS + 1), vector(F32, OVERREAD)
    rows, inner, tiles, index, buffer, starts, stride, tile_stride = code.fields[:8]
    out, out_stride, accumulate, _, tile = code.fields[8:]
    sums, constants = code.stack(4 * OVERREAD * _TILES), code.buffer(buffer)[0]
    with (
        code.loop(0, tiles, _TILES) as first,
        code.loop(0, rows) as row,
        code.loop(0, code.count) as lane,
    ):
        matrix = constants + code.entry(code.indices + (starts + row) * 4) * 4
        # Past the last tile, that one is computed again.
        places = [
            matrix + (first + at).minimum(tiles - 1) * tile_stride * 4 for at in range(_TILES)
        ]
        totals = [Variable(code.constant(kind, 0)) for _ in places]
        with code.loop(0, inner) as k:
            slot = code.slot(code.entry(code.indices + (index + row * inner + k) * 4))
            x = code.load(F32, slot + lane * 4).splat(OVERREAD)
            for total, place in zip(totals, places, strict=True):
                total.value = multiply_add(x, code.load(kind, place + k * stride * 4), total.value)
        for at, total in enumerate(totals):
            code.store(total.value, sums + 4 * OVERREAD * at)
        with code.loop(0, (tiles - first).minimum(_TILES)) as number, code.loop(0, tile) as column:
            value = code.load(F32, sums + (number * OVERREAD + column) * 4)
            cell = code.slot(out + row * out_stride + (first + number) * tile + column) + lane * 4
            code.store(accumulate.differs(0).select(value + code.load(F32, cell), value), cell)
    return code
