"""Arrays that are set aside on disk, and rows that are split by key into parts that fit memory."""

import mmap
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from shortlist.errors import InputError
from shortlist.features.events.batch import Events, first_of_each, joined
from shortlist.inputs.frame import Array

PART_ROWS = 400_000
"""About how many events are in memory at a time."""
Kept = Callable[[], Array]
"""Gives an array that was set aside. It takes memory only while the result is held."""

_MIX = np.uint64(0x9E3779B97F4A7C15)


class Scratch:
    def __init__(self, file: BinaryIO | None = None) -> None:
        """Without a file, arrays stay in memory."""
        self._file = file

    def keep(self, array: Array) -> Kept:
        if (file := self._file) is None or not array.size:
            return lambda: array
        start, size, kind, shape = file.tell(), array.nbytes, array.dtype, array.shape
        try:
            file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            file.flush()
        except OSError as error:
            raise InputError(f"cannot write a work file beside the output: {error}") from None
        skip = start % mmap.ALLOCATIONGRANULARITY
        file.seek(-size % 8, 1)

        def mapped() -> Array:
            data = mmap.mmap(
                file.fileno(), skip + size, access=mmap.ACCESS_READ, offset=start - skip
            )
            return np.ndarray(shape, kind, data, skip)

        return mapped


@contextmanager
def scratch_beside(output: Path) -> Iterator[Scratch]:
    """The file has no name, so nothing is left of it. The usual folder for one may be in memory."""
    try:
        beside = output.parent if output.suffix and output.parent.is_dir() else None
        file = tempfile.TemporaryFile(dir=beside)  # noqa: SIM115
    except OSError as error:
        raise InputError(f"cannot write {output}: {error.strerror}") from None
    with file:
        yield Scratch(file)


def part_count(rows: int) -> int:
    return 1 + rows // PART_ROWS


def split(keys: Array, parts: int) -> list[Array]:
    """The rows of each part, in order. Equal keys fall into one part."""
    if parts == 1:
        return [np.arange(len(keys))]
    hashes = np.zeros(len(keys), np.uint64)
    for word in np.ascontiguousarray(keys).view(np.uint64).reshape(-1, keys.itemsize // 8).T:
        hashes = (hashes ^ word ^ (hashes >> 29)) * _MIX
    places = ((hashes >> 32) % parts).astype(np.min_scalar_type(parts))
    order = places.argsort(kind="stable")
    return np.split(order, places[order].searchsorted(np.arange(1, parts)))


def partitioned(
    scratch: Scratch, chunks: Iterable[tuple[Array, ...]], parts: int, divisible: bool = False
) -> Iterator[tuple[int, list[Array]]]:
    """Each part's number and its rows of the columns, of which the first holds the keys.

    If it is `divisible`, a part that one key makes too large comes in several pieces.
    """
    pieces: list[list[tuple[int, list[Kept]]]] = [[] for _ in range(parts)]
    for columns in chunks:
        for part, rows in enumerate(split(columns[0], parts)):
            if len(rows):
                pieces[part].append((len(rows), [scratch.keep(c[rows]) for c in columns]))
    for part, left in enumerate(pieces):
        while left:
            sizes = np.cumsum([size for size, _ in left])
            count = 1 + int(sizes.searchsorted(2 * PART_ROWS)) if divisible else len(left)
            taken, left = zip(*(kept for _, kept in left[:count]), strict=True), left[count:]
            yield part, [np.concatenate([kept() for kept in column]) for column in taken]


class PastEvents:
    """Events that can be gone through many times, a chunk at a time. One id counts once."""

    def __init__(self, batches: Iterable[Events], scratch: Scratch) -> None:
        self.scratch, self.count, self.newest = scratch, 0, 0.0
        self.texts: dict[int, str] = {}
        self.actions: frozenset[str] = frozenset()
        self._chunks = [self._kept(joined(some)) for some in _gathered(batches)]
        self._first = np.ones(self.count, bool)
        numbered = ((e.ids, np.arange(at, at + len(e))) for at, e in self._numbered())
        for _, (ids, numbers) in partitioned(scratch, numbered, part_count(self.count)):
            self._first[numbers] = first_of_each(ids)

    def _kept(self, events: Events) -> Callable[[], Events]:
        self.count += len(events)
        self.newest = max(self.newest, events.times.max(initial=0))
        self.texts.update(events.texts)
        self.actions |= events.actions
        keep, actions, texts = self.scratch.keep, events.actions, self.texts
        ids, times = keep(events.ids), keep(events.times)
        tables = events.codes, events.amounts, events.carried
        kept = [{name: keep(array) for name, array in table.items()} for table in tables]

        def loaded() -> Events:
            codes, amounts, carried = ({n: k() for n, k in table.items()} for table in kept)
            return Events(ids(), times(), codes, amounts, carried, texts, actions)

        return loaded

    def _numbered(self) -> Iterator[tuple[int, Events]]:
        start = 0
        for load in self._chunks:
            yield start, (events := load())
            start += len(events)

    def __iter__(self) -> Iterator[Events]:
        for start, events in self._numbered():
            first = self._first[start : start + len(events)]
            yield events if first.all() else events.take(np.flatnonzero(first))


def _gathered(batches: Iterable[Events]) -> Iterator[list[Events]]:
    some, count = [], 0
    for events in batches:
        some.append(events)
        if (count := count + len(events)) >= PART_ROWS // 2:
            yield some
            some, count = [], 0
    if some:
        yield some
