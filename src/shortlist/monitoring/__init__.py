"""Metrics that any part of Shortlist can declare. A server shows their sums over its workers.

    FAILURES = CounterMetric("log_write_failures", "Writes to a log that failed.", "log")
    FAILURES.add(1, "events")        # shortlist_log_write_failures_total{log="events"}

Outside a server they are counted in the same way, and nothing shows them.
"""

from itertools import chain
from typing import ClassVar

from shortlist.monitoring.board import BOARD, Key, Lifetime

MAX_SERIES = 500
"""Of one metric. Further label values are all counted as "other"."""


class _Metric:
    kind: ClassVar[str]
    lifetime: ClassVar[Lifetime]

    def __init__(self, name: str, description: str, *labels: str) -> None:
        """`name` is shown after `shortlist_`, and a counter's gets the suffix `_total`."""
        self._name, self._description, self._labels = name, description, labels
        self._cells: dict[tuple[str, ...], memoryview[float]] = {}

    def add(self, amount: float = 1, *labels: str) -> None:
        """Safe on any thread. Adding 0 makes the series appear, so that alerts see its rise."""
        self.cell(*labels)[0] += amount

    def cell(self, *labels: str) -> "memoryview[float]":
        """This process's value at index 0, for code that cannot afford a call: `cell[0] += 1`."""
        cell = self._cells.get(labels)
        if cell is None:
            if len(self._cells) >= MAX_SERIES:
                labels = ("other",) * len(labels)
            cell = self._cells.get(labels) or BOARD.open(self._key(labels), 1, self.lifetime)
            self._cells[labels] = cell
        return cell

    def _key(self, values: tuple[str, ...]) -> Key:
        pairs = zip(self._labels, values, strict=True)
        return self.kind, self._name, self._description, *chain.from_iterable(pairs)


class CounterMetric(_Metric):
    """A total that only rises. It outlives the worker that counted."""

    kind, lifetime = "counter", Lifetime.SERVER


class GaugeMetric(_Metric):
    """A present amount, such as a queue's length. A worker's part of it ends with the worker."""

    kind, lifetime = "gauge", Lifetime.WORKER

    def set(self, value: float, *labels: str) -> None:
        self.cell(*labels)[0] = value
