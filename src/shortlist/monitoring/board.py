"""Numbers in shared memory, so that counting is one store and any worker can report for all.

Each process writes one page, and nothing is locked between processes. A page is a row of records,
each a header, a key as JSON and its values. A worker that replaces a dead one takes over its page
and goes on from its totals.
"""

import json
import mmap
import os
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from shortlist.monitoring.memory import shared_memory

PAGE_BYTES = 64 << 20
"""Of address space. Only what records fill takes memory."""
KEPT_SECONDS = 600.0
"""How long a closed record stays readable, before another may take its place."""

Key = tuple[str, ...]
Record = tuple[Key, NDArray[np.float64], float]
"""A key, its values, and when it was closed or else 0."""

# A record's header, in 8-byte words. Word 0 of a page holds the words that its records take.
_WORDS, _KEY_BYTES, _COUNT, _LIFETIME, _CLOSED_AT, _REWRITES, _HEADER = range(7)


class Lifetime(IntEnum):
    SERVER = 0
    """The record stays open when its worker dies."""
    OWNER = 1
    """It is closed by its owner or by the worker's death, and keeps its values."""
    WORKER = 2
    """Its values go back to 0 when its worker dies."""


@dataclass
class Total:
    """One key's records in all pages."""

    values: NDArray[np.float64]
    holders: int
    """The processes that have it open."""
    closed_at: float
    """When the last of them closed it, by `time.monotonic`."""


class Page:
    def __init__(self, descriptor: int) -> None:
        self._bytes = mmap.mmap(descriptor, 0)
        self.words = memoryview(self._bytes)[: len(self._bytes) // 8 * 8].cast("d")

    def records(self) -> Iterator[int]:
        """Where each record starts."""
        at, end = 1, 1 + int(self.words[0])
        while at < end:
            yield at
            at += int(self.words[at + _WORDS])

    def read(self, at: int, prefix: Key = ()) -> Record | None:
        """None if the key has another prefix, or if the record is being rewritten."""
        rewrites, start = self.words[at + _REWRITES], 8 * (at + _HEADER)
        text = self._bytes[start : start + int(self.words[at + _KEY_BYTES])]
        if rewrites % 2 or rewrites != self.words[at + _REWRITES]:
            return None
        if (key := _parse_key(text))[: len(prefix)] != prefix:
            return None
        found = key, np.array(self.values(at)), self.words[at + _CLOSED_AT]
        return found if rewrites == self.words[at + _REWRITES] else None

    def values(self, at: int) -> "memoryview[float]":
        end = at + int(self.words[at + _WORDS])
        return self.words[end - int(self.words[at + _COUNT]) : end]

    def append(self, words: int) -> int | None:
        """A record that readers skip until it is written, or None if the page is full."""
        at = 1 + int(self.words[0])
        if at + words > len(self.words):
            return None
        self.words[at + _WORDS], self.words[at + _REWRITES] = words, 1
        self.words[0] += words
        return at

    def write(self, at: int, text: bytes, count: int, lifetime: Lifetime) -> None:
        words, start = self.words, 8 * (at + _HEADER)
        words[at + _REWRITES] = int(words[at + _REWRITES]) | 1
        size = 8 * (int(words[at + _WORDS]) - _HEADER)
        self._bytes[start : start + size] = text.ljust(size, b"\0")
        words[at + _KEY_BYTES], words[at + _COUNT] = len(text), count
        words[at + _LIFETIME], words[at + _CLOSED_AT] = lifetime, 0
        words[at + _REWRITES] += 1

    def release(self) -> None:
        """End what described the present of this page's process, which has died."""
        for at in self.records():
            lifetime = self.words[at + _LIFETIME]
            if lifetime == Lifetime.WORKER:
                np.asarray(self.values(at)).fill(0)
            if lifetime != Lifetime.SERVER and not self.words[at + _CLOSED_AT]:
                self.words[at + _CLOSED_AT] = time.monotonic()


class Board:
    """The pages of all of a server's processes. Until it joins others, it has one of its own."""

    def __init__(self) -> None:
        self.pages: list[Page] = []
        self.own = 0
        self._places: dict[Key, int] = {}
        self._openings: dict[Key, int] = {}
        self._lock = threading.Lock()

    def join(self, descriptors: Sequence[int], own: int) -> None:
        """Call before anything is counted. Each descriptor is `shared_memory(PAGE_BYTES)`."""
        self.pages, self.own = [Page(descriptor) for descriptor in descriptors], own
        page = self.pages[own]
        self._places = {found[0]: at for at in page.records() if (found := page.read(at))}

    def open(self, key: Key, count: int, lifetime: Lifetime) -> "memoryview[float]":
        """The key's values in this process, as they were left. A key always has the same count."""
        with self._lock:
            if not self.pages:
                self.join([descriptor := shared_memory(PAGE_BYTES)], 0)
                os.close(descriptor)
            page, at = self.pages[self.own], self._places.get(key)
            if at is None:
                text = json.dumps(key).encode()
                # Sizes are powers of two, so that a closed record fits the next one like it.
                words = 1 << (_HEADER + len(text) // 8 + count).bit_length()
                if (at := self._reuse(words) or page.append(words)) is None:
                    return memoryview(bytearray(8 * count)).cast("d")
                page.write(at, text, count, lifetime)
                self._places[key] = at
            self._openings[key] = self._openings.get(key, 0) + 1
            page.words[at + _CLOSED_AT] = 0
            return page.values(at)

    def close(self, key: Key) -> None:
        """Once for each `open`."""
        with self._lock:
            if (left := self._openings.pop(key, 0) - 1) > 0:
                self._openings[key] = left
            elif key in self._places:
                self.pages[self.own].words[self._places[key] + _CLOSED_AT] = time.monotonic()

    def totals(self, *prefix: str) -> dict[Key, Total]:
        """The sums over all processes for the keys that begin with `prefix`.

        Closed records count too, so that no total falls when one worker is ahead of another.
        """
        totals: dict[Key, Total] = {}
        for key, values, closed_at in self.records(*prefix):
            total = totals.setdefault(key, Total(np.zeros(len(values)), 0, 0.0))
            total.values += values
            total.holders += not closed_at
            total.closed_at = max(total.closed_at, closed_at)
        return totals

    def records(self, *prefix: str) -> Iterator[Record]:
        """Those of each process whose keys begin with `prefix`."""
        for page in self.pages:
            yield from filter(None, (page.read(at, prefix) for at in page.records()))

    def _reuse(self, words: int) -> int | None:
        """The place of a record of this size that every process closed long ago."""
        page, long_ago = self.pages[self.own], time.monotonic() - KEPT_SECONDS
        closed = [
            key
            for key, at in self._places.items()
            if 0 < page.words[at + _CLOSED_AT] < long_ago and page.words[at + _WORDS] == words
        ]
        totals = self.totals() if closed else {}
        for key in closed:
            if not totals[key].holders and totals[key].closed_at < long_ago:
                return self._places.pop(key)
        return None


@lru_cache(4096)
def _parse_key(text: bytes) -> Key:
    return tuple(json.loads(text))


BOARD = Board()
"""This process's view."""
