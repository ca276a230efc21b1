"""Lays out the right-hand matrix of a product in tiles of columns, as the kernel reads it."""

from dataclasses import dataclass

import numpy as np

from shortlist.inputs.frame import Array
from shortlist.runtime.network.kernel.program import WIDEST_TILE

INNER = 256
"""Slots in one pass over a product's inner axis: 32 kB, which stay in the first-level cache."""
LARGEST_WEIGHT = 63
"""Without VNNI, two products of a byte and a weight are added in 16 bits, and must fit."""


@dataclass(frozen=True, eq=False)
class ByteRange:
    """The fixed mapping of a layer's inputs to bytes."""

    scales: Array
    """What one step of the byte is worth, for each input."""
    zero: int


def column_tiles(columns: int) -> list[tuple[int, int, int]]:
    """Runs of equal tiles: the first column, the number of tiles, and their width."""
    if columns <= WIDEST_TILE:
        return [(0, 1, columns)]
    if columns % WIDEST_TILE and columns % 8 == 0:
        wide = columns // 24 * 2
        runs = [(0, wide, WIDEST_TILE), (wide * WIDEST_TILE, columns % 24 // 8, 8)]
    else:
        width = WIDEST_TILE if columns > 48 else -(-columns // -(-columns // WIDEST_TILE))
        runs = [(0, columns // width, width), (columns // width * width, 1, columns % width)]
    return [run for run in runs if run[1] and run[2]]


def rows_together(rows: int, columns: int, in_slots: bool) -> int:
    """Rows share the loads of a matrix in slots, and hide the wait for a narrow product's sums."""
    wanted = 4 if columns <= 3 else 2 if in_slots or columns <= 6 else 1
    return max(count for count in (1, 2, 4) if count <= wanted and -rows % count <= rows // 8)


def inner_passes(inner: int) -> list[slice]:
    length = -(-inner // -(-inner // INNER))
    return [slice(start, min(start + length, inner)) for start in range(0, inner, length)]


def in_tiles(matrices: Array, tile: int) -> Array:
    """From [G, K, N] to [G, N / tile, K, tile]."""
    return matrices.reshape(*matrices.shape[:2], -1, tile).swapaxes(1, 2)


def strides_of(offsets: Array) -> tuple[int, int] | None:
    """The steps along K and N of [G, K, N] offsets, if they are even and not negative."""
    moved = offsets - offsets[:, :1, :1]
    inner, column = (int(moved[0].take(1, axis, mode="clip")[0]) for axis in (0, 1))
    even = np.arange(moved.shape[1])[:, None] * inner + np.arange(moved.shape[2]) * column
    return (inner, column) if min(inner, column) >= 0 and (moved == even).all() else None


def as_bytes(weights: Array) -> Array:
    """From [K, N] floats to [K / 4 + 2, N] words: packed weights, their sums, and their scales."""
    steps = (np.abs(weights).max(axis=0) / LARGEST_WEIGHT).clip(1e-30)
    levels = np.pad(np.round(weights / steps).astype(np.int8), ((0, -len(weights) % 4), (0, 0)))
    packed = np.ascontiguousarray(levels.reshape(-1, 4, levels.shape[1]).swapaxes(1, 2))
    sums = levels.sum(axis=0, dtype=np.int32).view(np.float32)
    return np.vstack([packed.view(np.float32)[..., 0], sums, steps.astype(np.float32)])
