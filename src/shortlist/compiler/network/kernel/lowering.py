"""Writes a region of terms as the kernel's steps. A view is no step, only a list of slots."""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from shortlist.compiler.network.kernel.formulas import Formula, formula, instructions
from shortlist.compiler.network.kernel.matrices import (
    ByteRange,
    as_bytes,
    column_tiles,
    in_tiles,
    inner_passes,
    rows_together,
    strides_of,
)
from shortlist.compiler.network.kernel.region import KernelRegion
from shortlist.compiler.network.kernel.storage import KernelData, KernelSources, SlotAllocator
from shortlist.compiler.network.terms.indices import positions
from shortlist.compiler.network.terms.term import Term, make
from shortlist.inputs.frame import Array
from shortlist.runtime.network.kernel.program import (
    CONSTANTS,
    SLOTS,
    KernelProgram,
    KernelStep,
    LoadStep,
    MapStep,
    ProductKind,
    ProductStep,
    QuantizeStep,
    StoreStep,
)

Place = tuple[int, Array]
"""A buffer, and an offset into it for each element."""


def lower(
    region: KernelRegion, sources: KernelSources, data: KernelData, grids: Mapping[Term, ByteRange]
) -> KernelProgram:
    """The layers in `grids` run in 8 bits."""
    return _Lowering(region, sources, data, grids).program()


