"""An LMDB database in a folder, which all processes of one machine map into memory."""

import errno
import os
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
        try:
            folder.resolve().mkdir(0o700, parents=True, exist_ok=True)
            self.environment: Any = lmdb.open(
                str(folder), LARGEST_FILE, mode=0o600, readahead=False, max_readers=1024
            )
            self.environment.reader_check()
            self.environment.begin().abort()
        except (OSError, lmdb.Error) as error:
            advice = "give --state a folder that can be written"
            if os.strerror(errno.EAGAIN) in str(error):
                advice = (
                    f"a process in another container has it open under the same process id "
                    f"({os.getpid()}), which LMDB cannot tell apart; put the containers in one "
                    "PID namespace, or give --state a Valkey URL"
                )
            raise InputError(f"cannot open the state in {folder}: {error}; {advice}") from None

    @contextmanager
    def begin(self, write: bool = False) -> Iterator[Any]:
        """A transaction of py-lmdb, whose failures are raised as UnavailableError."""
        try:
            with self.environment.begin(write=write) as transaction:
                yield transaction
        except lmdb.Error as error:
            raise self.failure(error) from None

    def failure(self, error: Exception) -> UnavailableError:
        return UnavailableError(f"the feature store {self.folder} failed: {error}")

    def close(self) -> None:
        self.environment.close()
