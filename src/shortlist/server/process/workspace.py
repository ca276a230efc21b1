"""The temporary folder and the memory that a server's workers share."""

import fcntl
import os
import shutil
import stat
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from shortlist.errors import InputError
from shortlist.monitoring.memory import shared_memory

_PREFIX = "shortlist-"
_CLAIM = "server.lock"
"""Locked for as long as the folder's server lives."""
_MEMORY_BYTES = 256 << 20
"""Of address space. Only what is written takes memory."""


class Workspace:
    """`memory` is a descriptor, and `place` this worker's number among them, from 0."""

    def __init__(self, folder: Path, memory: int, workers: int, place: int = 0) -> None:
        self.folder, self.memory, self.workers, self.place = folder, memory, workers, place
        self._claim: int | None = None
        self._claiming = threading.Lock()

    def claim(self) -> None:
        """Mark the folder as in use, and make it again if something has cleaned it away."""
        with self._claiming:
            if self._claim is not None and os.fstat(self._claim).st_nlink:
                return
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            found = self.folder.lstat()
            if found.st_uid != os.geteuid() or not stat.S_ISDIR(found.st_mode):
                raise PermissionError(f"{self.folder} was removed, and another user took its name")
            held, self._claim = self._claim, _lock(self.folder)
            if held is not None:
                os.close(held)


@contextmanager
def workspace(workers: int) -> Iterator[Workspace]:
    try:
        _remove_abandoned()
        work = Workspace(
            Path(tempfile.mkdtemp(prefix=_PREFIX)), shared_memory(_MEMORY_BYTES), workers
        )
        work.claim()
    except OSError as error:
        raise InputError(f"cannot write to a temporary folder: {error}; set TMPDIR") from None
    try:
        yield work
    finally:
        shutil.rmtree(work.folder, ignore_errors=True)


def _lock(folder: Path) -> int:
    # The file gets its name only once it is locked, or another server could take it for abandoned.
    if (folder / _CLAIM).exists():
        descriptor = os.open(folder / _CLAIM, os.O_RDONLY)
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        return descriptor
    descriptor, name = tempfile.mkstemp(prefix=".", dir=folder)
    fcntl.flock(descriptor, fcntl.LOCK_SH)
    Path(name).rename(folder / _CLAIM)
    return descriptor


def _remove_abandoned() -> None:
    """A killed server leaves its copies of the versions, and a crash loop would fill the disk."""
    for path in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_CLAIM}"):
        with suppress(OSError), path.open("r+") as claim:
            fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(path.parent)
