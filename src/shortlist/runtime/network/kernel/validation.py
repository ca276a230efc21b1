"""Checks every address that a program can reach, because the kernel checks none."""

from collections.abc import Sequence

from shortlist.errors import ModelError
from shortlist.inputs.frame import Array
from shortlist.runtime.network.kernel.functions import FUNCTIONS
from shortlist.runtime.network.kernel.program import (
    CONSTANTS,
    FIRST_SOURCE,
    OVERREAD,
    SLOTS,
    KernelProgram,
    KernelSource,
    LoadStep,
    MapStep,
    ProductStep,
    QuantizeStep,
    StoreStep,
)


def validate(
    program: KernelProgram, sources: Sequence[KernelSource], indices: Array, constants: Array
) -> None:
    bounds = _Bounds(program, sources, indices, constants)
    for number, step in enumerate(program.steps):
        if not bounds.allow(step):
            raise ModelError(
                f"step {number} of the network's kernel reaches outside its data; "
                "compile the model again"
            )


class _Bounds:
    def __init__(
        self,
        program: KernelProgram,
        sources: Sequence[KernelSource],
        indices: Array,
        constants: Array,
    ) -> None:
        self._program, self._indices = program, indices
        numbered = list(enumerate(sources, FIRST_SOURCE))
        self._widths = {at: source.width for at, source in numbered if source.per_candidate}
        self._sizes = dict(enumerate((program.slots, constants.size)))
        self._sizes |= {at: source.width for at, source in numbered if not source.per_candidate}

    def allow(self, step: LoadStep | MapStep | ProductStep | QuantizeStep | StoreStep) -> bool:
        slots = self._program.slots
        if isinstance(step, LoadStep):
            width = self._widths.get(step.buffer, 0)
            return step.width <= width and step.out + step.width <= slots
        if isinstance(step, StoreStep):
            fits = step.column + step.width <= self._program.columns
            return fits and self._below(step.index, step.width, slots)
        if isinstance(step, QuantizeStep):
            fits = step.factors + 4 * step.size <= self._sizes[CONSTANTS]
            return (
                fits
                and step.out + step.size < slots
                and self._below(step.index, 4 * step.size, slots)
            )
        return self._map(step) if isinstance(step, MapStep) else self._product(step)

    def _below(self, index: int, count: int, limit: int) -> bool:
        found = self._indices[index : index + count]
        return bool(len(found) == count and found.min() >= 0 and int(found.max()) < limit)

    def _map(self, step: MapStep) -> bool:
        if not 0 < len(step.buffers) == len(step.indexes):
            return False
        for at, line in enumerate(step.formula, len(step.buffers)):
            function = FUNCTIONS.get(line.operator)
            count = function.__code__.co_argcount if function else -(line.operator != "Number")
            if len(line.arguments) != count or any(number >= at for number in line.arguments):
                return False
        return step.out + step.size <= self._program.slots and all(
            self._below(index, step.size, self._sizes.get(buffer, 0))
            for buffer, index in zip(step.buffers, step.indexes, strict=True)
        )

    def _product(self, step: ProductStep) -> bool:
        slots = self._program.slots
        end = step.out + (step.rows - 1) * step.out_stride + step.tiles * step.tile
        reach = (step.inner - 1 + 2 * (step.kind == "int8")) * step.inner_stride
        reach += (step.tiles - 1) * step.tile_stride + (step.tile - 1) * step.column_stride
        size = len(self._indices) if step.buffer == SLOTS else self._sizes.get(step.buffer, 0)
        size -= OVERREAD * (step.buffer == CONSTANTS)
        if (
            end > slots
            or step.rows % step.together
            or not self._below(step.index, step.rows * step.inner, slots)
        ):
            return False
        if not self._below(step.starts_index, step.rows, size - reach):
            return False
        if step.buffer != SLOTS:
            return True
        starts = set(self._indices[step.starts_index :][: step.rows].tolist())
        return step.kind == "float" and all(self._below(at, reach + 1, slots) for at in starts)
