"""Bundles that hold the same large file share it by a hard link, on disk and so in memory."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from shortlist.runtime.bundle.mapping import HUGE_PAGE

LEAST_BYTES = 1 << 18
"""A smaller file is not worth tying two bundles together."""


def link_or_copy(source: Path, target: Path) -> None:
    if not _link(source, target):
        copy_file(source, target)


def copy_file(source: Path, target: Path) -> None:
    with source.open("rb") as reading, target.open("wb") as writing:
        shutil.copyfileobj(reading, writing, HUGE_PAGE)


def link_equal(file: Path, others: Iterable[Path], target: Path) -> bool:
    """Make `target` a link to one of `others` that has the bytes of `file`, if any has."""
    size = file.stat().st_size
    for other in others if size >= LEAST_BYTES else ():
        # Another bundle may be unreadable, or go away meanwhile.
        with suppress(OSError):
            spare = target.with_name(f"{target.name}.link")
            # The link is what gets compared, since `other` could be replaced after a comparison.
            if other.stat().st_size == size and _equal(file, other, 1) and _link(other, spare):
                try:
                    if _equal(file, spare, size):
                        spare.replace(target)
                        return True
                finally:
                    spare.unlink(missing_ok=True)
    return False


def _link(source: Path, target: Path) -> bool:
    """A shared file becomes read-only, because a write into it would reach every bundle."""
    status = source.stat()
    if status.st_size < LEAST_BYTES:
        return False
    try:
        os.link(source, target)
    except OSError:
        return False
    with suppress(OSError):
        target.chmod(status.st_mode & ~0o222)
    return True


def _equal(one: Path, other: Path, size: int) -> bool:
    """Compares at least the first `size` bytes."""
    if one.samefile(other):
        return True
    with one.open("rb") as first, other.open("rb") as second:
        pieces = range(0, size, LEAST_BYTES)
        return all(first.read(LEAST_BYTES) == second.read(LEAST_BYTES) for _ in pieces)