class _Lowering:
    def __init__(
        self,
        region: KernelRegion,
        sources: KernelSources,
        data: KernelData,
        grids: Mapping[Term, ByteRange],
    ) -> None:
        self._region, self._sources, self._grids = region, sources, grids
        self._index, self._constant = data.indices.add, data.constants.add
        self._slots, self._steps = SlotAllocator(), list[KernelStep]()
        self._held: dict[Term, Array] = {}
        self._temporary: list[int] = []
        self._columns = sum(result.size for result in region.results)

    def program(self) -> KernelProgram:
        region = self._region
        needs = {term: set(self._needs(term)) for term in region.terms if term not in region.fused}
        readers = Counter(part for parts in needs.values() for part in parts)
        readers.update(part for result in region.results for part, _, _ in region.reads(result))
        for term, parts in needs.items():
            self._held[term] = getattr(self, f"_{term.op}")(term).ravel()
            readers.subtract(parts)
            done = [part for part in parts if not readers[part] and part in self._held]
            for start in (*self._temporary, *(int(self._held.pop(part).min()) for part in done)):
                self._slots.release(start)
            self._temporary.clear()
        column = 0
        for result in region.results:
            slots = self._in_slots(result, np.arange(result.size))
            self._steps.append(StoreStep(result.size, self._index(slots), column))
            column += result.size
        return KernelProgram(self._slots.peak, self._columns, tuple(self._steps))

    def _needs(self, term: Term) -> Iterator[Term]:
        for part, _, _ in (found for arg in term.args for found in self._region.reads(arg)):
            yield from self._needs(part) if part in self._region.fused else [part]

    def _place(self, term: Term, index: Array) -> Place:
        """Of some elements of a term that is not a view."""
        if term.op == "constant":
            words = term.data.astype(np.float32).ravel()[index].view(np.int32)
            distinct, places = np.unique(words, return_inverse=True)
            return CONSTANTS, self._constant(distinct.view(np.float32)) + places
        if term not in self._held:
            buffer, column = self._sources.place(term)
            if not term.varies & self._region.by_row:
                return buffer, column + index
            parts = self._sources.neighbours(term)
            starts = self._slots.take_adjacent(sizes := [part.size for part in parts])
            self._steps.append(LoadStep(buffer, sum(sizes), starts[0]))
            self._held |= {p: at + np.arange(p.size) for p, at in zip(parts, starts, strict=True)}
        return SLOTS, self._held[term][index]

    def _operand(self, term: Term, index: Array) -> Place:
        found = list(self._region.reads(term, index))
        if len(found) > 1:
            return SLOTS, self._in_slots(term, index)
        return self._place(found[0][0], found[0][2])

    def _in_slots(self, term: Term, index: Array) -> Array:
        """What all candidates share is copied into slots for one step."""
        slots = np.empty(index.size, np.int64)
        for part, at, picked in self._region.reads(term, index.ravel()):
            buffer, offsets = self._place(part, picked)
            if buffer != SLOTS:
                distinct, places = np.unique(offsets, return_inverse=True)
                self._temporary.append(out := self._slots.take(len(distinct)))
                self._steps.append(
                    MapStep(len(distinct), out, (buffer,), (self._index(distinct),), ())
                )
                offsets = out + places
            slots[at] = offsets
        return slots.reshape(index.shape)

    def _map(self, term: Term) -> Array:
        operands: dict[tuple[int, int], int] = {}
        fused: dict[Term, Formula] = {}

        def spelled(map_: Term, index: Array) -> Formula:
            if map_ not in fused:
                fused[map_] = formula(map_, [argument(arg, index) for arg in map_.args])
            return fused[map_]

        def argument(arg: Term, index: Array) -> Formula:
            part, _, picked = next(self._region.reads(arg, index))
            if part in self._region.fused:
                return spelled(part, picked)
            buffer, offsets = self._operand(arg, index)
            return operands.setdefault((buffer, self._index(offsets)), len(operands))

        lines = instructions(spelled(term, np.arange(term.size)), len(operands))
        buffers, indexes = zip(*operands, strict=True)
        out = self._slots.take(term.size)
        self._steps.append(MapStep(term.size, out, buffers, indexes, lines))
        return out + np.arange(term.size)

    def _rows(self, term: Term) -> Array:
        """The slots of its first argument, as [1, rows, inner]."""
        x = term.args[0]
        return self._in_slots(x, positions(x.shape).reshape(1, -1, x.shape[-1]))

    def _maximum(self, term: Term) -> Array:
        rows = self._rows(term)
        return self._multiply(rows, CONSTANTS, np.zeros((1, rows.shape[2], 1)), "max")

    def _linear(self, term: Term) -> Array:
        rows, grid = self._rows(term), self._grids.get(term)
        if grid is None:
            return self._multiply(rows, CONSTANTS, term.data[None])
        # The padding has weights of zero.
        rows = np.pad(rows, ((0, 0), (0, 0), (0, -rows.shape[2] % 4)), "edge")
        size = rows.size // 4
        self._temporary.append(out := self._slots.take(size + 1))
        factors = np.pad(1 / grid.scales, (0, -len(grid.scales) % 4), "edge")
        start = self._constant(np.broadcast_to(factors, rows.shape))
        self._steps.append(QuantizeStep(size, self._index(rows), out, grid.zero, start))
        self._steps.append(StoreStep(1, self._index(np.array([out + size])), self._columns))
        self._columns += 1
        packed = out + positions((1, rows.shape[1], rows.shape[2] // 4))
        return self._multiply(
            packed, CONSTANTS, (term.data * grid.scales[:, None])[None], "int8", grid.zero
        )

    def _product(self, term: Term) -> Array:
        """The left operand must be in slots, so the product may be done transposed."""
        left, right = term.args
        wide = [bool(arg.varies & self._region.by_row) for arg in term.args]
        flip = not wide[0] or (wide[1] and left.shape[1] > right.shape[2] < 8)
        a, b = positions(left.shape), positions(right.shape)
        if flip:
            left, right, a, b = right, left, b.swapaxes(1, 2), a.swapaxes(1, 2)
        rows = self._in_slots(left, a)
        if right.op == "constant":
            out = self._multiply(rows, CONSTANTS, right.data.ravel()[b])
        elif all(wide):
            out = self._multiply(rows, SLOTS, self._in_slots(right, b))
        else:
            out = self._multiply(rows, *self._shared_matrix(right, b))
        return out.swapaxes(1, 2) if flip else out

    def _shared_matrix(self, term: Term, index: Array) -> Place:
        """Where it lies already if its strides are even, and else as the graph before writes it."""
        (part, _, picked), *others = self._region.reads(term, index.ravel())
        if others or strides_of(picked.reshape(index.shape)) is None:
            part = make("view", [term], index.shape, term.dtype, index)
            picked = np.arange(index.size)
        buffer, column = self._sources.place(part)
        return buffer, column + picked.reshape(index.shape)

    def _multiply(
        self, rows: Array, buffer: int, matrix: Array, kind: ProductKind = "float", zero: int = 0
    ) -> Array:
        """[G, M, K] slots times [G, K, N]: the numbers for constants, and else their places."""
        wanted, columns = rows.shape[1], matrix.shape[2]
        together = rows_together(wanted, columns, buffer == SLOTS)
        rows = np.pad(rows, ((0, 0), (0, -wanted % together), (0, 0)), "edge")
        count, each, inner = rows.shape
        out = self._slots.take(count * each * columns)
        for number, cut in enumerate([slice(0, inner)] if kind == "max" else inner_passes(inner)):
            part = matrix[:, cut]
            if kind == "int8":
                part = as_bytes(matrix[0, 4 * cut.start : 4 * cut.stop])[None]
            for first, tiles, tile in column_tiles(columns):
                some = part[..., first : first + tiles * tile]
                if buffer in (SLOTS, CONSTANTS):
                    pool = self._index if buffer == SLOTS else self._constant
                    starts = pool(in_tiles(some, tile)) + np.arange(count) * some[0].size
                    strides, tile_stride = (tile, 1), some.shape[1] * tile
                else:
                    starts, strides = some[:, 0, 0], strides_of(matrix) or (0, 0)
                    tile_stride = tile * strides[1]
                step = ProductStep(
                    rows=count * each,
                    inner=cut.stop - cut.start,
                    tiles=tiles,
                    index=self._index(rows[..., cut]),
                    buffer=buffer,
                    starts_index=self._index(starts.repeat(each)),
                    inner_stride=strides[0],
                    tile_stride=tile_stride,
                    out=out + first,
                    out_stride=columns,
                    accumulate=number > 0,
                    zero=zero,
                    tile=tile,
                    column_stride=strides[1],
                    together=together,
                    kind=kind,
                )
                self._steps.append(step)
        return out + positions((count, each, columns))[:, :wanted]
