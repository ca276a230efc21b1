"""Emits a layer for very few candidates, with a tile's columns in the lanes of a vector.

It adds in the same order as `products.py`, so the results are the same bits.
"""

from shortlist.runtime.kernels.code import F32, Code, Value, Variable, vector
from shortlist.runtime.network.kernel.frame import NetworkStepCode
from shortlist.runtime.network.kernel.functions import multiply_add
from shortlist.runtime.network.kernel.products import WORDS
from shortlist.runtime.network.kernel.program import OVERREAD
from shortlist.runtime.network.kernel.target import KernelTarget

_TILES = 4
"""Computed at once, so that no sum waits for its last addition."""


def most_candidates(target: KernelTarget) -> int:
    """For more, `products.py` is the faster."""
    return 8 if _together(target) > 1 else 3


def _together(target: KernelTarget) -> int:
    """The candidates whose sums fit in the registers."""
    return 4 if target.register == OVERREAD else 1


def emit_layer(target: KernelTarget) -> Code:
    """Takes a `ProductStep`'s words, and its tile's width. The matrix is of constants."""
    code, together = NetworkStepCode("network_layer", target, WORDS + 1), _together(target)
    sums = code.local(4 * OVERREAD * _TILES * together)
    with code.loop(0, code.fields[2], _TILES) as first, code.loop(0, code.fields[0]) as row:
        with code.when(code.count < 2):
            _emit_tiles(code, first, row, sums, 1)
        with code.when(code.count > 1):
            _emit_tiles(code, first, row, sums, together)
    return code


def _emit_tiles(
    code: NetworkStepCode, first: Value, row: Value, sums: Value, together: int
) -> None:
    _, inner, tiles, index, buffer, starts, stride, tile_stride = code.fields[:8]
    out, out_stride, accumulate, _, tile = code.fields[8:]
    kind = vector(F32, OVERREAD)
    matrix = code.buffer(buffer)[0] + code.entry(code.indices + (starts + row) * 4) * 4
    # Past the last tile, that one is computed again.
    places = [matrix + (first + at).minimum(tiles - 1) * tile_stride * 4 for at in range(_TILES)]
    with code.loop(0, code.count, together) as lane:
        totals = [[Variable(code.constant(kind, 0)) for _ in range(together)] for _ in places]
        with code.loop(0, inner) as k:
            slot = code.slot(code.entry(code.indices + (index + row * inner + k) * 4)) + lane * 4
            inputs = [code.load(F32, slot + 4 * at).splat(OVERREAD) for at in range(together)]
            for place, each in zip(places, totals, strict=True):
                weights = code.load(kind, place + k * stride * 4)
                for x, total in zip(inputs, each, strict=True):
                    total.value = multiply_add(x, weights, total.value)
        for at, total in enumerate(total for each in totals for total in each):
            code.store(total.value, sums + 4 * OVERREAD * at)
        with code.loop(0, (tiles - first).minimum(_TILES)) as number, code.loop(0, tile) as column:
            cell = sums + (number * together * OVERREAD + column) * 4
            found = code.assemble(
                [code.load(F32, cell + 4 * OVERREAD * at) for at in range(together)]
            )
            slot = code.slot(out + row * out_stride + (first + number) * tile + column) + lane * 4
            added = found + code.load(found.type, slot)
            code.store(accumulate.differs(0).select(added, found), slot)
