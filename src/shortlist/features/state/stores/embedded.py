"""The default store: an LMDB file that all workers map into memory.

A value starts with the second at which it expires, big-endian, so one comparison of bytes tells
whether it is alive.
"""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import lmdb

from shortlist.errors import InputError, UnavailableError
from shortlist.features.state.stores import FORMAT

LARGEST_FILE = 1 << 40
"""Address space only: the file grows as it is used."""
_STAMP = 5
_STEP = 2000
_FORMAT_KEY = b"!format"


def _stamp(moment: float) -> bytes:
    return math.ceil(moment).to_bytes(_STAMP)


class _Transaction:
    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def read(self, keys: Sequence[bytes]) -> list[bytes]:
        # `getmulti` leaves out absent keys, and matching up the rest costs more than it saves.
        values, now = map(self._inner.get, keys), _stamp(time.time())
        return [value[_STAMP:] if value and value > now else b"" for value in values]

    def write(self, keys: Sequence[bytes], values: Sequence[bytes], lifetime: float) -> None:
        stamp = _stamp(time.time() + lifetime)
        self._inner.cursor().putmulti(zip(keys, map(stamp.__add__, values), strict=True))
        if not all(values):
            for key, value in zip(keys, values, strict=True):
                if not value:
                    self._inner.delete(key)


class EmbeddedStore:
    local = True

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            self._file = lmdb.open(
                str(folder), LARGEST_FILE, mode=0o600, readahead=False, max_readers=1024
            )
        except (OSError, lmdb.Error) as error:
            raise InputError(
                f"cannot open the feature state in {folder}: {error}; "
                "give --state a folder that can be written"
            ) from None
        self._file.reader_check()
        with self._begin(write=True) as inner:
            inner.put(_FORMAT_KEY, b"\xff" * _STAMP + b"%d" % FORMAT, overwrite=False)
            found = inner.get(_FORMAT_KEY)[_STAMP:].decode(errors="replace")
        if found != str(FORMAT):
            self.close()
            raise InputError(
                f"{folder}: expected feature state of format {FORMAT}, found {found}; "
                "upgrade Shortlist, or ingest the events into a new folder"
            )

    @contextmanager
    def _begin(self, write: bool = False) -> Iterator[Any]:
        try:
            with self._file.begin(write=write) as inner:
                yield inner
        except lmdb.Error as error:
            raise UnavailableError(f"the feature store {self._folder} failed: {error}") from None

    def read(self, keys: Sequence[bytes]) -> list[bytes]:
        with self._begin() as inner:
            return _Transaction(inner).read(keys)

    @contextmanager
    def transaction(self) -> Iterator[_Transaction]:
        with self._begin(write=True) as inner:
            yield _Transaction(inner)

    def scan(self, prefix: bytes) -> Iterator[list[bytes]]:
        start = prefix
        while True:
            # A snapshot that stayed open between steps would keep every freed page from reuse.
            with self._begin() as inner:
                cursor = inner.cursor()
                following = cursor.iternext(values=False) if cursor.set_range(start) else ()
                keys = [key for key in islice(following, _STEP) if key.startswith(prefix)]
            if not keys:
                return
            yield keys
            start = keys[-1] + b"\0"

    def sweep(self) -> Iterator[None]:
        self._file.reader_check()
        for keys in self.scan(b""):
            if expired := _unset(keys, self.read(keys)):
                with self.transaction() as transaction:
                    # Another process may have written one since.
                    expired = _unset(expired, transaction.read(expired))
                    transaction.write(expired, [b""] * len(expired), 0)
            yield

    def close(self) -> None:
        self._file.close()


def _unset(keys: Sequence[bytes], values: Sequence[bytes]) -> list[bytes]:
    return [key for key, value in zip(keys, values, strict=True) if not value]
