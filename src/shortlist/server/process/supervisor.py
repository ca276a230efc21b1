"""Runs the workers as child processes, and replaces those that die."""

import asyncio
import pickle
import signal
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from shortlist.errors import ShortlistError
from shortlist.monitoring.board import BOARD, PAGE_BYTES
from shortlist.monitoring.memory import shared_memory
from shortlist.server.process.ports import Ports
from shortlist.server.process.workspace import Workspace
from shortlist.server.settings import Settings
from shortlist.server.telemetry import logs
from shortlist.server.telemetry.process_metrics import RESTARTS, worker_pids

READY = "ready"
_LONGEST_PAUSE_SECONDS = 10.0
_LAST_PAUSE_ALONE_SECONDS = 1.0
_EXIT_SECONDS = 10.0


class Supervisor:
    def __init__(self, settings: Settings, ports: Ports, work: Workspace) -> None:
        self._settings, self._ports, self._work = settings, ports, work
        self._sockets = ports.grpc.fileno(), ports.http.fileno()
        self._pages = [shared_memory(PAGE_BYTES) for _ in range(1 + settings.workers)]
        BOARD.join(self._pages, settings.workers)
        self._children: set[Process] = set()

    async def run(self, ready: Callable[[], None]) -> None:
        """Until a signal comes. A worker that cannot start at first is an error."""
        tending = asyncio.create_task(self._tend(ready))
        for number in signal.SIGTERM, signal.SIGINT:
            asyncio.get_running_loop().add_signal_handler(number, tending.cancel)
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self._pass_hangup)
        try:
            with suppress(asyncio.CancelledError):
                await tending
        finally:
            # Connections would pile up on a listening socket that only we still hold.
            self._ports.grpc.close()
            self._ports.http.close()
            await asyncio.gather(*map(self._stop, self._children))

    def _pass_hangup(self) -> None:
        """On SIGHUP each worker reads its tokens and certificates again."""
        for child in self._children:
            with suppress(ProcessLookupError):
                child.send_signal(signal.SIGHUP)

    async def _tend(self, ready: Callable[[], None]) -> None:
        places = range(self._settings.workers)
        first = await asyncio.gather(*map(self._start, places))
        ready()
        await asyncio.gather(*map(self._keep, places, first))

    async def _start(self, place: int) -> Process:
        """The child reads its orders, and stops when their pipe closes, as it does if we die."""
        command = sys.executable, "-P", "-m", "shortlist.server.process.worker"
        child = await asyncio.create_subprocess_exec(
            *command,
            stdin=PIPE,
            stdout=PIPE,
            pass_fds=[*self._sockets, *self._pages, self._work.memory],
            # The default action would end a worker that is still starting.
            preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN),
        )
        self._children.add(child)
        assert child.stdin and child.stdout
        orders = self._settings, self._sockets, replace(self._work, place=place), self._pages
        child.stdin.write(pickle.dumps(orders))
        said = (await child.stdout.readline()).decode(errors="replace").strip()
        if said != READY:
            status = await self._reap(place, child)
            raise ShortlistError(said or f"a worker ended with status {status} as it started")
        return child

    async def _keep(self, place: int, child: Process) -> None:
        while True:
            logs.warning("worker_died", worker=child.pid, status=await self._reap(place, child))
            RESTARTS.add()
            child = await self._restart(place)

    async def _restart(self, place: int) -> Process:
        """If no worker is left and none can start, the server ends, to be started afresh."""
        pause = 0.25
        while True:
            try:
                return await self._start(place)
            except (ShortlistError, OSError) as error:
                if pause >= _LAST_PAUSE_ALONE_SECONDS and not worker_pids():
                    raise ShortlistError(f"no worker can start: {error}") from None
                logs.warning("worker_failed", reason=str(error), retry_seconds=pause)
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    async def _reap(self, place: int, child: Process) -> int:
        status = await child.wait()
        self._children.discard(child)
        BOARD.pages[place].release()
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
