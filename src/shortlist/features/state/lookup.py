"""The keys that one request reads from a store, and how their records become facts."""

import time
from collections.abc import Mapping

import numpy as np

from shortlist.features.declarations import Selection
from shortlist.features.state.buckets import window_start
from shortlist.features.state.keys import QUEUE, code_bytes, counter_keys, tag
from shortlist.features.state.queues import CELL, ENTRY, read_queue
from shortlist.features.state.totals import window_totals
from shortlist.features.values import Facts, Recent
from shortlist.inputs.frame import Array


class Lookup:
    def __init__(
        self, selection: Selection, codes: Mapping[str, Array], at: float | None = None
    ) -> None:
        """A code without an axis holds for all candidates."""
        self._selection, self._at = selection, at
        self._groups = {by: counter_keys(by, codes) for by in selection.counters}
        self.queues = [QUEUE + code_bytes(codes["user"].item()) + tag(a) for a in selection.depths]
        self.counters: list[bytes] = []
        for keys in self._groups.values():
            self.counters += keys.ravel().tolist()

    def facts(self, records: list[bytes] | None, cold: list[bytes] | None = None) -> Facts:
        """Without records, the facts are those of a user and items that were never seen."""
        records = records or [b""] * (len(self.queues) + len(self.counters))
        now = time.time() if self._at is None else self._at
        recent = {
            action: _recent(records[at], cold[at] if cold else b"", depth, self._at)
            for at, (action, depth) in enumerate(self._selection.depths.items())
        }
        totals: dict[str, Array] = {}
        start = len(self.queues)
        for by, keys in self._groups.items():
            counters = self._selection.counters[by]
            series = np.array([counter.series for counter in counters.values()], np.uint32)
            starts = np.array([window_start(now, c.window) for c in counters.values()])
            found = window_totals(records[start : start + keys.size], series, starts, self._at)
            totals |= {name: found[at].reshape(keys.shape) for at, name in enumerate(counters)}
            start += keys.size
        return Facts(now, totals, recent)


def _recent(record: bytes, cold: bytes, depth: int, until: float | None) -> Recent:
    queue = read_queue(cold + record).unique() if cold else read_queue(record)
    end = None if until is None else queue.times.searchsorted(until, "right")
    latest, entries = queue.entries[:end][-depth:], np.zeros(depth, CELL)
    entries[: len(latest)] = latest[::-1]
    filled = np.zeros(depth, bool)
    filled[: len(latest)] = True
    return Recent(entries.view(ENTRY), filled, queue.texts, lambda n: queue.carried(n, entries))
