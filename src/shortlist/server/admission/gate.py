"""The one admission rule, which every face applies at a request's headers.

A request gets a ticket, or is refused before its body is read. The ticket stands for a place among
`--max-queue` requests, a share of `--max-queue-bytes`, and a turn on the event loop.

The loop serves in rounds of about two milliseconds, and reads its sockets between them. So a
backlog forms here, where it can be measured, and not in the kernel's buffers.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from time import monotonic, thread_time

from shortlist.errors import OverloadedError
from shortlist.monitoring import GaugeMetric
from shortlist.server.settings import Settings

OVERLOADED = "the server is overloaded; try again later, or elsewhere"

_ROUND_SECONDS = 0.002
_WAIT_SHARE = 0.5
"""Of the time to its deadline, how much a request may expect to wait."""
_NO_QUEUE = 4
"""So few requests ahead are no backlog, whatever the estimate of their cost."""
_LONG_STREAK = 3
_STALLED_SECONDS = 0.05
_SHEDDING_SECONDS = 1.0
_TIGHT_SECONDS, _TIGHT_WAIT_SECONDS = 2.0, 0.004
"""Once many requests are being refused, a long queue helps nobody, and its messages fall out of
the processor's caches. So it is kept short for a while, and then allowed to grow again."""
_LEAST_PATIENCE_SECONDS = 0.02

_QUEUED = GaugeMetric("queued_requests", "Requests that were admitted and are not answered yet.")
_QUEUED_BYTES = GaugeMetric("queued_bytes", "The size of those requests, and of unsent replies.")


class Backlog:
    """The work that one scoring thread has before it."""

    length = 0
    seconds = 0.0


class Sender:
    """What the gate remembers of one connection."""

    backlog: Backlog | None = None
    """Of the thread that its latest request went to, if that was long."""
    streak = 0
    """How many of its requests in a row went there."""


class Ticket:
    __slots__ = ("arrived", "backlog", "deadline", "placed", "received", "sender", "size", "worked")

    def __init__(self, sender: Sender, arrived: float, deadline: float | None) -> None:
        self.sender, self.arrived, self.deadline = sender, arrived, deadline
        self.size = 0
        """The bytes that are reserved for it."""
        self.received = 0
        """The bytes that have come. The face keeps this up to date."""
        self.worked = False
        self.backlog: Backlog | None = None
        """Of the thread that its work went to. The scheduler sets both."""
        self.placed = True
        """Whether it counts as queued. A request whose sender stalls gives up its place."""


TICKET: ContextVar[Ticket] = ContextVar("ticket")
"""Of the request that is being served."""


