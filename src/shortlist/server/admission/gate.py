"""The one admission rule, which every face applies at a request's headers.

A request gets a ticket, or is refused before its body is read. The ticket stands for a place among
`--max-queue` requests, a share of `--max-queue-bytes`, and a turn on the event loop.
"""

from time import monotonic

from shortlist.errors import OverloadedError
from shortlist.monitoring import GaugeMetric
from shortlist.server.admission.rounds import Rounds
from shortlist.server.admission.tickets import Sender, Ticket
from shortlist.server.settings import Settings

OVERLOADED = "the server is overloaded; try again later, or elsewhere"

_WAIT_SHARE = 0.5
"""Of the time to its deadline, how much a request may expect to wait."""
_NO_QUEUE = 4
"""So few requests ahead are no backlog, whatever the estimate of their cost."""
_LONG_STREAK = 3
_STALLED_SECONDS = 0.05
_SHEDDING_SECONDS = 1.0
_TIGHT_SECONDS, _TIGHT_WAIT_SECONDS = 2.0, 0.01
"""Once many requests are being refused, a long queue helps nobody, and its messages fall out of
the processor's caches. So it is kept short for a while, and then allowed to grow again."""
_LEAST_PATIENCE_SECONDS = 0.02

_QUEUED = GaugeMetric("queued_requests", "Requests that were admitted and are not answered yet.")
_QUEUED_BYTES = GaugeMetric("queued_bytes", "The size of those requests, and of unsent replies.")


class Gate(Rounds):
    """Make and call it on the event loop."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._settings = settings
        self._queued, self._queued_bytes = _QUEUED.cell(), _QUEUED_BYTES.cell()
        self._places = self._bytes = 0
        self._few = min(_NO_QUEUE, settings.max_queue - 1)
        self._checked_at = 0.0
        """When stalled senders were last looked for."""

        self.shedding_until = 0.0
        """Until then the server counts as overloaded, since it has just refused a request."""
        self._refusals, self._tight_until = 0.0, 0.0
        self._give_ups, self._gave_up_at, self._patience = 0.0, 0.0, settings.max_queue_seconds

    def admit(self, sender: Sender, now: float, deadline: float | None) -> Ticket | None:
        """None if the request would wait too long. Every ticket must be released."""
        if self._places > self._few and self.refuses(sender, now, deadline):
            return None
        ticket = Ticket(sender, now, deadline)
        self._receiving[ticket] = None
        self._places += 1
        self._queued[0] = self._places
        return ticket

    def refuses(self, sender: Sender, now: float, deadline: float | None) -> bool:
        if now > self._checked_at + _STALLED_SECONDS / 5:
            self._checked_at = now
            if self._is_full(sender, now, deadline):
                self._drop_stalled(now)
        waiting = len(self._waiting)
        if (
            now > self._tight_until
            or waiting <= _NO_QUEUE
            or waiting * self.pace < _TIGHT_WAIT_SECONDS
        ):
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
