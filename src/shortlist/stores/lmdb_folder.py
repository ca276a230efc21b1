"""An LMDB database in a folder, which all processes of one machine map into memory."""

import errno
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import lmdb

from shortlist.errors import InputError, UnavailableError

LARGEST_FILE = 1 << 40
"""Address space only: the file grows as it is used."""


class LmdbFolder:
    """A process can open a folder once. A commit is on disk when it returns."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock, self._users, self._broken = threading.Lock(), 0, False
        try:
            folder.resolve().mkdir(0o700, parents=True, exist_ok=True)
            self._open()
        except (OSError, lmdb.Error) as error:
            advice = "give --state a folder that can be written"
            if os.strerror(errno.EAGAIN) in str(error):
                advice = (
                    f"a process in another container has it open under the same process id "
                    f"({os.getpid()}), which LMDB cannot tell apart; put the containers in one "
                    "PID namespace, or give --state a Valkey URL"
                )
            raise InputError(f"cannot open the state in {folder}: {error}; {advice}") from None

    def _open(self) -> None:
        self.environment: Any = lmdb.open(
            str(self.folder), LARGEST_FILE, mode=0o600, readahead=False, max_readers=1024
        )
        self.environment.reader_check()
        self.environment.begin().abort()

    @contextmanager
    def begin(self, write: bool = False) -> Iterator[Any]:
        """A transaction of py-lmdb, whose failures are raised as UnavailableError."""
        try:
            with self._lock:
                self._users += 1
                # After one failed write of its root page, LMDB refuses all until it is reopened.
                if self._broken and self._users == 1:
                    self.environment.close()
                    self._open()
                    self._broken = False
            with self.environment.begin(write=write) as transaction:
                yield transaction
        except lmdb.Error as error:
            self._broken |= isinstance(error, lmdb.PanicError)
            raise self.failure(error) from None
        finally:
            with self._lock:
                self._users -= 1

    def failure(self, error: Exception) -> UnavailableError:
        return UnavailableError(f"the feature store {self.folder} failed: {error}")

    def close(self) -> None:
        self._broken = False
        self.environment.close()
