"""The temporary folder that a server's workers share."""

import fcntl
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "shortlist-"
_CLAIM = "server.lock"
"""Locked for as long as the folder's server lives."""

Workspace = Path


@contextmanager
def workspace() -> Iterator[Path]:
    _remove_abandoned()
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as folder,
        Path(folder, ".claim").open("w") as claim,
    ):
        # It gets its name only once it is locked, or another server could take it for abandoned.
        fcntl.flock(claim, fcntl.LOCK_EX)
        Path(claim.name).rename(Path(folder, _CLAIM))
        yield Path(folder)


def _remove_abandoned() -> None:
    """A killed server leaves its copies of the id tables, and a crash loop would fill the disk."""
    for path in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_CLAIM}"):
        with suppress(OSError), path.open("r+") as claim:
            fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(path.parent)
