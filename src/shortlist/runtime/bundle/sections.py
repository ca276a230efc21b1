"""Arrays of equal length in raw files, checksummed by blocks of rows.

Opening a section maps its files and reads only the list of checksums. A block is checked the first
time that a row of it is wanted.
"""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeInt, StringConstraints
from xxhash import xxh3_64, xxh3_64_intdigest

from shortlist.errors import InputError, ModelError
from shortlist.inputs.frame import Array
from shortlist.runtime.bundle.mapping import HUGE_PAGE, MappableFile
from shortlist.runtime.bundle.sharing import link_or_copy

BLOCK_BYTES = 1 << 18
"""Smaller blocks shorten the first requests; larger ones get the whole table checked sooner."""


@dataclass(frozen=True)
class RowType:
    dtype: Annotated[str, StringConstraints(pattern=r"^(\|[biu]1|<[iuf][248])$")]
    shape: tuple[NonNegativeInt, ...]

    @staticmethod
    def of(array: Array) -> "RowType":
        return RowType(array.dtype.str, array.shape[1:])

    @property
    def size(self) -> int:
        return np.dtype(self.dtype).itemsize * prod(self.shape)

    def __str__(self) -> str:
        return f"{np.dtype(self.dtype)}{list(self.shape) or ''}"


@dataclass(frozen=True)
class SectionLayout:
    rows: NonNegativeInt
    arrays: dict[str, RowType]
    block_shift: Annotated[int, Field(ge=0, le=32)]
    """A block has `2 ** block_shift` rows."""
    checksum: int
    """Of the file of checksums, which ties every block to the manifest."""

    @property
    def row_size(self) -> int:
        return sum(row.size for row in self.arrays.values())

    @property
    def blocks(self) -> int:
        return -(-self.rows >> self.block_shift)


NO_SECTION = SectionLayout(0, {}, 0, 0)


class Section:
    """`arrays` may be read only at rows that `check` or `check_all` has passed."""

    def __init__(self, stem: Path, layout: SectionLayout, *, sparse: bool = False) -> None:
        """Few rows of a `sparse` section are ever wanted, so checking leaves none resident."""
        self.layout, self._stem, self._sparse = layout, stem, sparse
        self._files = [
            _open(_array_path(stem, index), layout.rows * row.size)
            for index, row in enumerate(layout.arrays.values())
        ]
        self._map(layout.rows)
        self._shift = layout.block_shift
        self._unchecked = np.ones(layout.blocks, bool)
        self._sound = not layout.blocks
        if layout.arrays:
            shape = layout.blocks, len(layout.arrays)
            self._sums = np.ndarray(
                shape, "<u8", _open(_sums_path(stem), 8 * prod(shape)).map().bytes
            )
            if xxh3_64_intdigest(self._sums.tobytes()) != layout.checksum:
                raise damaged(_sums_path(stem), "its checksum differs from the manifest's")

    def extended(self, rows: int) -> "Section":
        """This section in arrays of `rows` rows. Those past the files' end are for `write`."""
        longer = copy.copy(self)
        longer._map(rows)
        return longer

    def write(self, start: int, arrays: Mapping[str, Array]) -> None:
        assert start >= self.layout.rows
        for name, target in self._writable.items():
            target[start : start + len(arrays[name])] = arrays[name]

    def _map(self, rows: int) -> None:
        room, types = rows - self.layout.rows, self.layout.arrays.items()
        self._memory = [
            file.map(room * row.size) for file, (_, row) in zip(self._files, types, strict=True)
        ]
        for memory in () if self._sparse else self._memory:
            memory.ask_for_huge_pages()
        self._writable: dict[str, Array] = {
            name: np.ndarray((rows, *row.shape), row.dtype, memory.bytes)
            for memory, (name, row) in zip(self._memory, types, strict=True)
        }
        self.arrays = {name: array.view() for name, array in self._writable.items()}
        for array in self.arrays.values():
            array.flags.writeable = False

    def check(self, rows: Array) -> None:
        if self._sound:
            return
        blocks = np.minimum(rows >> self._shift, len(self._unchecked) - 1)
        wanted = self._unchecked[blocks]
        if np.count_nonzero(wanted):
            self._check_blocks(np.unique(blocks[wanted]))

    def check_all(self) -> None:
        if not self._sound:
            self._check_blocks(np.flatnonzero(self._unchecked))

    def take(self, rows: Array) -> dict[str, Array]:
        self.check(rows)
        return {name: array.take(rows, axis=0) for name, array in self.arrays.items()}

    def share(self, stem: Path) -> None:
        """Give another bundle these files, checked where they arrive."""
        self.check_all()
        if self._files and not _sums_path(stem).exists():
            for index, file in enumerate(self._files):
                link_or_copy(file.path, _array_path(stem, index))
            link_or_copy(_sums_path(self._stem), _sums_path(stem))
        Section(stem, self.layout, sparse=True).check_all()

    def _check_blocks(self, blocks: Array) -> None:
        # No lock: at worst two threads check the same block.
        for block in blocks.tolist():
            rows = slice(block << self._shift, min((block + 1) << self._shift, self.layout.rows))
            parts = self._files, self._memory, self.arrays.values(), self._sums[block].tolist()
            for file, memory, array, expected in zip(*parts, strict=True):
                if xxh3_64_intdigest(array[rows].data) != expected:
                    raise damaged(file.path, f"the checksum of block {block} does not match")
                if self._sparse and len(array) == self.layout.rows:
                    memory.release(rows.start * array.strides[0], array[rows].nbytes)
            self._unchecked[block] = False
        self._sound = not self._unchecked.any()


