"""Profiles in the form that a table stores: arrays of fixed width, and text that they point into.

A cell is an int64 that stands for a value of any length. From the top it holds where the value's
bytes start in the text, how many there are, and what kind of value they spell.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from shortlist.errors import TooLargeError
from shortlist.inputs.casts import as_text, is_text
from shortlist.inputs.frame import Array, Arrow, Column, Levels

NULL, TEXT, INTEGER, FLOAT, LEVEL = range(5)
_KIND_BITS, _LENGTH_BITS = 3, 24
_START = _KIND_BITS + _LENGTH_BITS

SECTIONS = ("tensors", "attributes", "raw", "cells")
ReadBytes = Callable[[Array], Array]
"""Gives the bytes of the text at these places."""


@dataclass(frozen=True)
class Rows:
    sections: Mapping[str, Mapping[str, Array]]
    """The arrays of each of `SECTIONS`, with a row for each profile."""
    text: Array

    def placed_at(self, start: int) -> Mapping[str, Mapping[str, Array]]:
        """The sections, for when `text` follows `start` bytes of other text."""
        cells = {name: array + (start << _START) for name, array in self.sections["cells"].items()}
        return {**self.sections, "cells": cells}


class TextBuilder:
    """Collects the text of some rows, and gives the cells that point into it."""

    def __init__(self) -> None:
        self._parts = [np.empty(0, np.uint8)]
        self._size = 0

    def text(self) -> Array:
        return np.concatenate(self._parts)

    def add_values(self, column: Column, name: str) -> Array:
        """Text or numbers. Equal values are kept once."""
        kind = _kind_of(column)
        text = as_text(np.asarray(column, np.float64) if kind in (FLOAT, LEVEL) else column)
        coded = text.dictionary_encode()  # type: ignore[union-attr]
        _, offsets, data = coded.dictionary.buffers()
        ends = np.frombuffer(offsets, np.int64, len(coded.dictionary) + 1)
        data = np.frombuffer(data or b"", np.uint8, ends[-1])
        cells = np.append(self._add(data, np.diff(ends), kind, name), NULL)
        return cells[coded.indices.fill_null(-1).to_numpy()]  # type: ignore[no-any-return]

    def add_cells(self, cells: Array, read: ReadBytes) -> Array:
        """The same values as these cells of another text."""
        distinct, places = np.unique(cells, return_inverse=True)
        moved = self._add(_bytes(distinct, read), lengths(distinct), kinds(distinct), "")
        return moved[places].reshape(cells.shape)

    def _add(self, data: Array, sizes: Array, kind: int | Array, name: str) -> Array:
        if sizes.max(initial=0) >> _LENGTH_BITS:
            raise TooLargeError(f"expected values under {1 << _LENGTH_BITS:,} bytes", column=name)
        starts = sizes.cumsum() - sizes + self._size
        self._parts.append(data)
        self._size += len(data)
        cells: Array = starts << _START | sizes << _KIND_BITS | kind
        return cells


def kinds(cells: Array) -> Array:
    return cells & ((1 << _KIND_BITS) - 1)


def lengths(cells: Array) -> Array:
    return (cells >> _KIND_BITS) & ((1 << _LENGTH_BITS) - 1)


def read_text(cells: Array, read: ReadBytes) -> Arrow:
    import pyarrow as pa

    ends = np.concatenate([[0], lengths(cells).cumsum()])
    present = np.packbits(kinds(cells) != NULL, bitorder="little")
    buffers = map(pa.py_buffer, (ends, _bytes(cells, read), present))
    return pa.LargeStringArray.from_buffers(len(cells), *buffers)


def read_values(cells: Array, read: ReadBytes) -> Column:
    """What `add_values` was given. The cells are of one kind, or null."""
    text, kind = read_text(cells, read), kinds(cells).max()
    if kind == TEXT:
        return text
    if kind == INTEGER:
        try:
            numbers = text.cast("int64")
        except ValueError:
            numbers = text.cast("uint64")
        return numbers if numbers.null_count else numbers.to_numpy()
    floats = text.cast("float64").to_numpy(zero_copy_only=False)
    return floats.view(Levels) if kind == LEVEL else floats


def _bytes(cells: Array, read: ReadBytes) -> Array:
    sizes = lengths(cells)
    ahead = np.repeat((cells >> _START) - (sizes.cumsum() - sizes), sizes)
    return read(ahead + np.arange(len(ahead))) if len(ahead) else np.empty(0, np.uint8)


def _kind_of(column: Column) -> int:
    if isinstance(column, Levels):
        return LEVEL if column.dtype.kind == "f" else INTEGER
    if isinstance(column, np.ndarray):
        return FLOAT if column.dtype.kind == "f" else INTEGER
    return TEXT if is_text(column) else INTEGER
