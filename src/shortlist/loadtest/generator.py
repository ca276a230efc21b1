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
from functools import partial
from itertools import cycle, islice
from multiprocessing.connection import Connection as Pipe
from time import monotonic, process_time

from shortlist.errors import ShortlistError
from shortlist.loadtest.channel import Channel, Done
from shortlist.loadtest.load import MAX_CONCURRENCY, Load, Share, schedule
from shortlist.loadtest.samples import NOT_SENT, Log
from shortlist.loadtest.targets import Failure, Send, Target
from shortlist.loadtest.traffic import Traffic
from shortlist.system.allocator import reuse_large_buffers

CONNECT_SECONDS = 30.0
IN_FLIGHT_BYTES = 256 << 20
"""A client may copy each unanswered message, so a stalled server could use up our memory."""
_BURST_SECONDS, _BURST_REQUESTS = 0.00025, 64
"""At high rates it wakes only this often, and sends at most this many at once."""
_NOT_SENT = Failure(NOT_SENT, "the deadline passed before the request could be sent")


class _Tasks:
    """Gives any target's `Send` the callbacks that a `Channel` has."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._running: set[asyncio.Task[None]] = set()

    def start(self, message: bytes, timeout: float, done: Done) -> None:
        task = asyncio.create_task(self._call(message, timeout, done))
        self._running.add(task)
        task.add_done_callback(self._running.discard)

    async def _call(self, message: bytes, timeout: float, done: Done) -> None:
        try:
            reply: bytes | Failure = await self._send(message, timeout)
        except Failure as failure:
            reply = failure
        except Exception as error:
            reply = Failure(type(error).__name__, str(error))
        done(reply)

    def flush(self) -> None:
        pass


class Generator:
    """One run. It works by callbacks, since a task for each request would cost more than it."""

    def __init__(
        self, sends: Sequence[Send], traffic: Traffic, share: Share, load: Load, start: float
    ) -> None:
        self._senders = cycle([s if isinstance(s, Channel) else _Tasks(s) for s in sends])
        self._traffic, self._share = traffic, share
        self._load, self._start, self._end = load, start, start + load.duration
        count = len(traffic.messages)
        self._turns = islice(cycle(range(count)), count * share.index // share.processes, None)
        self._log = Log()
        self._in_flight = 0
        self._answered = asyncio.Event()
        self._error: Exception | None = None

    def stop(self) -> None:
        self._end = min(self._end, monotonic())

    async def run(self) -> Log:
        await asyncio.sleep(self._start - monotonic())
        before = process_time()
        if self._load.rate is None:
            for sender in islice(self._senders, self._share.of(self._load.concurrency)):
                self._send(sender, now := monotonic(), now, now)
                sender.flush()
        else:
            await self._open_loop(self._load.rate / self._share.processes)
        await self._until_in_flight(0)
        if self._error is not None:
            raise self._error
        self._log.cpu_seconds = process_time() - before
        self._log.seconds = max(self._end, monotonic()) - self._start
        return self._log

    async def _until_in_flight(self, most: int) -> None:
        while self._in_flight > most:
            self._answered.clear()
            await self._answered.wait()

    async def _open_loop(self, rate: float) -> None:
        """Requests that are due together leave in one write, on the next connection."""
        largest = max(1, *map(len, self._traffic.messages))
        slots = min(max(IN_FLIGHT_BYTES // largest, 4), MAX_CONCURRENCY)
        least_pause = _BURST_SECONDS if rate * _BURST_SECONDS > 2 else 0.0
        freed = woke = self._start
        sender, burst = next(self._senders), 0
        for offset in schedule(self._load, self._share):
            due = self._start + offset
            if due >= self._end:
                break
            if due > woke or burst == _BURST_REQUESTS or self._in_flight >= slots:
                sender.flush()
                await asyncio.sleep(max(due, woke + least_pause * (due > woke)) - monotonic())
                if self._in_flight >= slots:
                    # A wait for a slot is the server's doing: it counts as latency, but not as lag.
                    await self._until_in_flight(slots - 1)
                    freed = monotonic()
                sender, burst, woke = next(self._senders), 0, monotonic()
            burst += self._send(sender, due, max(due, freed), monotonic())
        sender.flush()

    def _send(self, sender: Channel | _Tasks, due: float, free: float, now: float) -> bool:
        """`free` is when nothing but the generator kept the request from leaving."""
        timeout = due + self._load.deadline - now
        if timeout <= 0:
            self._log.add(due - self._start, now - due, now - free, 0, _NOT_SENT)
            return False
        turn = next(self._turns)
        self._in_flight += 1
        done = partial(self._record, sender, turn, due, now - free)
        sender.start(self._traffic.messages[turn], timeout, done)
        return True

    def _record(
        self, sender: Channel | _Tasks, turn: int, due: float, lag: float, reply: bytes | Failure
    ) -> None:
        now, traffic = monotonic(), self._traffic
        if isinstance(reply, Failure):
            self._log.add(due - self._start, now - due, lag, 0, reply)
        else:
            try:
                label = traffic.label(turn, reply) if traffic.label else ""
            except Exception as error:
                label, self._error, self._end = "", error, now
            self._log.add(due - self._start, now - due, lag, traffic.documents[turn], label)
        self._in_flight -= 1
        if self._load.rate is None and now < self._end:
            self._send(sender, now := monotonic(), now, now)
        else:
            self._answered.set()


def main(pipe: Pipe, target: Target, connections: int, share: Share) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    reuse_large_buffers()
    gc.set_threshold(50_000)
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
