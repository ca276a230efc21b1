"""What a server's workers share: a temporary folder, memory, and what was read at its start."""

import fcntl
import mmap
import os
import shutil
import stat
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from shortlist.errors import InputError
from shortlist.monitoring.memory import shared_memory
from shortlist.server.settings import Settings
from shortlist.stores.places import state_place
from shortlist.system.toml_files import read_text

_PREFIX = "shortlist-"
_CLAIM = "server.lock"
"""Locked for as long as the folder's server lives."""
_MEMORY_BYTES = 256 << 20
"""Of address space. Only what is written takes memory."""
SIGNAL_BYTES = 8
_claiming = threading.Lock()


@dataclass
class Workspace:
    folder: Path
    memory: int
    """A descriptor. The first `SIGNAL_BYTES` are for `signal`, and the rest for the plan."""
    workers: int
    features: str | None
    """The text of `features.toml` at the server's start, so that a new worker has the same."""
    state: str
    """The folder or URL of the state, as it was worked out at that start."""
    place: int = 0
    """This worker's number, from 0."""
    _claim: int | None = field(default=None, init=False)

    def signal(self) -> mmap.mmap:
        """A word by which the workers tell each other that profiles have changed."""
        return mmap.mmap(self.memory, SIGNAL_BYTES)

    def claim(self) -> None:
        """Mark the folder as in use, and make it again if something has cleaned it away."""
        with _claiming:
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
def workspace(settings: Settings) -> Iterator[Workspace]:
    declared = settings.path / "features.toml"
    features = read_text(declared) if declared.exists() else None
    state = state_place(settings.path, settings.state)
    try:
        _remove_abandoned()
        folder, memory = Path(tempfile.mkdtemp(prefix=_PREFIX)), shared_memory(_MEMORY_BYTES)
        work = Workspace(folder, memory, settings.workers, features, state)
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
