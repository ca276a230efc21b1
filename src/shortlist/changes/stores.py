"""Where the change log is kept: named records in an LMDB folder, or in one hash of a Valkey."""

import os
import random
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Protocol

from shortlist.errors import InputError, OverloadedError, UnavailableError
from shortlist.stores import open_valkey
from shortlist.stores.places import is_url

if TYPE_CHECKING:
    from shortlist.stores.lmdb_folder import LmdbFolder

HEAD = b"head"
Writes = Mapping[bytes, bytes]
"""An empty value removes its record."""

_KEY = b"shortlist:changes"
_PATIENCE_SECONDS = 10
# The first line makes a server that is out of memory or read-only refuse the script before it
# starts, and not halfway.
_WRITE_IF_UNCHANGED = """#!lua
if (redis.call('HGET', KEYS[1], 'head') or '') ~= ARGV[1] then return 0 end
for i = 2, #ARGV, 2 do
  if ARGV[i + 1] == '' then redis.call('HDEL', KEYS[1], ARGV[i])
  else redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1]) end
end
return 1
"""


class RecordStore(Protocol):
    """Safe to use from several threads and processes. Every failure is an UnavailableError."""

    def read(self, names: Sequence[bytes]) -> list[bytes]:
        """All as of one moment, and empty where there is no such record."""

    def write(self, decide: Callable[[bytes], Writes]) -> None:
        """Write all or none of what `decide` makes of the record HEAD. It may be asked again."""

    def close(self) -> None: ...


def open_records(place: str) -> RecordStore:
    return _ValkeyRecords(place) if is_url(place) else _LmdbRecords(Path(place, "changes"))


class _LmdbRecords:
    """The folder is made by the first write, so a server that takes no changes needs none."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, Lock()
        self._folder: LmdbFolder | None = None

    def read(self, names: Sequence[bytes]) -> list[bytes]:
        if self._folder is None and not os.path.exists(self._path):  # noqa: PTH110
            return [b""] * len(names)
        with self._opened().begin() as transaction:
            return [transaction.get(name, b"") for name in names]

    def write(self, decide: Callable[[bytes], Writes]) -> None:
        with self._opened().begin(write=True) as transaction:
            for name, value in decide(transaction.get(HEAD, b"")).items():
                if value:
                    transaction.put(name, value)
                else:
                    transaction.delete(name)

    def _opened(self) -> "LmdbFolder":
        with self._lock:
            if self._folder is None:
                from shortlist.stores.lmdb_folder import LmdbFolder

                try:
                    self._path.parent.resolve().mkdir(0o700, parents=True, exist_ok=True)
                    self._folder = LmdbFolder(self._path)
                except (InputError, OSError) as error:
                    raise UnavailableError(f"cannot keep changes: {error}") from None
            return self._folder

    def close(self) -> None:
        if self._folder is not None:
            self._folder.close()


class _ValkeyRecords:
    def __init__(self, url: str) -> None:
        self._nodes = open_valkey(url)

    def read(self, names: Sequence[bytes]) -> list[bytes]:
        return [value or b"" for value in self._nodes.call(_KEY, "HMGET", _KEY, *names)]

    def write(self, decide: Callable[[bytes], Writes]) -> None:
        give_up = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < give_up:
            (head,) = self.read([HEAD])
            pairs = [part for pair in decide(head).items() for part in pair]
            if self._nodes.call(
                _KEY, "EVAL", _WRITE_IF_UNCHANGED, 1, _KEY, head, *pairs, write=True
            ):
                return
            time.sleep(random.uniform(0, 0.001))
        raise OverloadedError("the state store is busy with other changes; send these later")

    def close(self) -> None:
        self._nodes.close()
