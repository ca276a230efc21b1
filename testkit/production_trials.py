"""Things that happen to a server in production, each done to a real one while it is under load.

A trial only acts and observes. The benchmark judges its speed, and the tests judge its outcomes.
"""

import os
import shutil
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from shortlist import Client
from shortlist.client.connection import Connection
from shortlist.inputs.frame import Array
from shortlist.loadtest import GrpcTarget, Harness, Load, Run
from shortlist.loadtest.samples import OK
from shortlist.wire import RANKER
from testkit.production_models import MODEL, Versions
from testkit.servers import Server, resident_mb, wait_for

CALLERS = 16
_UNTIL_DONE = 1800


@dataclass(frozen=True)
class Swaps:
    run: Run
    resident_mb: list[float]
    """After each swap."""


@dataclass(frozen=True)
class Signalled:
    run: Run
    at: float
    """When the signal was sent, in seconds from the start of the run."""
    took: float
    """The seconds until the worker was replaced, or until the server exited."""

    def in_flight(self) -> Array:
        """A mask of the calls that were under way at the signal."""
        samples = self.run.samples
        return (samples.due < self.at) & (samples.due + samples.latency > self.at)

    def lost(self) -> Array:
        """Those that failed, unless the queue refused them or they came after the signal."""
        samples = self.run.samples
        turned_away = samples.having("UNAVAILABLE", "CANCELLED") & (samples.due > self.at)
        return ~samples.having(OK, "RESOURCE_EXHAUSTED") & ~turned_away


def harness(server: Server, versions: Versions) -> Harness:
    target = GrpcTarget(Connection(server.address), f"/{RANKER}/Score")
    return Harness(target, versions.traffic, connections=CALLERS)


def switch(server: Server, versions: Versions, repository: Path, version: int) -> None:
    """Publish a version, wait until it serves, and delete the one before."""
    folder = versions.publish(repository, version)
    _await_state(server, MODEL, version, "serving")
    shutil.rmtree(folder.with_name(str(version - 1)))


def roll_back(
    server: Server, loader: Harness, versions: Versions, repository: Path, other: Path
) -> list[float]:
    """The seconds that each of several changes of `default` takes, while `other` compiles."""
    seconds = []

    def act() -> None:
        (repository / "other/1").mkdir(parents=True)
        shutil.copy(other, repository / "other/1")
        for version in 1, 2, 1, 2, 1:
            _await_state(server, "other", 1, "loading")
            time.sleep(0.13 * len(seconds))  # So that each meets another phase of the polling.
            start = time.monotonic()
            (repository / MODEL / "routing.toml").write_text(f"default = {version}")
            _await_state(server, MODEL, version, "serving")
            seconds.append(time.monotonic() - start)

    versions.publish(repository, 2)
    _await_state(server, MODEL, 2, "serving")
    loader.run(Load(concurrency=CALLERS, duration=_UNTIL_DONE, warmup=0, deadline=60), act)
    return seconds


def _await_state(server: Server, model: str, version: int, state: str) -> None:
    wanted = model, str(version), state
    with Client(server.address) as client:
        wait_for(
            lambda: wanted in [(v.model, v.version, v.state) for v in client.status().versions]
        )


def swap(
    server: Server, loader: Harness, versions: Versions, repository: Path, load: Load, new: range
) -> Swaps:
    memory = []

    def publish() -> None:
        for version in new:
            switch(server, versions, repository, version)
            time.sleep(0.1)
            memory.append(resident_mb(server.pid))

    return Swaps(loader.run(replace(load, duration=_UNTIL_DONE), publish), memory)


def kill_worker(server: Server, loader: Harness) -> Signalled:
    """In a closed loop, so that no more than `CALLERS` calls are ever in flight."""
    before = set(server.worker_pids())
    victim = max(before, key=lambda pid: len(_connections(pid, server)))

    def replaced() -> bool:
        new = set(server.worker_pids()) - before
        return bool(new) and server.metric("shortlist_workers") == len(before)

    return _signal(loader, victim, signal.SIGKILL, replaced)


def terminate(server: Server, loader: Harness) -> Signalled:
    return _signal(loader, server.pid, signal.SIGTERM, lambda: server.process.poll() is not None)


def _signal(loader: Harness, pid: int, number: int, over: Callable[[], bool]) -> Signalled:
    moments = []

    def act() -> None:
        time.sleep(0.5)
        moments.append(time.monotonic())
        os.kill(pid, number)
        wait_for(over)
        moments.append(time.monotonic())
        time.sleep(0.3)

    run = loader.run(Load(concurrency=CALLERS, duration=_UNTIL_DONE, warmup=0.2, deadline=60), act)
    return Signalled(run, moments[0] - run.start, moments[1] - moments[0])


def _connections(pid: int, server: Server) -> list[object]:
    """Those of one process on the gRPC port."""
    port = int(server.address.rpartition(":")[2])
    with suppress(psutil.Error):
        found = psutil.Process(pid).net_connections("tcp")
        return [socket for socket in found if socket.raddr and socket.laddr.port == port]
    return []
