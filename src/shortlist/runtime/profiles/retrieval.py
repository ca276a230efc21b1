"""Finds the best items of a whole table exactly, a block at a time with a running top-k."""

from collections.abc import Callable, Iterator
from time import monotonic

import numpy as np

from shortlist.errors import ExpiredError, TooLargeError
from shortlist.inputs.frame import Array
from shortlist.inputs.ids import Ids, joined
from shortlist.inputs.request import Request
from shortlist.results import output_values
from shortlist.runtime.engine import Cached
from shortlist.runtime.profiles.encoding import read_ids
from shortlist.runtime.profiles.index import distinct
from shortlist.runtime.profiles.overlay import Overlay
from shortlist.runtime.profiles.table import ProfileTable

MOST_TOGETHER = 100_000
FIRST_BLOCK, LARGEST_BLOCK = 1 << 9, 1 << 16
_BLOCK_SECONDS = 0.002
"""Blocks grow until they take about this long, so that a deadline is noticed soon."""


def retrieve(
    table: ProfileTable,
    score: Callable[[Cached], Array],
    request: Request,
    top_k: int | None,
    output: tuple[tuple[str, ...], str | None],
    mixes_rows: bool,
) -> Ids:
    """The ids that a ranking of all items could return: pinned, sent in `items`, or the best.

    `output` is the model's outputs and the one to rank by.
    """
    sent = None if request.items is None or not request.items.rows else request.items
    named = [request.pin, None if sent is None else read_ids(sent, table.encoder.key)]
    named = [ids for ids in named if ids is not None and len(ids)]
    others = named if request.exclude is None else [*named, request.exclude]
    without = joined(others, True) if others else None
    overlay = table.overlay
    if mixes_rows:
        best = overlay.ids(_together(overlay, without))
    else:
        entries = _best_entries(
            overlay,
            lambda items: output_values(score(items), *output),
            top_k,
            without,
            request.deadline,
        )
        best = overlay.ids(entries)
    if not named:
        return best
    return distinct(joined([*named, best], isinstance(best, np.ndarray)))


def _together(overlay: Overlay, without: Ids | None) -> Array:
    """A model that compares candidates with each other must get them all in one request."""
    entries = overlay.live()
    if len(entries) > MOST_TOGETHER:
        raise TooLargeError(
            f"this model compares candidates with each other, so all_items can rank at most "
            f"{MOST_TOGETHER:,}, and it has {len(entries):,}; put another model first in a pipeline"
        )
    return entries if without is None else np.setdiff1d(entries, overlay.entries(without))


def _best_entries(
    overlay: Overlay,
    score: Callable[[Cached], Array],
    top_k: int | None,
    without: Ids | None,
    deadline: float | None,
) -> Array:
    """Best first. Ties keep the table's order, and items whose score is NaN come last."""
    left_out = np.empty(0, np.int64) if without is None else overlay.entries(without)
    # A copy as of one moment, so that an item that changes meanwhile is seen exactly once.
    now, stored, best = overlay.places(), overlay.stored_count, _RunningBest(top_k)
    changed, their_entries = (left_out[:0],) * 2 if now is None else overlay.changed_rows(now)
    # Replaced rows are scored with the rest and then dropped, which keeps the reads in sequence.
    for start, stop in _blocks(stored if top_k != 0 else 0, deadline):
        rows = np.arange(start, stop)
        overlay.tensors.check(rows)
        values, at = best.contenders(score(Cached(overlay.tensors.arrays, rows)))
        current = slice(None) if now is None else now[at + start] == 0
        best.add(values[current], at[current] + start, left_out)
    for start, stop in _blocks(len(changed) if top_k != 0 else 0, deadline):
        values, at = best.contenders(score(Cached(overlay.tensors.arrays, changed[start:stop])))
        best.add(values, their_entries[at + start], left_out)
    return best.entries()


def _blocks(total: int, deadline: float | None) -> Iterator[tuple[int, int]]:
    start, size = 0, FIRST_BLOCK
    while start < total:
        began = monotonic()
        if deadline is not None and began > deadline:
            raise ExpiredError(f"the deadline passed after {start:,} of {total:,} items")
        yield start, min(start + size, total)
        start += size
        if monotonic() - began < _BLOCK_SECONDS / 2:
            size = min(size * 4, LARGEST_BLOCK)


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

    def add(self, values: Array, entries: Array, left_out: Array) -> None:
        if len(left_out):
            wanted = ~np.isin(entries, left_out)
            values, entries = values[wanted], entries[wanted]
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
