"""What the admission rule keeps for a request, a connection and a scoring thread."""

from contextvars import ContextVar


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
