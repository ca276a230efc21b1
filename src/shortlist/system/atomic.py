"""Writes a file or a folder so that it appears whole or not at all, even across a power cut."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from glob import escape
from pathlib import Path

_SUFFIX = ".partial"


@contextmanager
def replacing(target: Path, *, durable: bool = True) -> Iterator[Path]:
    """A hidden path, at which the block makes the file or folder that then becomes `target`.

    If the block fails, `target` stays as it was. What a killed writer left is removed by the next
    one. `durable=False` skips the wait for the disk, for output that can be made again.
    """
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with _work_folder(target) as work:
        new = work / "new"
        yield new
        if durable:
            flush(*new.rglob("*"), new)
        if new.is_dir() and target.is_dir():
            _swap_folders(new, target, work / "old")
        else:
            if target.is_file():
                shutil.copymode(target, new)
            new.replace(target)
        if durable:
            flush(target.parent)


def flush(*paths: Path) -> None:
    """Wait until these files, or the listings of these folders, are on the disk."""
    for path in paths:
        with _opened(path) as descriptor:
            os.fsync(descriptor)


def _swap_folders(new: Path, target: Path, old: Path) -> None:
    """No portable call replaces a folder that holds files, so for an instant there is none."""
    target.rename(old)
    try:
        new.rename(target)
    except BaseException:
        old.rename(target)
        raise


@contextmanager
def _work_folder(target: Path) -> Iterator[Path]:
    """A hidden folder beside `target`, locked for as long as its writer lives."""
    prefix = f".{target.name[:60]}."
    remove_leftovers(target)
    with (
        tempfile.TemporaryDirectory(_SUFFIX, prefix, target.parent) as work,
        _opened(Path(work)) as descriptor,
    ):
        with suppress(OSError):  # Some network file systems cannot lock a folder.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            Path(work, "target").symlink_to(target.name)
        yield Path(work)


def remove_leftovers(target: Path) -> None:
    """Remove what killed writers of `target` left, and put back a folder that one had moved."""
    for work in target.parent.glob(f".{escape(target.name[:60])}.*{_SUFFIX}"):
        with suppress(OSError), _opened(work) as descriptor:
            # The link is made under the lock, so a folder without one may have a live writer.
            if (work / "target").readlink().name == target.name:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if (work / "old").exists() and not target.exists():
                    (work / "old").rename(target)
                shutil.rmtree(work)


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
