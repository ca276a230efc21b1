"""A quarter-size copy of the items' tensors, for models whose score is linear in them.

Each row x is kept as bytes q, a scale s and the length e of what rounding lost, x - s * q. Whatever
the weights w, x @ w then lies within e * |w| of s * (q @ w). So a pass over the sketch finds every
item that could be among the best, and only those few are scored.
"""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from shortlist.inputs.frame import Array
from shortlist.runtime.bundle.sections import NO_SECTION, Section, SectionLayout, SectionWriter
from shortlist.runtime.engine import Cached
from shortlist.runtime.kernels.code import F32, I8, I32, I64, Code, Value, Variable, vector
from shortlist.runtime.kernels.isa import chosen
from shortlist.runtime.kernels.jit import address, compiled

LANES = 32
"""The items in one row of the section. Their bytes are stored column by column."""
LEAST_ITEMS, MOST_COLUMNS = 10_000, 1024
_SLACK = 1e-4
"""Of a row's length. It covers the rounding of floats, here and in the model."""
_LARGE = 2.0**20
_PIECE_BYTES = 1 << 22
_AHEAD_BYTES = 4096


def write_sketch(stem: Path, tensors: Section, count: int) -> SectionLayout:
    arrays = tensors.arrays.values()
    width = sum(array[0].size for array in arrays)
    floats = all(array.dtype == np.float32 and array.ndim == 2 for array in arrays)
    if count < LEAST_ITEMS or not floats or not 0 < width <= MOST_COLUMNS:
        return NO_SECTION
    writer, step = SectionWriter(stem), _PIECE_BYTES // (4 * width * LANES) * LANES
    for start in range(0, count, step):
        stop = min(start + step, count)
        rows = np.zeros((stop - start + -(stop - start) % LANES, width), np.float32)
        np.concatenate([array[start:stop] for array in arrays], 1, rows[: stop - start])
        writer.append(_rounded(rows))
    return writer.finish()


def _rounded(rows: Array) -> dict[str, Array]:
    largest = np.abs(rows).max(axis=1)
    odd = ~(largest < 1e18)
    rows[odd] = 0
    scales = np.where(odd | (largest < 1e-18), np.float32(0), largest / 127)
    levels = np.rint(rows / np.where(scales > 0, scales, np.float32(1))[:, None])
    lost = rows - levels * scales[:, None]
    lengths = [np.sqrt(np.einsum("ij,ij->i", part, part)) for part in (lost, rows)]
    errors = np.where(odd, np.float32(np.inf), lengths[0] + _SLACK * lengths[1] + 1e-16)
    return {
        "levels": levels.astype(np.int8).reshape(-1, LANES, rows.shape[1]).transpose(0, 2, 1),
        "scales": scales.reshape(-1, LANES),
        "errors": errors.reshape(-1, LANES),
    }


def linear_weights(raw_score: Callable[[Cached], Array], tensors: Mapping[str, Array]) -> Array:
    """Read off the scores of made-up rows, each with one large value, and of a row of zeros."""
    widths = [array.shape[1] for array in tensors.values()]
    rows = np.eye(sum(widths) + 1, sum(widths), dtype=np.float32) * _LARGE
    parts = map(np.ascontiguousarray, np.split(rows, np.cumsum(widths)[:-1], axis=1))
    scores = raw_score(Cached(dict(zip(tensors, parts, strict=True)), np.arange(len(rows))))
    weights: Array = ((scores[:-1] - scores[-1]) / _LARGE).astype(np.float32)
    return weights


def screen(sketch: Section, weights: Array, start: int, stop: int, bar: float) -> tuple[Array, ...]:
    """The rows from `start`, a multiple of LANES, that may reach `bar`; their least and most."""
    first, last = start // LANES, -(-stop // LANES)
    sketch.check(np.arange(first, last))
    found = np.empty((3, (last - first) * LANES + 1), np.float32)
    numbers = np.append(weights, np.array([np.sqrt(weights @ weights), bar], np.float32))
    arrays = (address(array[first:]) for array in sketch.arrays.values())
    kernel = compiled(_emit_screen, features=chosen().features)
    kernel.call(*arrays, last - first, address(numbers), len(weights), address(found))
    rows = found[0].view(np.int32)
    rows = rows[: rows[-1]].astype(np.int64) + start
    count = rows.searchsorted(stop)
    return rows[:count], found[1, :count], found[2, :count]


def _emit_screen() -> Code:
    code = Code("screen_sketch", 7)
    levels, scales, errors, groups, weights, width, found = code.arguments
    floats, pitch = vector(F32, LANES), groups * LANES * 4 + 4
    length, bar = (code.load(F32, weights + width * 4 + at).splat(LANES) for at in (0, 4))
    count, spill = Variable(width.like(0)), code.local(2 * 4 * LANES)
    with code.loop(0, groups) as group:
        # Two sums, so that an addition need not wait for the one before.
        sums = [Variable(code.constant(floats, 0)) for _ in range(2)]
        own = levels + group * width * LANES

        def term(column: Value) -> Value:
            level = code.load(vector(I8, LANES), own + column * LANES).to(I32, signed=True)
            return level.to(F32) * code.load(F32, weights + column * 4).splat(LANES)

        with code.loop(0, width - 1, 2) as column:
            code.prefetch(own + column * LANES + _AHEAD_BYTES)
            for step, total in enumerate(sums):
                total.value += term(column + step)
        with code.when((width & 1).differs(0)):
            sums[0].value += term(width - 1)
        at = group * LANES * 4
        middle = (sums[0].value + sums[1].value) * code.load(floats, scales + at)
        error = code.load(floats, errors + at) * length
        below = ((middle + error) < bar).view(I32)
        with code.when(below.differs(-1)):
            code.store(middle - error, spill)
            code.store(middle + error, spill + 4 * LANES)
            passed = Variable(below ^ -1)
            with code.as_long_as(lambda: passed.value.differs(0)):
                lowest = (passed.value - 1) & (passed.value ^ -1)
                lane = code.intrinsic("llvm.ctpop.i32", I32, lowest).to(I64)
                target = found + count.value * 4
                code.store((group * LANES + lane).to(I32), target)
                for side in range(2):
                    bound = code.load(F32, spill + (lane + side * LANES) * 4)
                    code.store(bound, target + pitch * (side + 1))
                count.value += 1
                passed.value &= passed.value - 1
    code.store(count.value.to(I32), found + pitch - 4)
    return code
