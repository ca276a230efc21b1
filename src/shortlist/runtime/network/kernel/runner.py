"""Turns a kernel's programs into machine code, and calls them."""

import threading
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from shortlist.errors import ModelError
from shortlist.inputs.frame import Array
from shortlist.runtime.bundle import Bundle
from shortlist.runtime.kernels.jit import address, compiled
from shortlist.runtime.network.kernel.few_candidates import most_candidates
from shortlist.runtime.network.kernel.frame import emit_blocks
from shortlist.runtime.network.kernel.linking import link
from shortlist.runtime.network.kernel.program import (
    CONSTANTS_ARRAY,
    INDICES_ARRAY,
    KernelProgram,
    KernelSettings,
)
from shortlist.runtime.network.kernel.target import host_target
from shortlist.runtime.network.kernel.validation import validate
from shortlist.runtime.network.sessions import open_session

_FLOAT, _INTEGER = np.dtype(np.float32), np.dtype(np.int64)
_thread = threading.local()


class _Linked(NamedTuple):
    program: KernelProgram
    steps: Array
    steps_for_few: Array


class NetworkKernel:
    def __init__(self, bundle: Bundle, settings: KernelSettings) -> None:
        self._settings, self._target = settings, host_target()
        self._few = most_candidates(self._target)
        self._graph = None if settings.file is None else open_session(bundle.files[settings.file])
        self._indices = _array(bundle, INDICES_ARRAY, np.int32)
        self._constants = _array(bundle, CONSTANTS_ARRAY, np.float32)
        self._addresses = address(self._indices), address(self._constants)
        self._blocks = compiled(emit_blocks, self._target.lanes).call
        self._floats = self._linked(settings.floats)
        self._int8 = None if settings.int8 is None else self._linked(settings.int8)

    def run(self, names: Sequence[str], rows: int, feed: dict[str, Array]) -> list[Array]:
        """The results with these names, as matrices. What its graph gives is added to the feed."""
        settings = self._settings
        if self._graph is not None:
            found = self._graph(settings.computed, {name: feed[name] for name in settings.inputs})
            feed.update(zip(settings.computed, found, strict=True))
        if self._int8 is None:
            return self._results(names, self._call(self._floats, rows, feed))
        output = self._call(self._int8, rows, feed)
        results = self._results(names, output)
        if (outside := np.flatnonzero(output[settings.floats.columns :].any(axis=0))).size:
            chosen = {s.rows or s.name for s in settings.sources if s.per_candidate}
            feed = feed | {name: feed[name][outside] for name in chosen}
            again = self._call(self._floats, len(outside), feed)
            for result, exact in zip(results, self._results(names, again), strict=True):
                result[outside] = exact
        return results

    def _results(self, names: Sequence[str], output: Array) -> list[Array]:
        places = map(self._settings.results.__getitem__, names)
        return [output[first : first + width].reshape(-1, width) for first, width in places]

    def _call(self, linked: _Linked, rows: int, feed: Mapping[str, Array]) -> Array:
        program, steps = (
            linked.program,
            linked.steps if rows > self._few else linked.steps_for_few,
        )
        output = np.empty((program.columns, rows), np.float32)
        indices, constants = self._addresses
        slots = _scratch(program.slots * self._target.slot_bytes)
        frame = [indices, rows, address(output), slots, 0, 0, constants, 0, 0]
        held = []
        for source in self._settings.sources:
            values, size = feed[source.name], 4 * source.width
            count = rows if source.per_candidate else 1
            if source.rows is None:
                fits, start, numbers = values.nbytes == count * size, address(values), 0
            else:
                held.append(chosen := np.ascontiguousarray(feed[source.rows], _INTEGER))
                fits = values.shape[1:] == (source.width,) and len(chosen) == count
                start, numbers = address(values), address(chosen)
                start += 0 if source.per_candidate else chosen.item(0) * size
            if not (fits and values.dtype == _FLOAT and values.flags.c_contiguous):
                raise ModelError(f"the kernel does not fit {source.name}; compile the model again")
            frame += start, numbers, size
        words, first = np.array(frame, _INTEGER), address(steps)
        self._blocks(first, first + steps.nbytes, address(words))
        return output

    def _linked(self, program: KernelProgram) -> _Linked:
        validate(program, self._settings.sources, self._indices, self._constants)
        return _Linked(program, *(link(program, self._target, few) for few in (False, True)))


def _array(bundle: Bundle, name: str, dtype: type) -> Array:
    array = bundle.arrays.get(name)
    if array is None or array.values.dtype != dtype or array.values.ndim != 1:
        raise ModelError(f"the bundle lacks the array {name!r}; compile the model again")
    array.check_all()
    return array.values


def _scratch(size: int) -> int:
    """The address of this thread's slots, which all models share."""
    if getattr(_thread, "size", 0) < size:
        _thread.memory = np.zeros(size + 64, np.uint8)
        _thread.size, _thread.start = size, (address(_thread.memory) + 63) & -64
    start: int = _thread.start
    return start
