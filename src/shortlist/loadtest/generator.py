"""One process that sends its share of the load.

It answers its parent once when connected, then takes `(load, start)` and returns a `Log` for each
run. Anything that arrives during a run, the parent's death included, ends that run.
"""

import asyncio
import gc
import selectors
import signal
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from itertools import cycle, islice
from multiprocessing.connection import Connection as Pipe
from time import monotonic, process_time

from shortlist.errors import ShortlistError
from shortlist.loadtest.load import MAX_CONCURRENCY, Load, Share, schedule
from shortlist.loadtest.samples import NOT_SENT, Log
from shortlist.loadtest.targets import Failure, Send, Target
from shortlist.loadtest.traffic import Traffic

CONNECT_SECONDS = 30.0
IN_FLIGHT_BYTES = 256 << 20
"""gRPC holds a copy of each unanswered message, so a stalled server could use up our memory."""


class Generator:
    """One run."""

    def __init__(
        self, sends: Sequence[Send], traffic: Traffic, share: Share, load: Load, start: float
    ) -> None:
        self._sends, self._traffic, self._share = sends, traffic, share
        self._load, self._start, self._end = load, start, start + load.duration
        count = len(traffic.messages)
        self._turns = islice(cycle(range(count)), count * share.index // share.processes, None)
        self._log = Log()

    def stop(self) -> None:
        self._end = min(self._end, monotonic())

    async def run(self) -> Log:
        await asyncio.sleep(self._start - monotonic())
        before = process_time()
        async with asyncio.TaskGroup() as tasks:
            if self._load.rate is None:
                for send in islice(cycle(self._sends), self._share.of(self._load.concurrency)):
                    tasks.create_task(self._closed_loop(send))
            else:
                await self._open_loop(tasks)
        self._log.cpu_seconds = process_time() - before
        self._log.seconds = max(self._end, monotonic()) - self._start
        return self._log

    async def _closed_loop(self, send: Send) -> None:
        while (now := monotonic()) < self._end:
            await self._request(send, now, now)

    async def _open_loop(self, tasks: asyncio.TaskGroup) -> None:
        largest = max(1, *map(len, self._traffic.messages))
        slots = asyncio.Semaphore(min(max(IN_FLIGHT_BYTES // largest, 4), MAX_CONCURRENCY))
        freed = self._start
        for offset, send in zip(schedule(self._load, self._share), cycle(self._sends)):
            due = self._start + offset
            if due >= self._end:
                break
            overdue = monotonic() - due
            if overdue >= self._load.deadline:
                self._give_up(due, max(due, freed))
                continue
            await asyncio.sleep(-overdue)
            # A wait for a slot is the server's doing: it counts as latency, but not as lag.
            held = slots.locked()
            await slots.acquire()
            if held:
                freed = monotonic()
            request = tasks.create_task(self._request(send, due, max(due, freed)))
            request.add_done_callback(lambda _: slots.release())

    async def _request(self, send: Send, due: float, free: float) -> None:
        """`free` is when nothing but the generator kept the request from leaving."""
        traffic, sent = self._traffic, monotonic()
        timeout = due + self._load.deadline - sent
        if timeout <= 0:
            self._give_up(due, free)
            return
        turn = next(self._turns)
        try:
            reply = await send(traffic.messages[turn], timeout)
        except Failure as failure:
            self._log.add(due - self._start, monotonic() - due, sent - free, 0, failure)
        else:
            latency = monotonic() - due
            label = traffic.label(turn, reply) if traffic.label else ""
            self._log.add(due - self._start, latency, sent - free, traffic.documents[turn], label)

    def _give_up(self, due: float, free: float) -> None:
        now = monotonic()
        failure = Failure(NOT_SENT, "the deadline passed before the request could be sent")
        self._log.add(due - self._start, now - due, now - free, 0, failure)


def main(pipe: Pipe, target: Target, connections: int, share: Share) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # select() wakes to the microsecond. epoll and uvloop round timers to a millisecond, which is
    # more than most requests take and would be counted as latency.
    loop = asyncio.SelectorEventLoop(selectors.SelectSelector())
    with suppress(EOFError, ConnectionError):
        loop.run_until_complete(_serve(pipe, target, pipe.recv(), connections, share))


async def _serve(
    pipe: Pipe, target: Target, traffic: Traffic, connections: int, share: Share
) -> None:
    async with AsyncExitStack() as stack:
        try:
            sends = [await stack.enter_async_context(target.connect()) for _ in range(connections)]
            for send in sends:
                await send(traffic.messages[0], CONNECT_SECONDS)
        except Failure as failure:
            pipe.send(ShortlistError(f"the first request got {failure.status}: {failure.details}"))
            return
        except ShortlistError as error:
            pipe.send(error)
            return
        gc.freeze()
        pipe.send(None)
        while True:
            if order := pipe.recv():
                pipe.send(await _run(Generator(sends, traffic, share, *order), pipe))


async def _run(generator: Generator, pipe: Pipe) -> Log:
    loop = asyncio.get_running_loop()

    def stop() -> None:
        loop.remove_reader(pipe)
        generator.stop()

    loop.add_reader(pipe, stop)
    try:
        return await generator.run()
    finally:
        loop.remove_reader(pipe)
