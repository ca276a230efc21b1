"""The keys that one request reads from a store, and how their records become facts."""

from collections.abc import Mapping

import numpy as np

from shortlist.features.declarations import By, Selection
from shortlist.features.state.keys import QUEUE, code_bytes, counter_keys, tag
from shortlist.features.state.queues import CELL, ENTRY, read_queue
from shortlist.features.state.totals import Windows
from shortlist.features.values import Facts, Recent
from shortlist.inputs.frame import Array


class LookupPlan:
    """What is the same for every lookup of some features."""

    def __init__(self, selection: Selection) -> None:
        self.selection = selection
        self.windows = {by: Windows(found.values()) for by, found in selection.counters.items()}
        self.actions = [(tag(action), action, n) for action, n in selection.depths.items()]


class Lookup:
    def __init__(
        self,
        plan: LookupPlan,
        codes: Mapping[str, Array],
        known: Mapping[By, Mapping[str, Array]] | None = None,
    ) -> None:
        """A code without an axis holds for all candidates. `known` totals need no reading."""
        self._plan, self._known = plan, known or {}
        self._groups = {by: counter_keys(by, codes) for by in plan.windows if by not in self._known}
        user = QUEUE + code_bytes(codes["user"].item()) if plan.actions else b""
        self.queues = [user + meaning for meaning, _, _ in plan.actions]
        self.counters: list[bytes] = []
        for keys in self._groups.values():
            self.counters += keys.ravel().tolist()

    def facts(
        self, records: list[bytes] | None, cold: list[bytes] | None, now: float, past: bool = False
    ) -> Facts:
        """Without records, the facts are those of a user and items that were never seen.

        If `now` is in the `past`, later events are left out.
        """
        records = records or [b""] * (len(self.queues) + len(self.counters))
        until, start = now if past else None, len(self.queues)
        recent = {
            action: _recent(records[at], cold[at] if cold else b"", depth, until)
            for at, (_, action, depth) in enumerate(self._plan.actions)
        }
        totals: dict[str, Array] = {}
        for known in self._known.values():
            totals.update(known)
        for by, keys in self._groups.items():
            windows, names = self._plan.windows[by], self._plan.selection.counters[by]
            found = windows.totals(records[start : start + keys.size], windows.starts(now), until)
            totals.update(zip(names, found if keys.ndim else found[:, 0], strict=True))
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
