"""Starts the generator processes, and has them run one load after another."""

import multiprocessing
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection as Pipe
from multiprocessing.process import BaseProcess
from time import monotonic
from typing import Any, Self

from shortlist.errors import InputError, ShortlistError
from shortlist.loadtest import generator
from shortlist.loadtest.load import MAX_RATE_PER_PROCESS, Load, Share, check_range
from shortlist.loadtest.samples import Log, Samples, merge
from shortlist.loadtest.targets import Target
from shortlist.loadtest.traffic import Traffic

MAX_PROCESSES = 64
MAX_CONNECTIONS = 512
_LEAD_SECONDS = 0.02
"""From giving the order to the common start."""


@dataclass(frozen=True)
class Run:
    load: Load
    samples: Samples
    start: float
    """On the clock of `time.monotonic`."""
    seconds: float
    """From the start until the end of the load or the last reply, whichever came later."""
    generator_cpu_seconds: tuple[float, ...]
    """Of each process."""
    server_cpu_seconds: float | None


class Harness:
    """A context manager. It connects on entry, and fails there if the first message is refused.

    `server_cpu` reads the CPU seconds that the server has used so far. Processes are spawned, so a
    script needs the `if __name__ == "__main__"` guard.
    """

    def __init__(
        self,
        target: Target,
        traffic: Traffic,
        *,
        connections: int = 8,
        processes: int = 1,
        server_cpu: Callable[[], float | None] = lambda: None,
    ) -> None:
        check_range("number of processes", processes, 1, MAX_PROCESSES)
        check_range("number of connections", connections, 1, MAX_CONNECTIONS)
        self._target, self._traffic, self._server_cpu = target, traffic, server_cpu
        self._connections, self._processes = max(connections, processes), processes
        self._generators: list[tuple[Pipe, BaseProcess]] = []

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            for index in range(self._processes):
                self._spawn(Share(index, self._processes), stack)
            self._exchange(self._traffic)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def run(self, load: Load, meanwhile: Callable[[], object] | None = None) -> Run:
        """Warm up, then measure. With `meanwhile`, the load ends early when that returns.

        The server's CPU time is read while nothing is in flight, so it covers just these requests.
        """
        if load.rate and load.rate > MAX_RATE_PER_PROCESS * self._processes:
            raise InputError(
                f"expected a rate of at most {MAX_RATE_PER_PROCESS:,} per process, "
                f"found {load.rate:,.0f} for {self._processes}; add processes"
            )
        if load.warmup:
            self._exchange((replace(load, duration=max(load.warmup, 0.01)), monotonic()))
        before = self._server_cpu()
        start = monotonic() + _LEAD_SECONDS
        logs: list[Log] = self._exchange((load, start), meanwhile)
        after = self._server_cpu()
        # The count can fall when the server or a worker restarts.
        used = None if before is None or after is None or after <= before else after - before
        seconds = max(log.seconds for log in logs)
        return Run(load, merge(logs), start, seconds, tuple(log.cpu_seconds for log in logs), used)

    def _spawn(self, share: Share, stack: ExitStack) -> None:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        arguments = theirs, self._target, share.of(self._connections), share
        process = context.Process(target=generator.main, args=arguments, daemon=True)
        with theirs:
            process.start()
        self._generators.append((stack.enter_context(ours), process))
        stack.callback(process.join)
        stack.callback(process.kill)

    def _exchange(self, order: object, meanwhile: Callable[[], object] | None = None) -> list[Any]:
        self._tell(order)
        if meanwhile is not None:
            meanwhile()
            self._tell(None)
        answers = []
        for pipe, process in self._generators:
            with _alive(process):
                answers.append(pipe.recv())
        if error := next((a for a in answers if isinstance(a, ShortlistError)), None):
            raise error
        return answers

    def _tell(self, order: object) -> None:
        for pipe, process in self._generators:
            with _alive(process):
                pipe.send(order)


@contextmanager
def _alive(process: BaseProcess) -> Iterator[None]:
    try:
        yield
    except (EOFError, ConnectionError):
        process.join(5)
        raise ShortlistError(
            f"a generator process died with exit code {process.exitcode}; "
            "if it printed no reason, look for low memory"
        ) from None