class SectionWriter:
    """Appends rows to the files, so that it holds few of them."""

    def __init__(self, stem: Path) -> None:
        self._stem = stem
        self._types: dict[str, RowType] = {}
        self._hashes: list[xxh3_64] = []
        self._sums: list[int] = []
        self._unwritten: list[bytearray] = []
        self._rows = self._shift = 0

    def append(self, arrays: Mapping[str, Array]) -> None:
        if not arrays:
            return
        if not self._types:
            self._start(arrays)
        require_types(arrays, self._types)
        columns = [np.ascontiguousarray(arrays[name]) for name in self._types]
        for unwritten, column in zip(self._unwritten, columns, strict=True):
            unwritten += column.reshape(-1).view(np.uint8).data
        self._write(HUGE_PAGE)
        self._hash(columns)

    def finish(self) -> SectionLayout:
        if not self._types:
            return NO_SECTION
        self._write(1)
        if self._rows % (1 << self._shift):
            self._end_block()
        sums = np.array(self._sums, "<u8").tobytes()
        _sums_path(self._stem).write_bytes(sums)
        return SectionLayout(self._rows, self._types, self._shift, xxh3_64_intdigest(sums))

    def _start(self, arrays: Mapping[str, Array]) -> None:
        self._types = {name: RowType.of(array) for name, array in arrays.items()}
        self._hashes = [xxh3_64() for _ in arrays]
        self._unwritten = [bytearray() for _ in arrays]
        row_size = sum(row.size for row in self._types.values())
        self._shift = (BLOCK_BYTES // max(row_size, 1) or 1).bit_length() - 1

    def _write(self, multiple: int) -> None:
        for index, unwritten in enumerate(self._unwritten):
            size = len(unwritten) - len(unwritten) % multiple
            with _array_path(self._stem, index).open("ab") as file:
                file.write(memoryview(unwritten)[:size])
            self._unwritten[index] = unwritten[size:] if size else unwritten

    def _hash(self, columns: list[Array]) -> None:
        block_rows, start, rows = 1 << self._shift, 0, len(columns[0])
        while start < rows:
            count = min(rows - start, block_rows - self._rows % block_rows)
            for running, column in zip(self._hashes, columns, strict=True):
                running.update(column[start : start + count].data)
            start += count
            self._rows += count
            if self._rows % block_rows == 0:
                self._end_block()

    def _end_block(self) -> None:
        for running in self._hashes:
            self._sums.append(running.intdigest())
            running.reset()


def require_types(arrays: Mapping[str, Array], types: Mapping[str, RowType]) -> None:
    for name, expected in types.items():
        if (found := RowType.of(arrays[name])) != expected:
            raise InputError(
                f"expected {expected} as in the other profiles, found {found}; "
                "pad every profile's vectors to one length",
                column=name,
            )


def damaged(path: Path, why: str) -> ModelError:
    return ModelError(f"{path} is truncated or corrupt: {why}; copy or compile the bundle again")


def _array_path(stem: Path, index: int) -> Path:
    return stem.with_suffix(f".{index}.bin")


def _sums_path(stem: Path) -> Path:
    return stem.with_suffix(".sums")


def _open(path: Path, size: int) -> MappableFile:
    try:
        file = MappableFile(path)
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}; copy the whole bundle") from None
    if file.size != size:
        raise damaged(path, f"expected {size} bytes, found {file.size}")
    return file
