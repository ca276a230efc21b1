"""Where records are kept. A record only grows by appending, so writers never wait for each other.

A store knows that a key may belong to a user, and nothing of what a record means.
"""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

from shortlist.features.declarations import Declarations
from shortlist.features.state.stores.writes import LogRows, Write
from shortlist.inputs.frame import Array
from shortlist.stores import open_valkey
from shortlist.stores.places import is_url

Compact = Callable[[list[bytes], list[bytes]], list[bytes]]
"""From keys and their records to shorter records that mean the same."""


class Store(Protocol):
    """Safe to use from several threads and processes. Every failure is an UnavailableError."""

    local: bool
    """Whether a read is a look into memory, which never waits for a writer or a network."""

    def read(self, queues: Sequence[bytes], counters: Sequence[bytes] = ()) -> list[bytes]:
        """The record of each key, those of `queues` first, and empty where there is none."""

    def changed_keys(self) -> list[Array] | None:
        """The keys that were appended to since the last call, or None if the store cannot tell."""

    def append(self, write: Write, compact: Compact) -> Array:
        """Appends the cells of the events whose ids are new, and says which those are.

        After a failure or a crash, writing the events again leaves each cell appended once, and
        each event's log row waiting once.
        """

    def replace(
        self, keys: Sequence[bytes], old: Sequence[bytes], new: Sequence[bytes], lifetime: float = 0
    ) -> list[bool]:
        """Puts `new` in place of `old` in each record that starts with it, and says in which.

        Without a `lifetime` in seconds, a record keeps the one that it has.
        """

    def erase(self, user: int) -> None:
        """Removes all records of the user with this code."""

    def queues(self) -> Iterator[list[bytes]]:
        """The keys of all session queues, a few at a time. One may come twice, or have expired."""

    def unlogged(self, log: str, size: int) -> list[LogRows]:
        """About `size` bytes of the oldest rows that wait for this event log."""

    def logged(self, log: str, tokens: Sequence[bytes]) -> None:
        """Drops the rows with these tokens, now that the log has them."""

    def sweep(self, compact: Compact) -> Iterator[None]:
        """Tidies up in short steps: frees what has expired, and finishes dead writers' work."""

    def close(self) -> None: ...


def open_store(place: str, declarations: Declarations) -> Store:
    """A folder, or a URL of Valkey or Redis. State of format 1 is converted."""
    if is_url(place):
        nodes = open_valkey(place)
        from shortlist.features.state.stores.remote import RemoteStore

        return RemoteStore(nodes, declarations)
    from shortlist.features.state.stores.embedded import EmbeddedStore

    return EmbeddedStore(Path(place), declarations)
