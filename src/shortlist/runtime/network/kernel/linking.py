"""Compiles each step of a program, and lists the steps as `frame.py` calls them."""

from collections.abc import Hashable, Sequence
from dataclasses import astuple

import numpy as np

from shortlist.inputs.frame import Array
from shortlist.runtime.kernels.jit import Emitter, compiled
from shortlist.runtime.network.kernel.elementwise import emit_map, emit_quantize
from shortlist.runtime.network.kernel.few_candidates import emit_layer
from shortlist.runtime.network.kernel.products import WORDS, ProductShape, emit_product
from shortlist.runtime.network.kernel.program import (
    CONSTANTS,
    SLOTS,
    KernelProgram,
    KernelStep,
    MapStep,
    ProductStep,
)
from shortlist.runtime.network.kernel.target import KernelTarget
from shortlist.runtime.network.kernel.transfers import emit_load, emit_store

_PLAIN = {"load": emit_load, "store": emit_store, "quantize": emit_quantize}

_Call = tuple[Emitter, tuple[Hashable, ...], Sequence[int]]
"""An emitter, what it takes besides the target, and the words that its function reads."""


def link(program: KernelProgram, target: KernelTarget, few: bool) -> Array:
    """With `few`, for calls of very few candidates."""
    words: list[int] = []
    for step in program.steps:
        emit, variant, fields = _call(step, few)
        function = compiled(emit, target, *variant, features=target.features)
        words += function.address, 8 * (2 + len(fields)), *fields
    return np.array(words, np.int64)


def _call(step: KernelStep, few: bool) -> _Call:
    if isinstance(step, MapStep):
        in_slots = tuple(buffer == SLOTS for buffer in step.buffers)
        fields = (step.size, step.out, *step.buffers, *step.indexes)
        return emit_map, (in_slots, step.formula), fields
    if not isinstance(step, ProductStep):
        return _PLAIN[step.kind], (), astuple(step)[:-1]
    if few and (step.kind, step.buffer, step.column_stride) == ("float", CONSTANTS, 1):
        return emit_layer, (), (*astuple(step)[:WORDS], step.tile)
    variant = step.kind, step.together, step.tile, step.column_stride, step.buffer == SLOTS
    return emit_product, (ProductShape(*variant),), astuple(step)[:WORDS]
