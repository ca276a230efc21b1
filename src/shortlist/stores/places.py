"""Where a server's state lives: the folder or URL of `--state`, or the default folder."""

import fcntl
import logging
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from xxhash import xxh32_hexdigest

from shortlist.errors import InputError

_SCHEME = r"(?:redis|valkey)s?(?:\+(?:cluster|sentinel))?|unix"
_OLD_DEFAULT = ".state"
_DATA = "data.mdb"
_logger = logging.getLogger(__name__)


def is_url(place: str) -> bool:
    """False for a folder. What looks like a mistyped URL is refused, and never quoted."""
    if re.match(rf"(?:{_SCHEME})://", place, re.IGNORECASE):
        return True
    if re.match(rf"\s*(?:{_SCHEME})(?::|//)|[^/]*:[^/]*@|.*://", place, re.IGNORECASE):
        raise InputError(
            "expected a folder, or a URL such as redis://:PASSWORD@HOST:6379/0 that starts with "
            "redis://, rediss://, valkey://, valkeys://, redis+sentinel:// or unix://"
        )
    if re.fullmatch(r"[^/]+:[0-9]+(/[0-9]+)?", place):
        # As a folder, it would give each server a state of its own in silence.
        raise InputError(
            "expected a folder or a URL, found HOST:PORT; write redis:// before it, "
            "or ./ if it is a folder"
        )
    return False


def state_place(repository: Path, given: str | None = None) -> str:
    """The folder or URL of the state. The folder need not exist yet."""
    if given:
        is_url(given)
        return given
    folder = _default_folder(_as_typed(repository))
    old = (repository if repository.is_dir() else repository.parent) / _OLD_DEFAULT
    if (old / _DATA).exists() and not (folder / _DATA).exists():
        _carry_over(old, folder)
    return str(folder)


def _as_typed(path: Path) -> Path:
    """The absolute path with its links kept, since a deployment may point them elsewhere."""
    shell = Path(os.environ.get("PWD", "."))
    with suppress(OSError):
        if shell.is_absolute() and shell.samefile("."):
            typed = Path(os.path.normpath(shell / path))
            if typed.samefile(path):
                return typed
    return path.resolve() if ".." in path.parts else path.absolute()


def _default_folder(repository: Path) -> Path:
    """Named after the repository's path. Two paths to one repository share the first's folder."""
    if repository.name == "features.toml":
        repository = repository.parent
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
    name = f"{repository.name[:60]}-{xxh32_hexdigest(os.fsencode(repository))}"
    folder = Path(home, "shortlist", name).absolute()
    served = folder.with_name(f"{name}.repository")
    # A server that never writes state must also start where its home cannot be written.
    with suppress(OSError):
        if not served.is_symlink():
            folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            real = repository.resolve()
            for other in sorted(folder.parent.glob("*.repository")):
                if other.resolve() == real and other.with_suffix("").is_dir():
                    folder.symlink_to(other.with_suffix("").resolve())
                    break
            served.symlink_to(repository)
    return folder


def _carry_over(old: Path, folder: Path) -> None:
    """Copies the state that version 0.1 kept inside the repository. The original is left."""
    import lmdb

    copy = folder / ".copy"
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        with (folder / ".copy.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if (folder / _DATA).exists():
                return
            shutil.rmtree(copy, ignore_errors=True)
            copy.mkdir()
            with lmdb.open(str(old), readonly=True, lock=os.access(old, os.W_OK)) as source:
                source.copy(str(copy), compact=True)
            (copy / _DATA).chmod(0o600)
            with (copy / _DATA).open("rb") as written:
                os.fsync(written.fileno())
            (copy / _DATA).rename(folder / _DATA)
            copy.rmdir()
    except (OSError, lmdb.Error) as error:
        raise InputError(
            f"cannot copy the state in {old} to {folder}: {error}; "
            "give --state a folder that can be written, and move the state there"
        ) from None
    _logger.warning("state_copied", extra={"fields": {"from": str(old), "to": str(folder)}})