class Gate:
    """Make and call it on the event loop."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._loop = settings, asyncio.get_running_loop()
        self._queued, self._queued_bytes = _QUEUED.cell(), _QUEUED_BYTES.cell()
        self._places = self._bytes = 0
        self._few = min(_NO_QUEUE, settings.max_queue - 1)
        self._receiving: dict[Ticket, None] = {}
        """Oldest first."""
        self._checked_at = 0.0
        """When they were last looked through for stalled ones."""
        self._waiting: deque[Callable[[], float | None]] = deque()

        self.shedding_until = 0.0
        """Until then the server counts as overloaded, since it has just refused a request."""
        self._refusals, self._tight_until, self._few_waiting = 0.0, 0.0, _NO_QUEUE
        self._give_ups, self._gave_up_at, self._patience = 0.0, 0.0, settings.max_queue_seconds

        self.pace = 1e-4
        """The loop's seconds for one request, reading and writing included."""
        self._paced = 20.0
        """How many requests that average stands for."""
        self._spent, self._started, self._round_due = 0.0, 0, False
        self._round_at, self._round_cpu = monotonic(), thread_time()

    def admit(self, sender: Sender, now: float, deadline: float | None) -> Ticket | None:
        """None if the request would wait too long. Every ticket must be released."""
        if self._places > self._few and self.refuses(sender, now, deadline):
            return None
        ticket = Ticket(sender, now, deadline)
        self._receiving[ticket] = None
        self._places += 1
        self._queued[0] = self._places
        return ticket

    @property
    def waiting(self) -> int:
        """The requests that have come whole, and wait for their turn."""
        return len(self._waiting)

    def refuses(self, sender: Sender, now: float, deadline: float | None) -> bool:
        if now > self._checked_at + _STALLED_SECONDS / 5:
            self._checked_at = now
            if self._is_full(sender, now, deadline):
                self._drop_stalled(now)
        if now > self._tight_until or len(self._waiting) <= self._few_waiting:
            full = self._is_full(sender, now, deadline)
            self._refusals = 0.99 * self._refusals + 0.01 * full
            if not full:
                return False
            if self._refusals > 0.3:
                self._refusals, self._tight_until = 0.0, now + _TIGHT_SECONDS
        self.shedding_until = now + _SHEDDING_SECONDS
        return True

    def longest_wait(self, now: float, deadline: float | None) -> float:
        most = self._settings.max_queue_seconds
        if deadline is not None:
            share = (deadline - now) * _WAIT_SHARE
            return share if share < most else most
        # What callers were last seen to bear grows again, until they give up anew.
        return min(most, self._patience * (1 + max(now - self._gave_up_at, 0.0) / 5))

    def _is_full(self, sender: Sender, now: float, deadline: float | None) -> bool:
        if self._places <= self._few or self._places >= self._settings.max_queue:
            return self._places > self._few
        ahead = len(self._receiving) + len(self._waiting)
        if (backlog := sender.backlog) and backlog.length and sender.streak >= _LONG_STREAK:
            wait = backlog.seconds * (1 + ahead / backlog.length)
        else:
            wait = ahead * self.pace if ahead > _NO_QUEUE else 0.0
        return wait > self.longest_wait(now, deadline)

    def _drop_stalled(self, now: float) -> None:
        """Slow senders keep only the bytes that they have sent, so they cannot shut others out."""
        oldest = now - _STALLED_SECONDS
        if self._round_at > oldest:  # The loop is busy, so they may be waiting for us.
            oldest -= 2 * self._settings.max_queue_seconds
        while self._receiving and (ticket := next(iter(self._receiving))).arrived < oldest:
            del self._receiving[ticket]
            self.count_bytes(ticket.received - ticket.size)
            ticket.size, ticket.placed = ticket.received, False
            self._places -= 1

    def reserve(self, ticket: Ticket, size: int) -> None:
        """Raise the ticket's bytes to `size`. Large requests leave some room for small ones."""
        most = self._settings.max_queue_bytes - size - size // 4
        if self._bytes - ticket.size > most:
            self._drop_stalled(monotonic())
            if self._bytes - ticket.size > max(most, 0):
                self.shedding_until = monotonic() + _SHEDDING_SECONDS
                raise OverloadedError(OVERLOADED)
        self._bytes += size - ticket.size
        self._queued_bytes[0], ticket.size = self._bytes, size

    def count_bytes(self, change: int) -> None:
        """For bytes that cannot be refused, such as a reply that its caller is slow to read."""
        self._bytes += change
        self._queued_bytes[0] = self._bytes

    def release(self, ticket: Ticket) -> None:
        if ticket.worked and (ticket.backlog or ticket.sender.backlog):
            sender = ticket.sender
            sender.streak = sender.streak + 1 if sender.backlog is ticket.backlog else 1
            sender.backlog = ticket.backlog
        self._receiving.pop(ticket, None)
        self._places -= ticket.placed
        self._bytes -= ticket.size
        ticket.size, ticket.placed = 0, False
        self._queued[0], self._queued_bytes[0] = self._places, self._bytes

    def learn_patience(self, gave_up_after: float | None) -> None:
        """HTTP headers carry no deadline. If many callers give up, their time stands in for it."""
        self._give_ups = 0.9 * self._give_ups + 0.1 * (gave_up_after is not None)
        if gave_up_after is not None and self._give_ups > 0.3:
            self._patience = max(gave_up_after, _LEAST_PATIENCE_SECONDS) * _WAIT_SHARE
            self._gave_up_at = monotonic()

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
            self._few_waiting = max(_NO_QUEUE, int(_TIGHT_WAIT_SECONDS / self.pace))
        self._spent, self._started, self._round_at, self._round_cpu = 0.0, 0, now, cpu
