"""Counts in small mapped files, so that adding is one store and any worker can report for all."""

import json
import mmap
import os
import tempfile
import time
from bisect import bisect_left
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from shortlist import errors
from shortlist.inputs.frame import Array

_REFUSALS: dict[type[BaseException], str] = {
    errors.TooLargeError: "too_large",
    errors.InputError: "invalid",
    errors.NotFoundError: "not_found",
    errors.UnauthenticatedError: "unauthenticated",
    errors.ForbiddenError: "forbidden",
    errors.OverloadedError: "overloaded",
    errors.ExpiredError: "expired",
    errors.UnavailableError: "unavailable",
    Exception: "error",
    BaseException: "cancelled",
}
STATUSES = ("ok", *_REFUSALS.values())
BOUNDS = tuple(float(f"{step}e{power}") for power in range(-5, 1) for step in (1, 2.5, 5))
"""Of the histograms' buckets, in seconds."""

# A model's slots: one per status, then these. A histogram is its buckets, then its sum.
OK = 0
DOCUMENTS, FRESH, UNKNOWN, FLAGGED, QUEUE = range(len(STATUSES), len(STATUSES) + 5)
SUM = len(BOUNDS) + 1
COMPUTE = QUEUE + SUM + 1

# A version's slots.
ANSWERED, SHADOWED, SHADOW_FAILED, SHADOW_SKIPPED, SHADOW_GAP = range(5)

# A worker's or the supervisor's slots.
PID, QUEUED, QUEUED_BYTES, RESTARTS = range(4)

_SLOTS = COMPUTE + SUM + 1


def status_of(error: BaseException) -> str:
    return next(status for kind, status in _REFUSALS.items() if isinstance(error, kind))


class Counters:
    """One process's view of the files. Each file has one writer, so nothing is locked."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def open(self, kind: str, *labels: str) -> tuple["memoryview[float]", Path]:
        """New slots. Those of a process that died stay, so totals never fall."""
        descriptor, name = tempfile.mkstemp(prefix=".", dir=self._folder)
        with os.fdopen(descriptor, "r+b", buffering=0) as file:
            file.write(bytes(8 * _SLOTS) + json.dumps(labels).encode())
            slots = memoryview(mmap.mmap(descriptor, 8 * _SLOTS)).cast("d")
        path = self._folder / f"{kind}-{os.getpid()}-{time.monotonic_ns()}"
        return slots, Path(name).rename(path)

    def open_process(self, kind: str) -> "memoryview[float]":
        slots, _ = self.open(kind)
        slots[PID] = os.getpid()
        return slots

    def read(self, kind: str) -> Iterator[tuple[tuple[str, ...], Array]]:
        for path in self._folder.glob(f"{kind}-*"):
            try:
                data = path.read_bytes()
            except FileNotFoundError:
                continue
            yield tuple(json.loads(data[8 * _SLOTS :])), np.frombuffer(data, np.float64, _SLOTS)

    def forget(self, pid: int) -> None:
        """Drop what described a dead worker's present, and keep its models' totals."""
        for kind in "worker", "version":
            for path in self._folder.glob(f"{kind}-{pid}-*"):
                path.unlink()


def count_scored(slots: "memoryview[float]", rows: int, waited: float, took: float) -> None:
    slots[DOCUMENTS] += rows
    slots[QUEUE + bisect_left(BOUNDS, waited)] += 1
    slots[QUEUE + SUM] += waited
    slots[COMPUTE + bisect_left(BOUNDS, took)] += 1
    slots[COMPUTE + SUM] += took
