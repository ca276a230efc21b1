"""Tells files that are at rest from files that are being copied or edited."""

from pathlib import Path

from shortlist.server.repository.listing import Snapshot


class StabilityCheck:
    """A path has settled when two looks in a row find it the same. Its absence settles too."""

    def __init__(self) -> None:
        self.waiting = False
        """Whether anything had not settled at this look."""
        self._before: dict[Path, Snapshot] = {}
        self._now: dict[Path, Snapshot] = {}
        self._trusting = False

    def look_again(self, *, trusting: bool) -> None:
        """A `trusting` look takes everything as it finds it."""
        self._before, self._now = self._now, {}
        self._trusting, self.waiting = trusting, False

    def settled(self, path: Path) -> Snapshot | None:
        """The answer holds until the next look."""
        if path not in self._now:
            self._now[path] = Snapshot.of(path)
        if self._trusting or self._now[path] == self._before.get(path):
            return self._now[path]
        self.waiting = True
        return None
