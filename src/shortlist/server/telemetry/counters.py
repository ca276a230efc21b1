"""The slots as the core and the scheduler still address them. `meters.Meter` replaces this."""

from bisect import bisect_left
from pathlib import Path

from shortlist.monitoring.board import BOARD, Key, Lifetime, Total
from shortlist.server.telemetry.meters import (
    ANSWERED,
    BOUNDS,
    COMPUTE,
    DOCUMENTS,
    FLAGGED,
    FRESH,
    OK,
    QUEUE,
    STATUSES,
    SUM,
    UNKNOWN,
    Meter,
    status_of,
)

__all__ = ["ANSWERED", "FLAGGED", "FRESH", "OK", "STATUSES", "UNKNOWN", "status_of"]

QUEUED, QUEUED_BYTES = range(2)


class Counters:
    def __init__(self, _: object) -> None:
        pass

    def open(self, *_: str) -> tuple["memoryview[float]", Path]:
        return Meter().slots, Path()

    def open_process(self, _: str) -> "memoryview[float]":
        return BOARD.open(("queue",), 2, Lifetime.WORKER)


def moved(totals: dict[Key, Total]) -> dict[Key, Total]:
    slots = {
        "documents": DOCUMENTS,
        "fresh_profiles": FRESH,
        "unknown_ids": UNKNOWN,
        "flagged_replies": FLAGGED,
    }
    for key, total in totals.items():
        if key[0] == "counter" and key[1] in slots:
            own = (t for k, t in totals.items() if k[:2] == ("version", key[-1]))
            total.values += sum(t.values[slots[key[1]]] for t in own)
    if queue := totals.get(("queue",)):
        for at, name in enumerate(["queued_requests", "queued_bytes"]):
            totals["gauge", name, "Queued or being scored."] = Total(queue.values[at:], 1, 0)
    return totals


def count_scored(slots: "memoryview[float]", rows: int, waited: float, took: float) -> None:
    slots[DOCUMENTS] += rows
    slots[QUEUE + bisect_left(BOUNDS, waited)] += 1
    slots[QUEUE + SUM] += waited
    slots[COMPUTE + bisect_left(BOUNDS, took)] += 1
    slots[COMPUTE + SUM] += took
