"""Starts servers on a core of their own."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.harness import pin
from testkit.servers import Server, serve


@contextmanager
def on_server_core() -> Iterator[None]:
    """What starts in the block runs on the first core, and what starts after it on the last."""
    pin(0)
    try:
        yield
    finally:
        pin(-1)


@contextmanager
def ours(path: Path, *flags: str, workers: int = 1) -> Iterator[Server]:
    with ExitStack() as stack:
        with on_server_core():
            server = stack.enter_context(serve(path, *flags, workers=workers))
        yield server


@contextmanager
def theirs(path: Path) -> Iterator[tuple[str, int]]:
    """The address and process id of the CatBoost server."""
    command = [sys.executable, "-m", "benchmarks.serving_rival", str(path)]
    with on_server_core():
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    with process:
        try:
            yield process.stdout.readline().strip(), process.pid
        finally:
            process.kill()
