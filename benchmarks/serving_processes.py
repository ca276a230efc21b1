"""Starts servers on a core of their own."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.harness import pin
from testkit.servers import Server, serve

FIRST_RELEASE = "6d40975"
_ROOT = Path(__file__).parent.parent


@contextmanager
def on_server_core() -> Iterator[None]:
    """What starts in the block runs on the first core, and what starts after it on the last."""
    pin(0)
    try:
        yield
    finally:
        pin(-1)


@contextmanager
def ours(
    path: Path, *flags: str, workers: int = 1, env: dict[str, str] | None = None
) -> Iterator[Server]:
    with ExitStack() as stack:
        with on_server_core():
            server = stack.enter_context(serve(path, *flags, workers=workers, env=env))
        yield server


@contextmanager
def released(path: Path) -> Iterator[Server]:
    """The server of the first release, whose source is taken from this repository's history."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", FIRST_RELEASE, "src"], cwd=_ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        with ours(path, env={"PYTHONPATH": f"{folder}/src"}) as server:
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
