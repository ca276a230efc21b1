"""Ways to keep a server busy for a moment. Each returns the server's CPU seconds per call."""

import re
import statistics
import struct
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import cycle, pairwise
from pathlib import Path

import grpc

from benchmarks.serving_calls import Calls
from shortlist.loadtest import GrpcioTarget, GrpcTarget, Harness, Load, summarise
from testkit.servers import cpu_seconds

Driver = Callable[[], float]
IN_FLIGHT = 8


def race(drivers: Mapping[str, Driver], rounds: int) -> dict[str, float]:
    """Each driver's median in microseconds, over interleaved rounds after one to warm up."""
    figures: dict[str, list[float]] = {name: [] for name in drivers}
    for _ in range(rounds + 1):
        for name, drive in drivers.items():
            figures[name].append(drive())
    return {name: 1e6 * statistics.median(found[1:]) for name, found in figures.items()}


def counted(pid: int, send: Callable[[int], int], seconds: float) -> Driver:
    """For a program that makes as many calls as it is told to, and returns their number."""
    each = seconds / 100

    def drive() -> float:
        nonlocal each
        before, calls = cpu_seconds(pid), IN_FLIGHT * max(round(seconds / each / IN_FLIGHT), 1)
        sent = send(calls)
        each = (cpu_seconds(pid) - before) / sent
        return each

    return drive


@contextmanager
def by_h2load(calls: Calls, pid: int, seconds: float) -> Iterator[Driver]:
    """h2load sends frames of 16 KB, as Go's gRPC does. It sends only the first message."""
    assert isinstance(calls.target, GrpcTarget)
    url = f"http://{calls.target.connection.address}{calls.target.method}"
    message, reply = calls.traffic.messages[0], calls.replies()[0]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "body").write_bytes(struct.pack(">BI", 0, len(message)) + message)

        def send(count: int) -> int:
            command = ["h2load", f"-n{count}", "-c2", f"-m{IN_FLIGHT // 2}", "-d", "body", url]
            command += ["-H", "content-type: application/grpc", "-H", "te: trailers"]
            said = subprocess.check_output(command, text=True, cwd=folder)
            # It does not read gRPC's status, but a refusal has no message.
            data = re.search(r"\((\d+)\) data", said)
            if not data or int(data[1]) < count * len(reply):
                raise SystemExit(f"some of h2load's calls got no reply:\n{said}")
            return count

        yield counted(pid, send, seconds)


@contextmanager
def by_client(calls: Calls, pid: int, seconds: float) -> Iterator[Driver]:
    """Through grpcio, if it is gRPC."""
    target = calls.target
    if isinstance(target, GrpcTarget):
        target = GrpcioTarget(target.connection, target.method)
    load = Load(concurrency=IN_FLIGHT, duration=seconds, warmup=0)
    cpu = partial(cpu_seconds, pid)
    with Harness(target, calls.traffic, connections=2, server_cpu=cpu) as harness:

        def drive() -> float:
            run = harness.run(load)
            summary = summarise(run)
            if summary.errors or run.server_cpu_seconds is None:
                raise SystemExit(f"calls failed: {summary.error_messages}")
            return run.server_cpu_seconds / summary.requests

        yield drive


@contextmanager
def by_lone_caller(calls: Calls, _: int, seconds: float) -> Iterator[Driver]:
    """In place of CPU time, the median latency of grpcio's blocking call, which `Client` makes."""
    assert isinstance(calls.target, GrpcTarget)
    with calls.target.connection.open(grpc) as channel:
        call = channel.unary_unary(calls.target.method)

        def drive() -> float:
            moments = [time.perf_counter()]
            for message in cycle(calls.traffic.messages):
                call(message, timeout=30)
                moments.append(time.perf_counter())
                if moments[-1] - moments[0] > seconds:
                    break
            return statistics.median(end - start for start, end in pairwise(moments))

        yield drive
