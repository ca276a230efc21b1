"""Tells lasting changes to the repository from copies, edits and outages that are under way."""

import math
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, TypeVar

from shortlist.errors import ShortlistError
from shortlist.server.repository.listing import Snapshot

T = TypeVar("T")


@dataclass(frozen=True)
class LastGood(Generic[T]):
    """What a file of settings said when it could last be read."""

    value: T | None = None
    """None if there is no such file, or if it was never good."""
    snapshot: Snapshot | None = None
    problem: str = ""
    """Why the file as it is now cannot be used."""
    known: bool = False
    """Whether the file has ever been good or absent."""


class Observer:
    """Remembers since when each fact has held, for as long as every look finds it again."""

    def __init__(self, settle_seconds: float, removal_seconds: float) -> None:
        self.next_look = math.inf
        """When something that was too new at this look will have lasted, by `time.monotonic`."""
        self._settle_seconds, self._removal_seconds = settle_seconds, removal_seconds
        self._earlier: dict[Hashable, float] = {}
        self._since: dict[Hashable, float] = {}
        self._snapshots: dict[Path, Snapshot] = {}
        self._now, self._trusting = 0.0, False
        self._refilling: Path | None = None
        self._expecting = False

    def look_again(self, *, trusting: bool) -> None:
        """A `trusting` look takes everything as it finds it."""
        if self._refilling and not self._expecting:
            self._refilling = None
        self._expecting = False
        self._earlier, self._since, self._snapshots = self._since, {}, {}
        self._now, self._trusting, self.next_look = time.monotonic(), trusting, math.inf

    def snapshot(self, path: Path) -> Snapshot:
        """The same until the next look."""
        if path not in self._snapshots:
            self._snapshots[path] = Snapshot.of(path)
        return self._snapshots[path]

    def settled(self, snapshot: Snapshot) -> bool:
        """Whether the files have stopped changing."""
        return self._lasted(snapshot, self._settle_seconds)

    def removed(self, *what: str) -> bool:
        """Whether something that this look misses has been missing for long enough to be meant."""
        progress = self._refilling and self.snapshot(self._refilling)
        meant = self._lasted((what, progress), self._removal_seconds)
        self._expecting |= not meant
        return meant

    def await_refill(self, folder: Path) -> None:
        """After it was found empty, nothing counts as removed while files still arrive in it."""
        self._refilling, self._expecting = folder, True

    def follow(self, last: LastGood[T], path: Path, read: Callable[[Path], T]) -> LastGood[T]:
        """A file that is being written, or that is wrong, leaves the last good one in force."""
        snapshot = self.snapshot(path)
        if (snapshot == last.snapshot and not last.problem) or not self.settled(snapshot):
            return last
        try:
            return LastGood(read(path), snapshot, known=True)
        except ShortlistError as error:
            return replace(last, snapshot=snapshot, problem=str(error))

    def _lasted(self, fact: Hashable, seconds: float) -> bool:
        first = -math.inf if self._trusting else self._earlier.get(fact, self._now)
        enough = self._since.setdefault(fact, first) + seconds
        if enough > self._now:
            self.next_look = min(self.next_look, enough)
        return enough <= self._now
