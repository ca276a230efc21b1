"""Finds the events of a key within a span of time, among more events than memory holds."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from shortlist.features.replaying.scratch import Kept, PastEvents, part_count, partitioned, split
from shortlist.inputs.frame import Array

_BAND_BITS, _MANTISSA_BITS = 12, 24


def sortable_keys(by: tuple[str, ...], codes: Mapping[str, Array], rows: int) -> Array:
    if len(by) < 2:
        return codes[by[0]] if by else np.zeros(rows, np.int64)
    return np.column_stack([codes[name] for name in by]).view(f"S{8 * len(by)}")[:, 0]


class Timelines:
    """Events in the order of their key, then their time, then their arrival, in several parts."""

    def __init__(
        self,
        past: PastEvents,
        chunks: Iterable[tuple[Array, Array, Array]],
        prepare: Callable[[Array], Array] = np.asarray,
        divisible: bool = True,
    ) -> None:
        """`chunks` are keys, times and values. `prepare` is applied to a part's ordered values.

        Unless they are `divisible`, all events of one key lie in one part.
        """
        self._count = part_count(past.count)
        self._parts: list[tuple[int, list[Kept]]] = []
        for part, (keys, times, values) in partitioned(
            past.scratch, chunks, self._count, divisible
        ):
            (keys, ranks), (times, moments) = (np.unique(a, False, True) for a in (keys, times))
            places = ranks * (len(times) + 1) + moments
            order = places.argsort(kind="stable")
            arrays = keys, times, places[order], prepare(values[order])
            self._parts.append((part, list(map(past.scratch.keep, arrays))))

    def between(
        self, keys: Array, start: Array, end: Array
    ) -> Iterator[tuple[Array, Array, Array, Array]]:
        """For each part: some rows, the range of each with start <= time < end, and the values."""
        shares = split(keys, self._count)
        for part, kept in self._parts:
            if len(rows := shares[part]):
                known, times, places, values = (load() for load in kept)
                ranks = known.searchsorted(wanted := keys[rows])
                ranks[known.take(ranks, mode="clip") != wanted] = -1
                first, last = (
                    places.searchsorted(ranks * (len(times) + 1) + times.searchsorted(at[rows]))
                    for at in (start, end)
                )
                yield rows, first, last, values


def running_sums(amounts: Array) -> Array:
    """A table from which `sums_between` gets the sum of any range exactly.

    A running sum of floats would lose every small amount after one huge one. So amounts, which are
    float32 as in a store, are added as integers, in a column for each band of magnitudes. The first
    row has the power of two that is each column's unit.
    """
    amounts = amounts.astype(np.float32).astype(np.float64)
    units = np.frexp(amounts)[1] // _BAND_BITS * _BAND_BITS - _MANTISSA_BITS
    bands, columns = np.unique(units, return_inverse=True)
    sums = np.zeros((len(amounts) + 2, len(bands)), np.int64)
    sums[np.arange(2, len(sums)), columns] = np.ldexp(amounts, -units)
    np.cumsum(sums, axis=0, out=sums)
    sums[0] = bands
    return sums


def sums_between(sums: Array, first: Array, last: Array) -> Array:
    totals: Array = np.ldexp(sums[last + 1] - sums[first + 1], sums[0]).sum(axis=1)
    return totals
