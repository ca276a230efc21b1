"""Runs `shortlist serve` for the length of a block, on free loopback ports."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shortlist.errors import UnavailableError

SHORTLIST = (sys.executable, "-m", "shortlist")


@contextmanager
def serving(repository: Path) -> Iterator[str]:
    """Yields the gRPC address. The server's log goes beside the repository."""
    flags = ["--port", "0", "--http-port", "0", "--workers", "1", "--drain-delay", "0"]
    log = repository.with_suffix(".log")
    with (
        log.open("w") as file,
        subprocess.Popen(
            [*SHORTLIST, "serve", repository, *flags],
            stdout=subprocess.PIPE,
            stderr=file,
            text=True,
        ) as server,
    ):
        try:
            words = server.stdout.readline().split()
            if words[:1] != ["ready:"]:
                raise UnavailableError(f"the server did not start: {log.read_text()}")
            yield words[2]
        finally:
            server.terminate()
