"""Gives admitted requests their turns on the event loop, and measures what one costs it.

The loop serves in rounds of about two milliseconds, and reads its sockets between them. So a
backlog forms here, where it can be measured, and not in the kernel's buffers.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from time import monotonic, thread_time

from shortlist.server.admission.tickets import Ticket

_ROUND_SECONDS = 0.002


class Rounds:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._receiving: dict[Ticket, None] = {}
        """The requests whose bodies are on their way, oldest first."""
        self._waiting: deque[Callable[[], float | None]] = deque()
        self.pace = 1e-4
        """The loop's seconds for one request, reading and writing included."""
        self._paced = 20.0
        """How many requests that average stands for."""
        self._spent, self._started, self._round_due = 0.0, 0, False
        self._round_at, self._round_cpu = monotonic(), thread_time()

    @property
    def waiting(self) -> int:
        """The requests that have come whole, and wait for their turn."""
        return len(self._waiting)

    def has_turn(self, ticket: Ticket) -> bool:
        """Call it once the body is there. If it is false, pass a function to `wait_for_turn`."""
        self._receiving.pop(ticket, None)
        if self._waiting or self._spent >= _ROUND_SECONDS:
            return False
        self._started += 1
        return True

    def wait_for_turn(self, start: Callable[[], float | None]) -> None:
        """`start` returns None if the request is gone, or else the seconds it has yet to spend."""
        self._waiting.append(start)

    async def turn(self, ticket: Ticket) -> None:
        """The same two steps, for a task."""
        if self.has_turn(ticket):
            return
        woken: asyncio.Future[None] = self._loop.create_future()

        def wake() -> float | None:
            if woken.cancelled():
                return None
            woken.set_result(None)
            return max(self.pace, ticket.size * 1e-9)

        self._waiting.append(wake)
        await woken

    def spend(self, seconds: float) -> None:
        """The loop has just worked this long on a request."""
        self._spent += seconds
        if self._spent >= _ROUND_SECONDS and not self._round_due:
            self._round_due = True
            self._loop.call_soon(self._next_round)

    def _next_round(self) -> None:
        self._learn_pace()
        waiting, promised = self._waiting, 0.0
        try:
            while waiting and self._spent + promised < _ROUND_SECONDS:
                if (to_come := waiting.popleft()()) is not None:
                    promised += to_come
                    self._started += 1
        finally:
            self._round_due = bool(waiting) or self._spent >= _ROUND_SECONDS
            if self._round_due:
                self._loop.call_soon(self._next_round)

    def _learn_pace(self) -> None:
        """While the loop is busy, the clock also shows what `spend` misses, such as reading."""
        now, cpu = monotonic(), thread_time()
        seconds, passed = self._spent, now - self._round_at
        if self._waiting or cpu - self._round_cpu > passed / 2:
            seconds = min(passed, 5 * seconds)
        if self._started:
            # One stall, or one costly request, must not get the next burst refused.
            seconds = min(seconds, 8 * self.pace * self._started)
            earlier = 0.9 * self._paced
            self._paced = earlier + self._started
            self.pace = (self.pace * earlier + seconds) / self._paced
        self._spent, self._started, self._round_at, self._round_cpu = 0.0, 0, now, cpu
