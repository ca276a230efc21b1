"""Runs the workers as child processes, and replaces those that die."""

import asyncio
import pickle
import signal
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from shortlist.errors import ShortlistError
from shortlist.server.process.ports import Ports
from shortlist.server.settings import Settings
from shortlist.server.telemetry import logs
from shortlist.server.telemetry.counters import RESTARTS, Counters

READY = "ready"
_LONGEST_PAUSE_SECONDS = 10.0
_EXIT_SECONDS = 10.0


class Supervisor:
    def __init__(self, settings: Settings, ports: Ports, work: Path) -> None:
        self._settings, self._ports, self._work = settings, ports, work
        self._sockets = ports.grpc.fileno(), ports.http.fileno()
        self._counts = Counters(work)
        self._slots = self._counts.open_process("supervisor")
        self._children: set[Process] = set()

    async def run(self, ready: Callable[[], None]) -> None:
        """Until a signal comes. A worker that cannot start at first is an error."""
        tending = asyncio.create_task(self._tend(ready))
        for number in signal.SIGTERM, signal.SIGINT:
            asyncio.get_running_loop().add_signal_handler(number, tending.cancel)
        try:
            with suppress(asyncio.CancelledError):
                await tending
        finally:
            # Connections would pile up on a listening socket that only we still hold.
            self._ports.http.close()
            await asyncio.gather(*map(self._stop, self._children))

    async def _tend(self, ready: Callable[[], None]) -> None:
        first = await asyncio.gather(*(self._start() for _ in range(self._settings.workers)))
        ready()
        await asyncio.gather(*map(self._keep, first))

    async def _start(self) -> Process:
        """The child reads its orders, and stops when their pipe closes, as it does if we die."""
        command = sys.executable, "-P", "-m", "shortlist.server.process.worker"
        child = await asyncio.create_subprocess_exec(
            *command, stdin=PIPE, stdout=PIPE, pass_fds=self._sockets
        )
        self._children.add(child)
        assert child.stdin and child.stdout
        child.stdin.write(pickle.dumps((self._settings, self._sockets, self._work)))
        said = (await child.stdout.readline()).decode(errors="replace").strip()
        if said != READY:
            status = await self._reap(child)
            raise ShortlistError(said or f"a worker ended with status {status} as it started")
        return child

    async def _keep(self, child: Process) -> None:
        while True:
            logs.warning("worker_died", worker=child.pid, status=await self._reap(child))
            self._slots[RESTARTS] += 1
            child = await self._restart()

    async def _restart(self) -> Process:
        pause = 0.25
        while True:
            try:
                return await self._start()
            except (ShortlistError, OSError) as error:
                logs.warning("worker_failed", reason=str(error), retry_seconds=pause)
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    async def _reap(self, child: Process) -> int:
        status = await child.wait()
        self._children.discard(child)
        self._counts.forget(child.pid)
        return status

    async def _stop(self, child: Process) -> None:
        patience = self._settings.drain_delay + self._settings.drain_seconds + _EXIT_SECONDS
        with suppress(ProcessLookupError):
            child.terminate()
            try:
                await asyncio.wait_for(child.wait(), patience)
            except TimeoutError:
                logs.warning("worker_killed", worker=child.pid)
                child.kill()
                await child.wait()
