"""Prepares the server's own copy of a version, once for all workers.

A trainer's file is compiled in a child process. That is seconds of Python which would hold the
serving process's interpreter lock, and the compiler's memory would stay with it.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable
from pathlib import Path

from shortlist.errors import ModelError, ShortlistError
from shortlist.server.repository.listing import Snapshot

_REFUSED = 3
_NICENESS = 10


class Compiled:
    """Bundles in a folder that the workers share."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def bundle(self, source: Snapshot, file: Path, *, urgent: bool) -> Path:
        """Unless it is `urgent`, the child gives way to serving."""
        niceness = 0 if urgent else _NICENESS
        return self._once(source, lambda target: _compile_apart(file, target, niceness))

    def tables(self, source: Snapshot, bundle: Path, names: Iterable[str]) -> Path:
        """Tables are mapped, so a write to the repository's files would reach a served version."""

        def copy(target: Path) -> None:
            partial = target.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            for name in names:
                shutil.copytree(bundle / name, partial / name, copy_function=shutil.copyfile)
                (partial / name).chmod(0o700)
            partial.rename(target)

        return self._once(source, copy)

    def _once(self, source: Snapshot, make: Callable[[Path], None]) -> Path:
        place = self._place(source)
        place.mkdir(parents=True, exist_ok=True)
        with (place / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (place / "bundle").exists():
                make(place / "bundle")
        return place / "bundle"

    def discard(self, source: Snapshot) -> None:
        shutil.rmtree(self._place(source), ignore_errors=True)

    def _place(self, source: Snapshot) -> Path:
        return self._folder / hashlib.sha256(repr(source).encode()).hexdigest()


def _compile_apart(file: Path, bundle: Path, niceness: int) -> None:
    command = [sys.executable, "-P", "-m", __name__, str(file), str(bundle), str(niceness)]
    # The child ends when its input closes, which it does if this process ends first.
    theirs, ours = os.pipe()
    with os.fdopen(theirs) as lifeline, os.fdopen(ours, "w"):
        child = subprocess.run(command, stdin=lifeline, capture_output=True, check=False)
    said = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    if child.returncode == _REFUSED:
        raise ModelError(said)
    if child.returncode:
        raise ModelError(f"compiling {file} ended with status {child.returncode}: {said}")


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _main(file: str, bundle: str, niceness: str) -> None:
    os.nice(int(niceness))
    threading.Thread(target=_end_with_parent, daemon=True).start()
    from shortlist.compiler.driver import compile

    try:
        compile(file, bundle)
    except ShortlistError as error:
        print(*str(error).splitlines(), file=sys.stderr)
        sys.exit(_REFUSED)


if __name__ == "__main__":
    _main(*sys.argv[1:])
