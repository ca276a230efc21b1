"""Puts a new bundle in its place whole or not at all, one writer at a time."""

import errno
import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from shortlist.errors import ModelError
from shortlist.runtime.bundle import arrays
from shortlist.runtime.bundle.manifest import MANIFEST
from shortlist.runtime.bundle.sharing import link_equal
from shortlist.system.atomic import remove_leftovers, replacing

_SECTION_SUFFIXES = (".bin", ".sums")
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
"""What a file system without locks answers. A lone writer still works there."""
_LOCK = ".shortlist-lock"


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """A hidden folder that becomes `target` if the block succeeds, and vanishes if it does not.

    Other writers of `target` wait, so the block may read it and write what follows from it.
    """
    target = target.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        _clear_after_killed_writers(target.parent)
        with _locked(target, fcntl.LOCK_EX):
            remove_leftovers(target)
            _check_replaceable(target)
            with replacing(target) as new:
                new.mkdir()
                yield new
                _share_with_neighbours(new, target.parent)
                _check_replaceable(target)
    except OSError as error:
        raise ModelError(f"cannot write the bundle {target}: {error}") from error


@contextmanager
def _locked(target: Path, mode: int) -> Iterator[None]:
    path = target.with_name(f".{target.name[:200]}{_LOCK}")
    while True:
        with path.open("a") as lock:
            try:
                fcntl.flock(lock, mode)
            except OSError as error:
                if error.errno not in _NO_LOCKS:
                    raise
            # The writer before removes the file, and a lock on a removed file keeps nobody out.
            if os.fstat(lock.fileno()).st_nlink:
                try:
                    yield
                finally:
                    path.unlink(missing_ok=True)
                return


def _clear_after_killed_writers(parent: Path) -> None:
    for lock in parent.glob(f".?*{_LOCK}"):
        target = parent / lock.name[1 : -len(_LOCK)]
        with suppress(OSError), _locked(target, fcntl.LOCK_EX | fcntl.LOCK_NB):
            remove_leftovers(target)


def _share_with_neighbours(new: Path, parent: Path) -> None:
    bundles = [manifest.parent for manifest in parent.glob(f"[!.]*/{MANIFEST}")]
    for file in list(new.glob("*/*.bin")):
        if file.stat().st_nlink == 1:
            link_equal(file, (bundle / file.relative_to(new) for bundle in bundles), file)


def _check_replaceable(folder: Path) -> None:
    if folder.exists() and not (folder.is_dir() and _holds_only_a_bundle(folder)):
        raise ModelError(f"{folder} exists and holds more than a bundle; choose a new folder")


def _holds_only_a_bundle(folder: Path) -> bool:
    entries = {entry.relative_to(folder) for entry in folder.rglob("*")}
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        own = {Path(name) for name in (MANIFEST, *manifest["files"], *manifest["tables"])}
        own |= {Path(arrays.FOLDER)} if manifest.get("arrays") else set()
    except (OSError, ValueError, KeyError, TypeError):
        return not entries
    return {"format", "checksum"} <= manifest.keys() and all(
        entry.parent in own and entry.suffix in _SECTION_SUFFIXES for entry in entries - own
    )
