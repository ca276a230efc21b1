"""Under overload, lets admitted calls send their messages only shortly before their turn.

Messages that wait in memory fall out of the processor's caches, and then cost a third more.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from time import monotonic

from shortlist.server.admission.gate import Gate

_TICK_SECONDS = 0.001
_HASTE = 0.7
"""Invitations go out this share of the loop's pace apart, so that it is never left idle."""


class Invitations:
    """They are paced by the clock, and not by arrivals, so a distant caller is not slowed."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._calls: deque[Callable[[], bool]] = deque()
        self._next_at, self._ticking = 0.0, False

    def add(self, invite: Callable[[], bool]) -> None:
        """`invite` lets the call send, and returns False if it no longer needs to."""
        self._calls.append(invite)
        if not self._ticking:
            self._tick()

    def _tick(self) -> None:
        gate, calls, now = self._gate, self._calls, monotonic()
        self._next_at = max(self._next_at, now - 3 * _TICK_SECONDS)
        if gate.waiting * gate.pace < _TICK_SECONDS:
            while calls and self._next_at < now:
                self._next_at += _HASTE * gate.pace * calls.popleft()()
        self._ticking = bool(calls)
        if calls:
            asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)
