"""Where records are kept. A store holds bytes by key and knows nothing of features."""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from shortlist.errors import InputError

FORMAT = 1
"""Of the keys and of all records under them."""


class Transaction(Protocol):
    def read(self, keys: Sequence[bytes]) -> list[bytes]:
        """As `Store.read`. A key that this transaction has written may not be read."""

    def write(self, keys: Sequence[bytes], values: Sequence[bytes], lifetime: float) -> None:
        """The keys vanish `lifetime` seconds from now. An empty value removes its key."""


class Store(Protocol):
    """Safe to use from several threads and processes. Every failure is an UnavailableError."""

    local: bool
    """Whether a read is a look into memory, which never waits for a writer or a network."""

    def read(self, keys: Sequence[bytes]) -> list[bytes]:
        """The value of each key, all as of one moment, and empty where there is none."""

    def transaction(self) -> AbstractContextManager[Transaction]:
        """Runs alone among all writers. Its writes are kept all together or not at all."""

    def scan(self, prefix: bytes) -> Iterator[list[bytes]]:
        """The keys that start with this, a few at a time. One may come twice, or have expired."""

    def sweep(self) -> Iterator[None]:
        """Give back the room of expired keys, in short steps."""

    def close(self) -> None: ...


def open_store(place: str) -> Store:
    """A folder, or a URL of Valkey or Redis."""
    scheme, found, _ = place.partition("://")
    if not found:
        if re.fullmatch(r"[^/]+:[0-9]+(/[0-9]+)?", place):
            # As a folder, it would give each server a state of its own in silence.
            raise InputError(
                "expected a folder or a URL, found HOST:PORT; write redis:// before it, "
                "or ./ if it is a folder"
            )
        from shortlist.features.state.stores.embedded import EmbeddedStore

        return EmbeddedStore(Path(place))
    if scheme not in ("redis", "rediss", "valkey", "valkeys", "unix"):
        raise InputError(
            f"expected a folder, or a URL with redis, rediss, valkey, valkeys or unix, "
            f"found {scheme[:20]}://"
        )
    try:
        from shortlist.features.state.stores.remote import RemoteStore
    except ModuleNotFoundError:
        raise InputError("a state URL needs `pip install 'shortlist[valkey]'`") from None
    return RemoteStore(place)
