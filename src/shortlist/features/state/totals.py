"""Reads window totals from counter records. It is native code because every request waits on it."""

from collections.abc import Iterable, Sequence

import numpy as np

from shortlist.features.declarations import Counter
from shortlist.features.state.buckets import TICK, window_start
from shortlist.inputs.frame import Array
from shortlist.runtime.kernels.code import F32, F64, I32, I64, Code, Value, Variable
from shortlist.runtime.kernels.jit import address, compiled

_CELL = 8
_NEVER = 2**31


class Windows:
    """Some counters that lie in the same records."""

    def __init__(self, counters: Iterable[Counter]) -> None:
        series, self._lengths = zip(*((c.series, c.window) for c in counters), strict=True)
        self._marks = np.array(series, np.uint32).astype(np.int32).tolist()
        self._latest: tuple[float, list[float]] = np.nan, []

    def starts(self, now: float) -> list[float]:
        """As `window_start`, which moves only at the middle or the end of a tick."""
        if (latest := self._latest)[0] != (step := now // (TICK / 2)):
            latest = self._latest = step, [float(window_start(now, n)) for n in self._lengths]
        return latest[1]

    def totals(
        self, records: Sequence[bytes], starts: list[float], until: float | None = None
    ) -> Array:
        """A row for each counter, and in it the total of each record."""
        found = np.zeros((len(starts), len(records)))
        if joined := b"".join(records):
            data = np.frombuffer(joined, np.uint8)
            ticks = [int(start // TICK) for start in starts]
            numbers = np.array([*self._marks, *ticks, *map(len, records)], np.int64)
            last, at = _NEVER if until is None else int(until // TICK), address(numbers)
            places = address(data), at + 16 * len(starts), at, address(found)
            compiled(_emit).call(*places, len(records), len(starts), last)
        return found.astype(np.float32)


def _emit() -> Code:
    """A head's mark is negative as a signed number. A damaged record is not read past its ends."""
    code = Code("totals", 7)
    data, sizes, windows, found, records, count, last = code.arguments

    def mark(cell: Value) -> Value:
        return code.load(I32, cell).to(I64, signed=True)

    def add_up(head: Value, end: Value, window: Value, record: Value) -> None:
        first = code.load(I64, windows + (count + window) * 8)
        place = found + (window * records + record) * 8
        cell, total = Variable(end - _CELL), Variable(code.load(F64, place))
        with code.as_long_as(lambda: (cell.value > head) & (mark(cell.value) + 1 > first)):
            amount = code.load(F32, cell.value + 4).to(F64)
            total.value += (mark(cell.value) - 1 < last).select(amount, 0)
            cell.value -= _CELL
        code.store(total.value, place)

    following = Variable(data)
    with code.loop(0, records) as record:
        begin, size = following.value, code.load(I64, sizes + record * 8)
        following.value = begin + size
        end = Variable(begin + (size & -_CELL))
        with code.as_long_as(lambda: end.value > begin):
            head = Variable(end.value - _CELL)
            with code.as_long_as(lambda: (head.value > begin) & (mark(head.value) > -1)):
                head.value -= _CELL
            with code.loop(0, count) as window:
                wanted = code.load(I64, windows + window * 8).equals(mark(head.value))
                with code.when(wanted):
                    add_up(head.value, end.value, window, record)
            end.value = head.value
    return code
