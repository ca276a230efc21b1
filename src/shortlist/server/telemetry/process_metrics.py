"""Which workers are up, and the CPU time and memory of the server's processes."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

from shortlist.monitoring import CounterMetric
from shortlist.monitoring.board import BOARD, Lifetime

RESTARTS = CounterMetric("worker_restarts", "Workers that died.")


@dataclass(frozen=True)
class Usage:
    workers: int
    cpu_seconds: float
    """With that of the children which have ended, dead workers among them."""
    memory: int


def announce_worker() -> None:
    RESTARTS.add(0)
    BOARD.open(("worker", str(BOARD.own)), 1, Lifetime.WORKER)[0] = os.getpid()


def worker_pids() -> list[int]:
    totals = BOARD.totals("worker").values()
    return [int(total.values[0]) for total in totals if total.values[0]]


def usage(*, fine: bool = False) -> Usage:
    """A `fine` CPU time is exact for this worker, so another worker's next one may be less."""
    workers, cpu_seconds, memory = worker_pids(), 0.0, 0
    supervisor = [os.getppid()] if len(BOARD.pages) > 1 else []
    for pid in *workers, *supervisor:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            used = process.cpu_times()
            own = fine and pid == os.getpid()
            cpu_seconds += time.process_time() if own else used.user + used.system
            cpu_seconds += used.children_user + used.children_system
            memory += process.memory_info().rss
    return Usage(len(workers), cpu_seconds, memory)
