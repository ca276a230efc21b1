"""Compiles a trainer's file in a child process.

That is seconds of Python which would hold the serving process's interpreter lock, and the
compiler's memory would stay with it.
"""

import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

from shortlist.errors import ModelError, ShortlistError, UnavailableError

_REFUSED, _MAY_PASS = 3, 4
_CHECK_SECONDS = 0.1


def may_pass(error: BaseException | None) -> bool:
    """Whether the machine is the cause, as with a full disk, and not the version's content."""
    while error is not None and not isinstance(error, OSError | MemoryError | UnavailableError):
        error = error.__cause__ or error.__context__
    return error is not None


def compile_apart(
    model: Path, bundle: Path, names: tuple[str, ...] | None, unwanted: threading.Event
) -> None:
    """The child ends early if `unwanted` is set, or if this process ends."""
    command, (theirs, ours) = [sys.executable, "-P", "-m", __name__], os.pipe()
    with os.fdopen(theirs) as orders:
        child = subprocess.Popen(command, stdin=orders, stdout=DEVNULL, stderr=PIPE)
    with child, os.fdopen(ours, "wb") as lifeline:
        pickle.dump((model, bundle, names), lifeline)
        lifeline.flush()
        while True:
            if unwanted.is_set():
                child.kill()
            with suppress(subprocess.TimeoutExpired):
                _, output = child.communicate(timeout=_CHECK_SECONDS)
                break
    status, said = child.returncode, output.decode(errors="replace").strip().rpartition("\n")[2]
    if status not in (0, _REFUSED, _MAY_PASS):
        said = f"compiling {model} ended with status {status}: {said}"
    if status:
        raise (UnavailableError if status < 0 or status == _MAY_PASS else ModelError)(said)


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _main() -> None:
    model, bundle, names = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    from shortlist.compiler.driver import compile

    try:
        compile(model, bundle, names=names)
    except (ShortlistError, OSError, MemoryError) as error:
        print(*(str(error) or repr(error)).splitlines(), file=sys.stderr)
        sys.exit(_MAY_PASS if may_pass(error) else _REFUSED)


if __name__ == "__main__":
    _main()
