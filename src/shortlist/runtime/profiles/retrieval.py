"""Finds the best items of a whole table exactly, a block at a time with a running top-k."""

from collections.abc import Callable, Iterator
from time import monotonic

import numpy as np

from shortlist.errors import ExpiredError, TooLargeError
from shortlist.inputs.frame import Array
from shortlist.inputs.ids import Ids, joined
from shortlist.inputs.request import Request
from shortlist.runtime.bundle.sections import Section
from shortlist.runtime.engine import Cached
from shortlist.runtime.profiles.encoding import read_ids
from shortlist.runtime.profiles.index import distinct
from shortlist.runtime.profiles.overlay import Overlay
from shortlist.runtime.profiles.sketch import linear_weights, screen
from shortlist.runtime.profiles.table import ProfileTable

MOST_TOGETHER = 100_000
FIRST_BLOCK, LARGEST_BLOCK = 1 << 10, 1 << 16
_BLOCK_SECONDS = 0.002
"""Blocks grow until they take about this long, so that a deadline is noticed soon."""


Score = Callable[[Cached, bool], Array]
"""Gives the output to rank by for some rows, raw if the second argument is true."""


def retrieve(table: ProfileTable, score: Score, request: Request, top_k: int | None) -> Ids:
    """The ids that a ranking of all items could return: pinned, sent in `items`, or the best."""
    sent = None if request.items is None or not request.items.rows else request.items
    named = [request.pin, None if sent is None else read_ids(sent, table.encoder.key)]
    named = [ids for ids in named if ids is not None and len(ids)]
    others = named if request.exclude is None else [*named, request.exclude]
    overlay = table.overlay
    left_out = overlay.entries(joined(others, True)) if others else np.empty(0, np.int64)
    if getattr(table.encoder.engine, "mixes_rows", False):
        entries = _together(overlay, left_out)
    elif top_k == 0:
        entries = left_out[:0]
    else:
        entries = _Scan(overlay, score, request, top_k, left_out).best(
            table.stored.sections["sketch"]
        )
    best = overlay.ids(entries)
    return distinct(joined([*named, best], isinstance(best, np.ndarray))) if named else best


def _together(overlay: Overlay, left_out: Array) -> Array:
    """A model that compares candidates with each other must get them all in one request."""
    entries = overlay.live()
    if len(entries) > MOST_TOGETHER:
        raise TooLargeError(
            f"this model compares candidates with each other, so all_items can rank at most "
            f"{MOST_TOGETHER:,}, and it has {len(entries):,}; put another model first in a pipeline"
        )
    return np.setdiff1d(entries, left_out)


class _Scan:
    def __init__(
        self, overlay: Overlay, score: Score, request: Request, top_k: int | None, left_out: Array
    ) -> None:
        self._overlay, self._score, self._request = overlay, score, request
        self._top_k, self._left_out = top_k, left_out
        # A copy as of one moment, so that an item that changes meanwhile is seen exactly once.
        self._places = overlay.places()
        self._best = _RunningBest(top_k)

    def best(self, sketch: Section) -> Array:
        """Entries, best first. Ties keep the table's order, and NaN comes last."""
        overlay, screened = self._overlay, self._screened(sketch)
        # Replaced rows are scored with the rest and then dropped, which keeps reads in sequence.
        for start, stop in self._blocks(
            overlay.stored_count if screened is None else len(screened)
        ):
            rows = np.arange(start, stop) if screened is None else screened[start:stop]
            values, at = self._contenders(rows)
            wanted = self._wanted(rows[at])
            self._best.add(values[wanted], rows[at][wanted])
        if self._places is not None:
            changed, entries = overlay.changed_rows(self._places)
            for start, stop in self._blocks(len(changed)):
                values, at = self._contenders(changed[start:stop])
                wanted = ~np.isin(entries[at + start], self._left_out)
                self._best.add(values[wanted], entries[at + start][wanted])
        return self._best.entries()

    def _contenders(self, rows: Array) -> tuple[Array, Array]:
        tensors = self._overlay.tensors
        tensors.check(rows)
        return self._best.contenders(self._score(Cached(tensors.arrays, rows), self._request.raw))

    def _wanted(self, stored: Array) -> Array:
        wanted = np.ones(len(stored), bool) if self._places is None else self._places[stored] == 0
        return wanted & ~np.isin(stored, self._left_out) if len(self._left_out) else wanted

    def _screened(self, sketch: Section) -> Array | None:
        """The stored rows that could be among the best, if the sketch can tell."""
        count, top_k = self._overlay.stored_count, self._top_k
        if not sketch.arrays or top_k is None or top_k * 8 > count:
            return None
        weights = linear_weights(lambda rows: self._score(rows, True), self._overlay.tensors.arrays)
        if not 1e-15 < np.abs(weights).max() < 1e15:
            return None
        surely, bar, found = np.empty(0, np.float32), -np.inf, []
        for start, stop in self._blocks(count, FIRST_BLOCK * 8, LARGEST_BLOCK * 8):
            rows, least, most = screen(sketch, weights, start, stop, bar)
            wanted = self._wanted(rows)
            found.append((rows[wanted], most[wanted]))
            surely = np.concatenate([surely, least[wanted]])
            if len(surely) >= top_k:
                surely = np.partition(surely, -top_k)[-top_k:]
                bar = surely[0]
        return np.concatenate([rows[most >= bar] for rows, most in found])

    def _blocks(self, total: int, size: int = 0, most: int = 0) -> Iterator[tuple[int, int]]:
        start, size, deadline = 0, size or FIRST_BLOCK, self._request.deadline
        while start < total:
            began = monotonic()
            if deadline is not None and began > deadline:
                raise ExpiredError(f"the deadline passed after {start:,} of {total:,} items")
            yield start, min(start + size, total)
            start += size
            if monotonic() - began < _BLOCK_SECONDS / 2:
                size = min(size * 4, most or LARGEST_BLOCK)


class _RunningBest:
    def __init__(self, top_k: int | None) -> None:
        self._top_k, self._held = top_k, 0
        self._values, self._entries = [np.empty(0, np.float32)], [np.empty(0, np.int64)]
        self.bar: float | None = None
        """What a score must reach, once `top_k` are held."""

    def contenders(self, values: Array) -> tuple[Array, Array]:
        """The values that could be among the best, and their positions."""
        at = np.arange(len(values)) if self.bar is None else (values >= self.bar).nonzero()[0]
        return values[at], at

    def add(self, values: Array, entries: Array) -> None:
        self._values.append(values)
        self._entries.append(entries)
        self._held += len(values)
        if self._top_k is not None and self._held >= 2 * self._top_k:
            self._cut(self._top_k, ordered=False)

    def entries(self) -> Array:
        self._cut(self._top_k, ordered=True)
        return self._entries[0]

    def _cut(self, top_k: int | None, ordered: bool) -> None:
        losses, entries = -np.concatenate(self._values), np.concatenate(self._entries)
        if top_k and len(losses) >= top_k:
            bar = np.partition(losses, top_k - 1)[top_k - 1]
            if not np.isnan(bar):
                kept, self.bar = losses <= bar, -bar
                losses, entries = losses[kept], entries[kept]
        if ordered or len(losses) != top_k:
            order = np.lexsort((entries, losses))[:top_k]
            losses, entries = losses[order], entries[order]
        self._values, self._entries, self._held = [-losses], [entries], len(entries)
