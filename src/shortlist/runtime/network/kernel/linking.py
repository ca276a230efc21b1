"""Compiles each step of a program, and lists the steps as `frame.py` calls them."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import astuple

import numpy as np

from shortlist.inputs.frame import Array
from shortlist.runtime.kernels.jit import Emitter, compiled
from shortlist.runtime.network.kernel.elementwise import emit_map, emit_quantize
from shortlist.runtime.network.kernel.few_candidates import emit_layer
from shortlist.runtime.network.kernel.products import WORDS, ProductShape, emit_product
from shortlist.runtime.network.kernel.program import (
    CONSTANTS,
    FIRST_SOURCE,
    SLOTS,
    KernelProgram,
    KernelSource,
    MapStep,
    ProductStep,
)
from shortlist.runtime.network.kernel.target import KernelTarget
from shortlist.runtime.network.kernel.transfers import emit_load, emit_store

_PLAIN = {"load": emit_load, "store": emit_store, "quantize": emit_quantize}
_LONG = 48
"""The inner length of a product whose every tile takes long enough to fetch a row meanwhile."""

_Call = tuple[Emitter, tuple[Hashable, ...], Sequence[int]]
"""An emitter, what it takes besides the target, and the words that its function reads."""


def link(
    program: KernelProgram, sources: Sequence[KernelSource], target: KernelTarget, few: bool
) -> Array:
    """With `few`, for calls of very few candidates."""
    words: list[int] = []
    for emit, variant, fields in _calls(program, sources, target.lanes, few):
        function = compiled(emit, target, *variant, features=target.features)
        words += function.address, 8 * (2 + len(fields)), *fields
    return np.array(words, np.int64)


def _calls(
    program: KernelProgram, sources: Sequence[KernelSource], lanes: int, few: bool
) -> Iterator[_Call]:
    numbered = sorted(enumerate(sources, FIRST_SOURCE), key=lambda pair: -pair[1].width)
    tables = [(at, 0) for at, source in numbered if source.per_candidate and source.rows]
    for step in program.steps:
        if isinstance(step, MapStep):
            in_slots = tuple(buffer == SLOTS for buffer in step.buffers)
            fields = (step.size, step.out, *step.buffers, *step.indexes)
            yield emit_map, (in_slots, step.formula), fields
        elif not isinstance(step, ProductStep):
            yield _PLAIN[step.kind], (), astuple(step)[:-1]
        elif few and (step.kind, step.buffer, step.column_stride) == ("float", CONSTANTS, 1):
            yield emit_layer, (), (*astuple(step)[:WORDS], step.tile)
        else:
            ahead = (0, 0, 0)
            if tables and step.rows == 1 and step.inner >= _LONG:
                buffer, first = tables.pop(0)
                ahead = buffer, first, min(step.tiles, lanes - first)
                tables[:0] = [(buffer, first + step.tiles)] * (first + step.tiles < lanes)
            variant = step.kind, step.together, step.tile, step.column_stride, step.buffer == SLOTS
            yield emit_product, (ProductShape(*variant),), (*astuple(step)[:WORDS], *ahead)
