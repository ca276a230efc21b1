"""Valkey or Redis, shared by many servers.

Writers take turns under a lease. Popular items are in nearly every batch, so optimistic writers
would conflict, and redo their work, without end. The commit is a script that checks the lease
first, so a writer that stalled past its lease writes nothing.
"""

import math
import random
import re
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import valkey

from shortlist.errors import InputError, OverloadedError, UnavailableError
from shortlist.features.state.stores import FORMAT

LEASE_SECONDS = 5.0
TIMEOUT_SECONDS = 2.0
_PREFIX = b"shortlist:%d:" % FORMAT
_LEASE = b"shortlist:%d-writer" % FORMAT

# The first line makes a server that is out of memory or read-only refuse the script before it
# starts, and not halfway. Values are (milliseconds, bytes) in pairs after the lease's token.
_COMMIT = """#!lua
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
for i = 2, #KEYS do
  if ARGV[2 * i - 1] == '' then redis.call('DEL', KEYS[i])
  else redis.call('SET', KEYS[i], ARGV[2 * i - 1], 'PX', ARGV[2 * i - 2]) end
end
return redis.call('DEL', KEYS[1])
"""
_RELEASE = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end"


class _Transaction:
    def __init__(self, store: "RemoteStore") -> None:
        self.read = store.read
        self.keys: list[bytes] = []
        self.values: list[bytes] = []

    def write(self, keys: Sequence[bytes], values: Sequence[bytes], lifetime: float) -> None:
        pairs = [b"%d" % math.ceil(lifetime * 1000)] * (2 * len(values))
        pairs[1::2] = values
        self.keys += map(_PREFIX.__add__, keys)
        self.values += pairs


class RemoteStore:
    local = False

    def __init__(self, url: str) -> None:
        """Connects on first use, so that a server can start while the store is down."""
        try:
            parts = urlsplit(url)
            self._address = (
                f"{parts.hostname}:{parts.port or 6379}" if parts.hostname else parts.path
            )
            self._client: Any = valkey.Valkey.from_url(
                url, socket_timeout=TIMEOUT_SECONDS, socket_connect_timeout=TIMEOUT_SECONDS
            )
            self._client.connection_pool.make_connection()
        except (ValueError, TypeError):
            # The library's reason can quote the URL, and so a password.
            raise InputError("expected a URL such as redis://:PASSWORD@HOST:6379/0") from None

    def _send(self, *command: object) -> Any:
        try:
            return self._client.execute_command(*command)
        except valkey.ValkeyError as error:
            raise UnavailableError(f"the feature store {self._address} failed: {error}") from None

    def read(self, keys: Sequence[bytes]) -> list[bytes]:
        values = self._send("MGET", *map(_PREFIX.__add__, keys)) if keys else ()
        return [value or b"" for value in values]

    @contextmanager
    def transaction(self) -> Iterator[_Transaction]:
        token, transaction = self._lease(), _Transaction(self)
        try:
            yield transaction
            keys = [_LEASE, *transaction.keys]
            if not self._send("EVAL", _COMMIT, len(keys), *keys, token, *transaction.values):
                raise UnavailableError(
                    f"writing to the feature store {self._address} took over {LEASE_SECONDS:.0f} "
                    "seconds, and was dropped; send the events again"
                )
        except BaseException:
            with suppress(UnavailableError):
                self._send("EVAL", _RELEASE, 1, _LEASE, token)
            raise

    def _lease(self) -> bytes:
        token, give_up = secrets.token_bytes(16), time.monotonic() + 3 * LEASE_SECONDS
        while not self._send("SET", _LEASE, token, "NX", "PX", int(LEASE_SECONDS * 1000)):
            if time.monotonic() > give_up:
                raise OverloadedError(
                    f"the feature store {self._address} is busy with other writers"
                )
            time.sleep(random.uniform(0.0002, 0.002))
        return token

    def scan(self, prefix: bytes) -> Iterator[list[bytes]]:
        pattern, cursor = re.sub(rb"([][*?\\])", rb"\\\1", _PREFIX + prefix) + b"*", 0
        while True:
            cursor, keys = self._send("SCAN", cursor, "MATCH", pattern, "COUNT", 1000)
            yield [key[len(_PREFIX) :] for key in keys]
            if not cursor:
                return

    def sweep(self) -> Iterator[None]:
        """The server expires keys itself."""
        return iter(())

    def close(self) -> None:
        self._client.close()
