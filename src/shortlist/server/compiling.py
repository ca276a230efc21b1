"""Compiles a trainer's file in a child process, once for all workers.

Compiling is seconds of Python that would hold the serving process's interpreter lock, and the
compiler's memory would stay with it.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

from shortlist.errors import ModelError, ShortlistError
from shortlist.server.layout import Source

_REFUSED = 3
_NICENESS = 10


class Compiled:
    """Bundles in a folder that the workers share."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def bundle(self, source: Source, file: Path, *, urgent: bool) -> Path:
        """Unless it is `urgent`, the child gives way to serving."""
        place = self._place(source)
        place.mkdir(parents=True, exist_ok=True)
        with (place / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (place / "bundle").exists():
                _compile_apart(file, place / "bundle", 0 if urgent else _NICENESS)
        return place / "bundle"

    def discard(self, source: Source) -> None:
        shutil.rmtree(self._place(source), ignore_errors=True)

    def _place(self, source: Source) -> Path:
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
