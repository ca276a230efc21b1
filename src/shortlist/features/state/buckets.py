"""The counter record: all that was counted for one key, in time buckets that widen with age.

A record is a run of 8-byte cells. A series (an action, and what is summed) has a head cell, and
then one cell for each bucket that is not empty, oldest first: its first tick and its total. An
event is counted by appending a head and one cell, so writers need not read the record, and a series
may have many heads. Compaction later leaves it one.

A bucket of 2^k ticks starts at a multiple of 2^k, and forms only when six such widths have passed
since its end. A window starts at a multiple of the widest 2^k that fits into it six times, so it
never starts inside a bucket. A total therefore depends on the events and the time alone, not on
their order or batches, and a replay needs only `window_start` to reach the same number.

The functions take many records at once, and do no work in Python for each but to cut them apart.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from xxhash import xxh32_intdigest

from shortlist.features.durations import DAY, MINUTE
from shortlist.inputs.frame import Array

TICK = 10.0
SHORTEST_WINDOW, LONGEST_WINDOW = MINUTE, 30 * DAY
STEPS = 6
"""A window's start moves by at most 1 / (2 * STEPS) of it. Any finer, and a series passes 1 KB."""

_CELL = np.dtype([("mark", "<u4"), ("total", "<f4")])
_HEAD = 1 << 31
"""Set in the mark of a head cell, and in no tick."""
_END = np.array((_HEAD, 0), _CELL).tobytes()


def _level(window: float) -> int:
    return int(window // (TICK * STEPS)).bit_length() - 1


_TOP_LEVEL = _level(LONGEST_WINDOW)
_KEPT_TICKS = int(LONGEST_WINDOW / TICK) + (2 << _TOP_LEVEL)


def series_mark(definition: str) -> int:
    return xxh32_intdigest(definition.encode()) | _HEAD


def window_start(now: float | Array, window: float) -> float | Array:
    """The time from which events count: the bucket edge nearest to `now - window`."""
    width: float = TICK * 2 ** _level(window)
    return ((now - window) / width + 0.5) // 1 * width


def increments(series: int, times: Array, amounts: Array) -> Array:
    """What to append for each event, as plain bytes."""
    cells = np.zeros((len(times), 2), _CELL)
    cells["mark"][:, 0], cells["mark"][:, 1] = series, times // TICK
    cells["total"][:, 1] = amounts
    return cells.view(f"V{2 * _CELL.itemsize}")[:, 0]


def compacted(records: Sequence[bytes]) -> list[bytes]:
    """The same totals in the fewest cells. At least one record must hold something."""
    cells, heads, head_owners = _open(records)
    marks, ranks = np.unique(cells["mark"][heads[:-1]], return_inverse=True)
    blocks = (head_owners * len(marks) + ranks).repeat(np.diff(heads) - 1)
    cells = cells.view("<u8")[cells["mark"] < _HEAD].view(_CELL)
    ticks, amounts = cells["mark"].astype(np.int64), cells["total"].astype(np.float64)

    owners = blocks // len(marks)
    starts = _run_starts(owners)
    newest = np.maximum.reduceat(ticks, starts).repeat(np.diff(starts, append=len(ticks)))
    ticks = _bucket_starts(ticks, newest)
    kept = ticks > newest - _KEPT_TICKS

    places = (blocks << 32 | ticks)[kept]
    order = places.argsort(kind="stable")
    places = places[order]
    firsts = _run_starts(places)
    sums = np.add.reduceat(amounts[kept][order], firsts)
    return _seal(places[firsts], sums, marks, len(records))


def _bucket_starts(ticks: Array, newest: Array) -> Array:
    levels = (np.frexp((newest - ticks) // STEPS)[1] - 1).clip(0, _TOP_LEVEL + 1)
    levels -= (newest >> levels) - (ticks >> levels) <= STEPS
    levels = levels.clip(0, _TOP_LEVEL)
    starts: Array = ticks >> levels << levels
    return starts


def _run_starts(values: Array) -> Array:
    return np.flatnonzero(np.append(True, values[1:] != values[:-1]))


def _seal(places: Array, sums: Array, marks: Array, count: int) -> list[bytes]:
    blocks = places >> 32
    firsts = _run_starts(blocks)
    cells, heads = np.empty(len(places), _CELL), np.zeros(len(firsts), _CELL)
    cells["mark"], cells["total"] = places, sums
    heads["mark"] = marks[blocks[firsts] % len(marks)]
    data = np.insert(cells.view("<u8"), firsts, heads.view("<u8")).tobytes()
    starts = np.append(firsts, len(cells)) + np.arange(len(firsts) + 1)
    cuts = starts[blocks[firsts].searchsorted(np.arange(count + 1) * len(marks))] * _CELL.itemsize
    return [data[start:end] for start, end in pairwise(cuts.tolist())]


def _open(records: Sequence[bytes]) -> tuple[Array, Array, Array]:
    """All cells and then a closing head, the places of the heads, and the record of each series."""
    cells = np.frombuffer(b"".join([*records, _END]), _CELL)
    heads = np.flatnonzero(cells["mark"] >= _HEAD)
    ends = np.fromiter(map(len, records), np.intp, len(records)).cumsum()
    return cells, heads, ends.searchsorted(heads[:-1] * _CELL.itemsize, "right")
